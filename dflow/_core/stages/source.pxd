cimport cython
from libc.stdint cimport int64_t, uint64_t

from dflow._core.engine cimport Stage, Stream, Tokens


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


cdef struct Requests:
    Request* first
    Request* last
    int64_t count


@cython.final
cdef class Source(Stage):
    cdef int width
    cdef uint64_t* last_ids
    cdef bint n_mapping
    cdef Requests requests  # those that wait, oldest first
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
