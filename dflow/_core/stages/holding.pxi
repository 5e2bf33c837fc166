# The stage of a window, CountBatch or TimeBatch, whose runner keeps data between inputs.
# A timer, the end of a segment or the end of the stream makes it give that data up.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from dflow._core.engine cimport (
    FLUSH, TIMER, VALUE, Core, Crew, Job, Token, blank_token, clock, derive, release_item, scramble,
    set_ready, set_timer, touch,
)


@cython.final
cdef class HoldingStage(ExpandingStage):
    """With `timed`, the runner reads the clock.

    An `aside` stage serves only `latest`, so no stream waits for what it holds.
    """

    cdef bint timed, aside
    cdef bint holds, timer_due, flush_due
    cdef uint64_t epoch  # Ledger.epoch when the runner last ran

    def __init__(self, name, runner, *, depth, on_full, bint timed, bint aside):
        super().__init__(
            name, 1, Crew(1, 1, False), (runner,), depth=depth, on_full=on_full, routing="any"
        )
        self.silence_skips = False
        self.timed, self.aside = timed, aside

    cdef inline bint is_stale(self) noexcept nogil:
        """Whether what the runner holds belongs to a stream that has ended."""
        return self.epoch != self.core.ledger.epoch

    cdef bint is_holding(self) noexcept nogil:
        return self.holds and not self.is_stale() and not self.aside

    cdef bint is_at_boundary(self) noexcept nogil:
        """Whether a marker with EOS or SEG is next, and must first end the runner's segment."""
        cdef Token* head = self.queue.first
        if head == NULL or head.kind == VALUE or not (self.keeps_boundaries and is_boundary(head)):
            return False
        return self.holds and not self.is_stale() and not self.core.feed.stream.cancelled

    cdef bint pass_first(self) noexcept nogil:
        if self.holds and self.is_at_boundary():
            self.flush_due = True
            return False
        return NodeStage.pass_first(self)

    cdef void expire(self, int64_t now) noexcept nogil:
        self.timer_due = True
        touch(self)

    cdef bint flush(self, bint ending) noexcept nogil:
        if not (ending and self.is_holding()) or self.outstanding.count or self.queue.count:
            return False
        self.flush_due = True
        touch(self)
        return True

    cdef bint offer_unasked(self) noexcept nogil:
        if self.core.feed.stream.cancelled or self.is_stale():
            self.timer_due = self.flush_due = False
        if not ((self.timer_due or self.flush_due) and self.is_free(0)):
            return False
        self.reason = FLUSH if self.flush_due else TIMER
        set_ready(self, 0, NULL)
        return True

    cdef Token* start_unasked(self) noexcept nogil:
        self.timer_due = self.flush_due = False
        if self.reason == FLUSH and self.is_at_boundary():
            return share_of(self.core, self.queue.first)
        cdef Token* token = blank_token(self.core)
        if self.aside:
            token.stream.refs += 1
            release_item(self.core, token.item)
            token.item = NULL
        return token

    cdef Job* start(self, Token* inputs) noexcept nogil:
        cdef Job* job = ExpandingStage.start(self, inputs)
        job.fresh = self.is_stale()
        job.now = clock(self.core) if self.timed else 0
        self.epoch = self.core.ledger.epoch
        return job

    cdef void conclude(self, Job* job) noexcept nogil:
        if job.reason == FLUSH and is_boundary(job.inputs):
            self.commit(job, False)  # the input's item is left to the marker
            self.close_port(job, 0)
        else:
            self.commit(job, not job.more)
        self.holds = job.holds
        if self.timed:
            set_timer(self, job.wake_at)


cdef Token* share_of(Core* core, Token* marker) noexcept nogil:
    """An empty value in the marker's place, with part of its credit."""
    cdef Token* token = derive(core, marker)
    core.ledger.serial += 1
    token.kind = VALUE
    token.header.ret_code = 0
    token.credit = scramble(core.ledger.serial) if marker.credit else 0
    marker.credit -= token.credit
    return token
