cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from dflow._core.engine cimport Caller, Entry, Lane, Stage, Tokens


cdef enum:
    WEIGHTS = 4
    SIDE = -1  # the `place` of what is sent to side inputs alone, and so is no transaction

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
    Caller* caller
    Tokens tokens  # one for each input that it feeds, which is their `port`
    int64_t place, began  # as its Item's
    int64_t entered  # as its tokens'
    int64_t weights[WEIGHTS]  # if its stream is metered: bytes by token; the last has all the rest
    PyObject* listener  # owned, or NULL: while it is WAITING, whom to call when it no longer is
    PyObject* messages  # owned, or NULL: what to record of it. Read only if it has a journal
    int64_t message_bytes
    Admission state


cdef struct Requests:
    Request* first
    Request* last
    int64_t count


# How far a side input is on its way to the end.
cdef enum SideEnd:
    SIDE_OPEN
    SIDE_ENDING
    SIDE_ENDED


# After it comes a SideEnd for each input.
cdef struct SourceLane:
    Lane lane
    Requests requests  # those that wait, oldest first
    int partial  # how many of them feed only some inputs
    int sides  # and how many of those, only side inputs
    bint awaits_writer
    int blocked  # the output that had no room, or -1 for the reader
    Entry for_bytes  # in Budget.waiting, if its record is set


@cython.final
cdef class Source(Stage):
    cdef int width
    cdef uint64_t* last_ids  # by input
    cdef uint64_t* last_fed_ids
    cdef bint n_mapping, has_sides

    cdef void offer(self, Request* request) noexcept nogil
    cdef void withdraw(self, Request* request, Admission state) noexcept nogil
    cdef void restart_ids(self) noexcept nogil


cdef inline SideEnd* side_ends(SourceLane* lane) noexcept nogil:
    return <SideEnd*>(lane + 1)
