cimport cython
from libc.stdint cimport int64_t, uint64_t


cdef extern from "df_mailbox.h" nogil:
    enum: DF_MAILBOX_BYTES

    ctypedef struct df_mailbox:
        uint64_t total
        char* data

    ctypedef struct df_mailboxes:
        df_mailbox to_worker
        df_mailbox to_parent

    ctypedef struct df_mailbox_reader:
        bint may_spin, may_move

    void df_mailbox_post(df_mailbox* box)
    void df_mailbox_stop(df_mailbox* box)
    bint df_mailbox_stopped(df_mailbox* box)
    bint df_mailbox_take(df_mailbox* box, df_mailbox_reader* reader)
    bint df_mailbox_spin(df_mailbox* box, df_mailbox_reader* reader)
    bint df_mailbox_sleep(
        df_mailbox* box, df_mailbox_reader* reader, int64_t timeout_ns, bint heed_stop
    )
    void df_mailboxes_begin_call(df_mailboxes* boxes)
    uint64_t df_mailboxes_calls_begun(df_mailboxes* boxes)


cdef enum Outcome:
    ARRIVED
    GONE  # the worker died; or, for the worker, it was told to stop
    LATE
    SIGNALLED  # time to run signal handlers


@cython.final
cdef class Channel:
    cdef df_mailboxes* boxes
    cdef df_mailbox* inbox
    cdef df_mailbox* outbox
    cdef df_mailbox_reader reader
    cdef int worker_pid  # 0 in the worker itself
    cdef int64_t nap  # ns
    cdef char* assembled  # owned: the last message, if it came in several parts
    cdef const char* data  # the last message received, valid until the next send
    cdef size_t size

    cdef int send(self, const char* data, size_t size) except -1
    cdef int receive(self, int64_t deadline, bint heed_stop) except -1
    cdef Outcome _wait(self, int64_t deadline, bint heed_stop) noexcept nogil
    cdef Outcome _wait_for_part(self) noexcept nogil
