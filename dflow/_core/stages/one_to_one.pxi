# The stage of a function that gives one result on each port for each input.
#
# Taking the lock between two tiny functions costs more than they do. So when this stage feeds only
# another of its kind, and both are short and idle, one job calls both. That is a relay. Its price:
# this stage takes no new input until the other returns.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    INPUT, NO_LOSS, TIMING_STRIDE, TOP_SCORE, VALUE, Crew, Emission, Job, Runner, Token, Tokens,
    discard, set_ready, set_unready, strip, touch,
)
from dflow._core.system cimport list_append, list_remove, peek
from dflow._core.tracing cimport is_tracing


@cython.final
cdef class OneToOneStage(OrderedStage):
    """With `takes_turns`, a job begins only when the one before has ended or called `publish`."""

    cdef bint takes_turns
    cdef Job* has_turn
    cdef OneToOneStage follower  # the only consumer, if a job may run on into it
    cdef Job* relayed_job  # an earlier stage's, while it may run on into this one
    cdef int relay_distance

    def __init__(
        self, name, outputs, crew, runners, *, depth, on_full, routing, bint takes_turns=False
    ):
        super().__init__(name, outputs, crew, runners, depth, on_full, routing)
        self.takes_turns = takes_turns

    cdef void review(self) noexcept nogil:
        cdef Token* head = self.queue.first
        cdef int instance = -1
        if head != NULL and head.kind == VALUE and self.free_jobs.count and self.has_turn == NULL:
            instance = self.choose_instance(head)
        if instance >= 0:
            set_ready(self, instance, head.stream)
        elif self.ready:
            set_unready(self)

    cdef Job* begin(self) noexcept nogil:
        cdef Job* job = self.open_job(self.take_input(), INPUT)
        if self.takes_turns:
            self.has_turn = job
        if self.follower is not None and self.score == TOP_SCORE:
            self.reserve_relay(job)
        set_unready(self)  # so that its next offer goes to the back of the list
        if self.free_jobs.count:
            self.review()
        return job

    cdef void publish(self, Job* job) noexcept nogil:
        self.has_turn = NULL
        touch(self)

    cdef void finish(self, Job* job) noexcept nogil:
        cdef Job* heir = self.end_relay(job) if job.relay else job
        self.release(job)
        if self.has_turn == job:
            self.has_turn = NULL
        (<OneToOneStage>heir.stage).answer(job, &heir.outbox)
        if heir != job:
            (<OneToOneStage>heir.stage).advance()
        self.advance()

    cdef inline void answer(self, Job* job, Tokens* outbox) noexcept nogil:
        """Put a job's one result for each port in the place of its input."""
        cdef Token* token = job.inputs
        cdef Emission* only = job.emitted
        cdef int i
        if job.count == 1 and only.kind == VALUE and not only.has_header:
            strip(self.core, token)  # the usual case, in which the token itself travels on
            token.payload = self.payload_of(only)
            token.port = 0
            token.origin = self.index
            list_append(outbox, token)
        else:
            for i in range(job.count):
                list_append(outbox, self.realise(&job.emitted[i], token))
            discard(self.core, token)
        job.count = 0
        job.inputs = NULL

    # Relays

    def relay_to(self, OneToOneStage follower not None):
        """Offer to let this stage's jobs run on into its only consumer, which only it feeds."""
        cdef Runner runner = self.runners[0]
        if self.is_simple() and follower.is_simple() and follower.on_full == BLOCK:
            if self.outputs == 1 and runner.can_relay_to(follower.runners[0]):
                self.follower = follower
                runner.follower = follower.runners[0]
                runner.follower_stage = <void*>follower

    cdef bint is_simple(self) noexcept:
        cdef Crew crew = self.crew
        return not (crew.size > 1 or crew.stage_count > 1 or crew.pinned or self.in_order)

    cdef void reserve_relay(self, Job* job) noexcept nogil:
        """Let a short job run on through the short stages after it, as far as they are idle.

        They need no claim: nothing else can reach them until this stage has finished the job.
        """
        cdef void* stage = <void*>self.follower
        cdef bint is_timed = job.is_timed
        cdef int distance = 0
        if is_tracing():
            return
        while stage != <void*>None and (<OneToOneStage>stage).is_free_for_relay(is_timed):
            distance += 1
            (<OneToOneStage>stage).relayed_job = job
            (<OneToOneStage>stage).relay_distance = distance
            stage = <void*>(<OneToOneStage>stage).follower
        job.relay = distance

    cdef inline bint is_free_for_relay(self, bint is_timed) noexcept nogil:
        """A timed job times each stage that it enters, which keeps their turns together."""
        if self.outstanding.count or self.queue.count or self.score < TOP_SCORE:
            return False
        if self.core.status.degraded and not self.crew.alive:
            return False
        return is_timed or self.untimed < TIMING_STRIDE - 1

    cdef Job* end_relay(self, Job* job) noexcept nogil:
        """Returns the job that is to send the results: one of the last stage that was entered."""
        cdef void* stage = <void*>self
        cdef Job* heir = job
        cdef int untimed = not job.is_timed
        cdef int _
        for _ in range(job.relayed):
            stage = <void*>(<OneToOneStage>stage).follower
            (<OneToOneStage>stage).leave_relay(untimed)
        if job.relayed:
            heir = (<OneToOneStage>stage).inherit(job)
        for _ in range(job.relay - job.relayed):
            stage = <void*>(<OneToOneStage>stage).follower
            (<OneToOneStage>stage).relayed_job = NULL
        job.relay = job.relayed = 0
        return heir

    cdef inline void leave_relay(self, int untimed) noexcept nogil:
        self.relayed_job = NULL
        self.calls += 1
        self.untimed += untimed

    cdef inline Job* inherit(self, Job* job) noexcept nogil:
        cdef Job* heir = self.free_jobs.first
        list_remove(&self.free_jobs, heir)
        list_append(&self.outstanding, heir)
        if job.failed or job.copied or job.lost != NO_LOSS:
            heir.failed, heir.copied, heir.lost = job.failed, job.copied, job.lost
            job.failed, job.copied, job.lost = 0, 0, NO_LOSS
            self.running += 1
            self.release(heir)
        return heir

    cdef int64_t running_jobs(self) noexcept nogil:
        if self.relayed_job != NULL:
            return peek(&self.relayed_job.relayed) == self.relay_distance
        cdef Job* job = self.outstanding.first
        return 0 if job != NULL and peek(&job.relayed) else self.running
