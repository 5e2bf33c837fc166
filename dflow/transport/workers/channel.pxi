# Numbered records of any size between a process and one worker.
#
# A record that is sent is only committed. A flush shows the peer all of them, with one wake-up.

cimport cython
from cpython.exc cimport PyErr_CheckSignals, PyErr_SetFromErrno
from libc.errno cimport ECHILD, errno
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.signal cimport siginfo_t
from posix.wait cimport P_PID, WEXITED, WNOHANG, WNOWAIT, waitid

from dflow._core.system cimport NEVER, df_now_ns, peek, poke
from dflow.transport.shared._memory cimport (
    df_byte_ring, df_byte_ring_advance, df_byte_ring_commit, df_byte_ring_copy, df_byte_ring_known,
    df_byte_ring_publish, df_byte_ring_ready, df_byte_ring_salvage, df_byte_ring_spin,
    df_byte_ring_view, df_spinner,
)

from dflow.transport.shared.limits import can_spin


cdef extern from "df_link.h" nogil:
    enum: DF_LINK_RING_BYTES, DF_LINK_CALLS, DF_LINK_ANSWERS, DF_LINK_REPLIES

    ctypedef struct df_link_end:
        pass

    ctypedef struct df_link:
        df_link_end parent, worker

    void df_link_attach(df_link* link, df_byte_ring* ring, int which, bint in_worker)
    uint32_t df_link_prepare(df_link_end* end, df_byte_ring* ring)
    bint df_link_sleep(df_link_end* end, uint32_t ticket, int64_t timeout_ns)
    void df_link_ring(df_link_end* end)
    void df_link_stop(df_link_end* end)
    bint df_link_stopped(df_link_end* end)
    bint df_link_begin(df_link* link, uint64_t number, bint firm)
    uint64_t df_link_take_back(df_link* link, uint64_t sent)
    uint64_t df_link_begun(df_link* link)


cdef struct RecordHead:
    uint64_t size  # with this head
    uint64_t number  # of the call that it belongs to; 0 for the worker's start

cdef enum Arrival:
    ARRIVED
    GONE  # the worker died; or, for the worker, it was told to stop
    LATE
    SIGNALLED  # time to run signal handlers, and to ask whether the call is still wanted

cdef enum:  # what may end a wait
    HEED_STOP = 1
    HEED_SIGNALS = 2

CHANNEL_BYTES = sizeof(df_link) + sizeof(Board)

cdef enum:
    # Between naps the parent looks whether its worker lives. They double while a call goes on.
    FIRST_NAP_NS = 5_000_000
    LONGEST_NAP_NS = 100_000_000
    PART_BYTES = DF_LINK_RING_BYTES // 4  # a reader gives back so much room at a time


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

    cdef df_link* link
    cdef df_link_end* own_end
    cdef df_link_end* far_end
    cdef df_byte_ring calls, answers, replies
    cdef df_spinner spinner
    cdef readonly Notice notice
    cdef object is_cancelled  # or None: asked by the parent's thread while it waits for a call
    cdef int64_t awaited  # the number of that call
    cdef int nudged  # by another thread, so that it asks at once
    cdef int worker_pid  # 0 in the worker itself
    cdef int64_t nap  # ns
    cdef int64_t cutoff  # or NEVER: when the worker is to be taken for gone
    cdef bint is_overdue  # it has been
    cdef RecordHead record  # the last that was received
    cdef const char* data  # all of it, until the next is received or sent
    cdef char* assembled  # owned, or NULL: that, if it did not lie in the ring in one piece

    def __cinit__(self, int fd, bint in_worker):
        cdef void* memory = mmap(NULL, sizeof(df_link), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
        if memory == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.link = <df_link*>memory
        self.notice = Notice(fd, sizeof(df_link))
        self.nap, self.cutoff = FIRST_NAP_NS, NEVER
        self.own_end = &self.link.worker if in_worker else &self.link.parent
        self.far_end = &self.link.parent if in_worker else &self.link.worker
        df_link_attach(self.link, &self.calls, DF_LINK_CALLS, in_worker)
        df_link_attach(self.link, &self.answers, DF_LINK_ANSWERS, in_worker)
        df_link_attach(self.link, &self.replies, DF_LINK_REPLIES, in_worker)
        self.spinner.may_spin = can_spin()
        self.spinner.may_move = in_worker  # the parent's threads are the user's

    def __dealloc__(self):
        self.forget_record()
        if self.link:
            munmap(self.link, sizeof(df_link))

    def last_begun(self):
        """In the worker: the number of the call in hand."""
        return df_link_begun(self.link)

    cdef void nudge(self) noexcept:
        """Any thread."""
        poke(&self.nudged, True)
        df_link_ring(self.own_end)

    cdef void forewarn(self) noexcept:
        """A record is about to come, so have the peer wake meanwhile."""
        if self.spinner.may_spin:
            df_link_ring(self.far_end)

    cdef int pass_on_cancellation(self) except -1:
        poke(&self.nudged, False)
        if self.is_cancelled is not None and self.is_cancelled():
            self.notice.post(self.awaited)
        return 0

    cdef inline void forget_record(self) noexcept:
        if self.assembled:
            free(self.assembled)
            self.assembled = NULL

    cdef inline bint can_move(self, df_byte_ring* ring, size_t size) noexcept nogil:
        """Whether so many bytes can be written or read at once."""
        return df_byte_ring_known(ring) >= size or df_byte_ring_ready(ring) >= <int64_t>size

    cdef inline void flush(self, df_byte_ring* ring) noexcept nogil:
        if ring.published != ring.position and df_byte_ring_publish(ring):
            df_link_ring(self.far_end)

    cdef inline Arrival send(self, df_byte_ring* ring, char* data, size_t size) noexcept:
        """`data` begins with its RecordHead. Gives ARRIVED or GONE."""
        self.forget_record()
        if not self.can_move(ring, size):
            with nogil:
                return self.move_in_parts(ring, data, size)
        df_byte_ring_advance(ring, data, size)
        df_byte_ring_commit(ring)
        return ARRIVED

    cdef inline int receive(self, df_byte_ring* ring, int64_t deadline, int heeds) except -1:
        """Gives ARRIVED, GONE or LATE (`deadline` is of df_now_ns, or NEVER).

        After LATE or a signal handler's exception the record is still to come. One that does not
        fit in memory is passed over, and arrives with `data` NULL.
        """
        cdef int outcome
        self.forget_record()
        if ring.position - ring.published >= PART_BYTES:
            self.flush(ring)
        if df_byte_ring_known(ring) < sizeof(RecordHead):
            outcome = self.await_record(ring, deadline, heeds)
            if outcome != ARRIVED:
                return outcome
        self.data = df_byte_ring_view(ring, sizeof(RecordHead))
        if self.data != NULL:
            memcpy(&self.record, self.data, sizeof(RecordHead))
            self.data = df_byte_ring_view(ring, self.record.size)
        if self.data == NULL:
            return self.assemble(ring)
        df_byte_ring_advance(ring, NULL, self.record.size)
        return ARRIVED

    cdef Arrival assemble(self, df_byte_ring* ring) noexcept:
        df_byte_ring_copy(ring, <char*>&self.record, sizeof(RecordHead))
        self.data = self.assembled = <char*>malloc(self.record.size)
        if self.record.size > df_byte_ring_known(ring):
            with nogil:
                return self.move_in_parts(ring, self.assembled, self.record.size)
        df_byte_ring_advance(ring, self.assembled, self.record.size)
        return ARRIVED

    cdef int await_record(self, df_byte_ring* ring, int64_t deadline, int heeds) except -1:
        cdef Arrival outcome
        if heeds & HEED_SIGNALS and peek(&self.nudged):
            self.pass_on_cancellation()
        with nogil:
            outcome = self.wait(ring, sizeof(RecordHead), deadline, heeds)
        while outcome == SIGNALLED:
            PyErr_CheckSignals()
            self.pass_on_cancellation()
            with nogil:
                outcome = self.sleep(ring, sizeof(RecordHead), deadline, heeds)
        return outcome

    cdef Arrival await_reader(self, df_byte_ring* ring) noexcept:
        """Until the peer has read all that was sent, and has flushed. Gives ARRIVED or GONE."""
        self.flush(ring)
        with nogil:
            return self.wait(ring, DF_LINK_RING_BYTES, NEVER, HEED_STOP)

    cdef Arrival move_in_parts(self, df_byte_ring* ring, char* data, size_t size) noexcept nogil:
        """Signals wait until the record is whole: the peer is only copying."""
        cdef size_t part
        while size:
            if not self.can_move(ring, 1):
                self.flush(ring)
                if self.wait(ring, 1, NEVER, HEED_STOP if self.worker_pid else 0) == GONE:
                    return GONE
            part = min(size, <size_t>df_byte_ring_known(ring), <size_t>PART_BYTES)
            df_byte_ring_advance(ring, data, part)
            self.flush(ring)
            size -= part
            if data != NULL:
                data += part
        return ARRIVED

    cdef Arrival wait(
        self, df_byte_ring* ring, int64_t needed, int64_t deadline, int heeds
    ) noexcept nogil:
        """Until so many bytes can be moved."""
        df_byte_ring_spin(ring, &self.spinner, needed)
        if <int64_t>df_byte_ring_known(ring) >= needed:
            return ARRIVED
        self.nap = FIRST_NAP_NS
        return self.sleep(ring, needed, deadline, heeds)

    cdef Arrival sleep(
        self, df_byte_ring* ring, int64_t needed, int64_t deadline, int heeds
    ) noexcept nogil:
        cdef int64_t span, ready
        cdef uint32_t ticket
        cdef bint slept = False, woken = False
        while not self.can_move(ring, needed):
            ticket = df_link_prepare(self.own_end, ring)
            ready = df_byte_ring_ready(ring)
            if ready >= needed:
                break
            if ready < 0 or (heeds & HEED_STOP and df_link_stopped(self.own_end)) or (
                slept and self.worker_pid and process_has_ended(self.worker_pid)
            ):
                return ARRIVED if df_byte_ring_salvage(ring) >= needed else GONE
            if slept and self.has_overrun():
                return GONE
            if slept and deadline <= df_now_ns():
                return LATE
            if heeds & HEED_SIGNALS:
                if woken or peek(&self.nudged) or (slept and self.nap == LONGEST_NAP_NS):
                    return SIGNALLED
            span = self.nap if self.worker_pid else -1
            if deadline != NEVER or self.cutoff != NEVER:
                span = max(min(min(deadline, self.cutoff) - df_now_ns(), self.nap), 0)
            woken = df_link_sleep(self.own_end, ticket, span)
            if woken:  # perhaps forewarned
                self.spinner.skips = 0
                df_byte_ring_spin(ring, &self.spinner, needed)
            slept = True
            self.nap = min(2 * self.nap, <int64_t>LONGEST_NAP_NS)
        return ARRIVED

    cdef inline bint has_overrun(self) noexcept nogil:
        self.is_overdue = self.cutoff != NEVER and self.cutoff <= df_now_ns()
        return self.is_overdue
