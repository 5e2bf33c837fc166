cimport cython
from libc.stdint cimport uint64_t

from dflow._core.stage cimport Stage
from dflow._core.state cimport Stream, Tokens


cdef enum Admission:
    ADMITTED
    WAITING
    WITHDRAWN
    CLOSED
    BROKEN
    BAD_ID
    SECOND_STREAM


# A transaction that asks to be admitted. Its owner keeps it alive while it is WAITING.
cdef struct Request:
    Request* prev
    Request* next
    Stream* stream
    Tokens tokens  # one for each input that it feeds, which is their `port`
    Admission state


@cython.final
cdef class Source(Stage):
    cdef int width
    cdef uint64_t* last_ids
    cdef bint n_mapping
    cdef Request* first
    cdef Request* last
    cdef int partial
    cdef int blocked

    cdef void offer(self, Request* request) noexcept nogil
    cdef void withdraw(self, Request* request, Admission state) noexcept nogil
    cdef void restart_ids(self) noexcept nogil
    cdef bint fetch_has_room(self, Stream* stream) noexcept nogil
    cdef bint inputs_have_room(self, Request* request) noexcept nogil
    cdef bint ids_are_valid(self, Request* request) noexcept nogil
    cdef void admit(self, Request* request) noexcept nogil
    cdef void unlink(self, Request* request) noexcept nogil
