cimport cython
from libc.stdint cimport int64_t

from dflow._core.engine cimport Item, Stage, Token, Tokens


@cython.final
cdef class Sink(Stage):
    cdef Tokens* queues
    cdef int64_t* keeps
    cdef int parked

    cdef Token* take(self, int output) noexcept nogil
    cdef void queue_for_fetch(self, Token* token) noexcept nogil
    cdef void release_errors(self, int output, Item* up_to) noexcept nogil
