# Messages of any size between a process and one worker, in strict turns.

cimport cython
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from libc.errno cimport ECHILD, errno
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.signal cimport siginfo_t
from posix.wait cimport P_PID, WEXITED, WNOHANG, WNOWAIT, waitid

from dflow._core.system cimport NEVER, df_futex, df_futex_wake, df_now_ns, peek, poke

import os


cdef extern from "df_mailbox.h" nogil:
    enum: DF_MAILBOX_BYTES

    ctypedef struct df_mailbox:
        df_futex posts
        uint64_t total
        char* data

    ctypedef struct df_mailboxes:
        df_mailbox to_worker
        df_mailbox to_parent

    ctypedef struct df_mailbox_receiver:
        bint may_spin, may_move

    void df_mailbox_post(df_mailbox* box)
    void df_mailbox_stop(df_mailbox* box)
    bint df_mailbox_stopped(df_mailbox* box)
    bint df_mailbox_take(df_mailbox* box, df_mailbox_receiver* receiver)
    bint df_mailbox_spin(df_mailbox* box, df_mailbox_receiver* receiver)
    bint df_mailbox_sleep(
        df_mailbox* box, df_mailbox_receiver* receiver, int64_t timeout_ns, bint heed_stop
    )
    void df_mailboxes_begin_call(df_mailboxes* boxes)
    uint64_t df_mailboxes_calls_begun(df_mailboxes* boxes)


cdef enum Arrival:
    ARRIVED
    GONE  # the worker died; or, for the worker, it was told to stop
    LATE
    SIGNALLED  # time to run signal handlers, and to ask whether the call is still wanted

CHANNEL_BYTES = sizeof(df_mailboxes) + sizeof(Board)

cdef enum:
    # Between naps the parent looks whether its worker lives. They double while a call goes on.
    FIRST_NAP_NS = 5_000_000
    LONGEST_NAP_NS = 100_000_000


cdef bint process_has_ended(int pid) noexcept nogil:
    """Leaves the process to be reaped by its Popen."""
    cdef siginfo_t info
    info.si_pid = 0
    if waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0:
        return errno == ECHILD
    return info.si_pid != 0


@cython.final
cdef class Channel:
    """Maps the first CHANNEL_BYTES of `fd`, which stays the caller's. One thread at a time."""

    cdef df_mailboxes* boxes
    cdef df_mailbox* inbox
    cdef df_mailbox* outbox
    cdef df_mailbox_receiver receiver
    cdef readonly Notice notice
    cdef object is_cancelled  # or None: asked by the parent's thread while it waits for a call
    cdef int64_t awaited  # the number of that call
    cdef int nudged  # by another thread, so that it asks at once
    cdef int worker_pid  # 0 in the worker itself
    cdef int64_t nap  # ns
    cdef int64_t cutoff  # or NEVER: when the worker is to be taken for gone
    cdef bint is_overdue  # it has been
    cdef char* assembled  # owned: the last message, if it came in several parts
    cdef const char* data  # the last message received, valid until the next send
    cdef size_t size

    def __cinit__(self, int fd, bint in_worker):
        cdef void* memory = mmap(
            NULL, sizeof(df_mailboxes), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0
        )
        if memory == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.boxes = <df_mailboxes*>memory
        self.notice = Notice(fd, sizeof(df_mailboxes))
        self.nap, self.cutoff = FIRST_NAP_NS, NEVER
        self.inbox = &self.boxes.to_worker if in_worker else &self.boxes.to_parent
        self.outbox = &self.boxes.to_parent if in_worker else &self.boxes.to_worker
        self.receiver.may_spin = len(os.sched_getaffinity(0)) > 1
        self.receiver.may_move = in_worker  # the parent's threads are the user's

    def __dealloc__(self):
        free(self.assembled)
        if self.boxes:
            munmap(self.boxes, sizeof(df_mailboxes))

    def calls_begun(self):
        return df_mailboxes_calls_begun(self.boxes)

    cdef void nudge(self) noexcept:
        """Any thread. A receiver that is just falling asleep sees it when that nap ends."""
        poke(&self.nudged, True)
        df_futex_wake(&self.inbox.posts, 1, True)

    cdef int pass_on_cancellation(self) except -1:
        poke(&self.nudged, False)
        if self.is_cancelled is not None and self.is_cancelled():
            self.notice.post(self.awaited)
        return 0

    cdef int send(self, const char* data, size_t size) except -1:
        """Gives ARRIVED or GONE. The peer answers each part but the last with an empty post."""
        cdef size_t part
        if self.assembled:
            free(self.assembled)
            self.assembled = NULL
        self.outbox.total = size
        if size > DF_MAILBOX_BYTES:
            with nogil:
                while size > DF_MAILBOX_BYTES:
                    part = DF_MAILBOX_BYTES
                    memcpy(self.outbox.data, data, part)
                    df_mailbox_post(self.outbox)
                    if self._wait_for_part() == GONE:
                        return GONE
                    data += part
                    size -= part
        memcpy(self.outbox.data, data, size)
        df_mailbox_post(self.outbox)
        return ARRIVED

    cdef int receive(self, int64_t deadline, bint heed_stop) except -1:
        """Gives ARRIVED, GONE or LATE (`deadline` is of df_now_ns, or NEVER).

        After LATE or a signal handler's exception the message is still to come. One that does not
        fit in memory is passed over, and arrives with `data` NULL.
        """
        cdef Arrival outcome
        cdef size_t done = 0, part
        self.nap = FIRST_NAP_NS
        if peek(&self.nudged):
            self.pass_on_cancellation()
        with nogil:
            outcome = (
                ARRIVED if df_mailbox_spin(self.inbox, &self.receiver)
                else self._wait(deadline, heed_stop, True)
            )
        while outcome == SIGNALLED:
            PyErr_CheckSignals()
            self.pass_on_cancellation()
            with nogil:
                outcome = self._wait(deadline, heed_stop, True)
        if outcome != ARRIVED:
            return outcome

        self.size = self.inbox.total
        self.data = self.inbox.data
        if self.size <= DF_MAILBOX_BYTES:
            return ARRIVED
        self.data = self.assembled = <char*>malloc(self.size)
        with nogil:
            while True:
                part = min(self.size - done, <size_t>DF_MAILBOX_BYTES)
                if self.assembled:
                    memcpy(self.assembled + done, self.inbox.data, part)
                done += part
                if done == self.size:
                    return ARRIVED
                df_mailbox_post(self.outbox)
                if self._wait_for_part() == GONE:
                    return GONE

    cdef Arrival _wait(self, int64_t deadline, bint heed_stop, bint heed_nudge) noexcept nogil:
        cdef int64_t span
        cdef bint slept = False, woken = False
        while not df_mailbox_take(self.inbox, &self.receiver):
            if (heed_stop and df_mailbox_stopped(self.inbox)) or (
                slept and self.worker_pid and process_has_ended(self.worker_pid)
            ):
                return ARRIVED if df_mailbox_take(self.inbox, &self.receiver) else GONE
            if slept and self.has_overrun():
                return GONE
            if slept and deadline <= df_now_ns():
                return LATE
            if woken or (slept and self.nap == LONGEST_NAP_NS):
                return SIGNALLED
            if heed_nudge and peek(&self.nudged):
                return SIGNALLED
            span = self.nap if self.worker_pid else -1
            if deadline != NEVER or self.cutoff != NEVER:
                span = max(min(min(deadline, self.cutoff) - df_now_ns(), self.nap), 0)
            woken = df_mailbox_sleep(self.inbox, &self.receiver, span, heed_stop)
            slept = True
            self.nap = min(2 * self.nap, <int64_t>LONGEST_NAP_NS)
        return ARRIVED

    cdef inline bint has_overrun(self) noexcept nogil:
        self.is_overdue = self.cutoff != NEVER and self.cutoff <= df_now_ns()
        return self.is_overdue

    cdef Arrival _wait_for_part(self) noexcept nogil:
        """Signals wait until the message is whole: the peer is only copying."""
        cdef Arrival outcome = ARRIVED if df_mailbox_spin(self.inbox, &self.receiver) else SIGNALLED
        while outcome == SIGNALLED:
            outcome = self._wait(NEVER, self.worker_pid != 0, False)
        return outcome
