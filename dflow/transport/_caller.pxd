from libc.stdint cimport int64_t, uint64_t

from dflow._core.message cimport df_header
from dflow._core.park cimport df_mutex
from dflow.transport._arena cimport Slot
from dflow.transport._packet cimport MAX_WANTED, Link, Reader, Span, Writer
from dflow.transport._pool cimport Lease


cdef class Caller(Link):
    cdef readonly uint64_t copied_bytes
    cdef df_mutex turn  # held for the whole of a call
    cdef unsigned long turn_holder  # a thread's id, or 0
    cdef object handler
    cdef dict loans  # offset: Lease, for each slot that the worker may be using
    cdef uint64_t calls_sent
    cdef uint64_t this_call  # the number that the call in hand has, or will have once it is sent
    cdef bint ready  # the factory has returned
    cdef bint owes_reply  # for the start, or for a call that was interrupted
    cdef bint unanswered  # the worker's last message
    cdef bint gone
    cdef size_t wanted_count
    cdef uint64_t wanted[MAX_WANTED]

    # As `call`. `header` is copied, and may be NULL.
    cdef object invoke(self, int op, const df_header* header, tuple args)

    cdef Slot* allocate(self, size_t size) except? NULL
    cdef Lease accept(self, const Span* span)
    cdef int take_turn(self, int64_t deadline) except -1
    cdef void end_turn(self) noexcept
    cdef int catch_up(self, int64_t deadline) except -1
    cdef int put(self, Writer writer, object value) except -1
    cdef int post(self, Writer writer) except -1
    cdef Reader await_reply(self, int64_t deadline, bint abandoned)
    cdef Reader read(self)
    cdef int grant(self, Reader request) except -1
    cdef int answer(self, Reader request, bint abandoned) except -1
    cdef int died(self) except -1
