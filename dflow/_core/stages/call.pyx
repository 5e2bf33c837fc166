"""Runs a function on one input at a time, and sends its instances' results in order."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from dflow._core.ledger cimport (
    blank_token, clone, derive, discard, discard_doomed, is_doomed, may_grow, open_item,
    release_item, strip,
)
from dflow._core.runner cimport Runner
from dflow._core.stage cimport (
    TIMING_STRIDE, TOP_SCORE, Crew, Outlet, can_send, clock, made_room, number, send,
    send_everywhere, set_ready, set_timer, set_unready, touch, wait_for_reader,
)
from dflow._core.stages.node cimport BLOCK, NodeStage, is_boundary
from dflow._core.state cimport (
    ABORT, END, FLUSH, INPUT, NO_LOSS, NOTICE, RESUME, SKIPPED, TIMER, VALUE, Core, Emission,
    Errand, Item, Job, Token, Tokens, append, pop, scramble, zeroed,
)
from dflow._core.trace cimport is_tracing

__all__ = ["CallStage"]


# How a function's results relate to its inputs.
cdef enum Rate:
    SAME  # one on each port
    LOOSE  # any number on each port, but usually one: a UDF, or choice_output
    YIELDS  # a generator
    ABSORBS  # a window or a batch, which keeps data from one input to the next


@cython.final
cdef class CallStage(NodeStage):
    """`rate` is "same", "loose", "yields" or "absorbs". With `timed`, runners read the clock.

    With `takes_turns`, a job begins only when the one before has ended or called `publish`.
    An `aside` stage serves only `latest`, so no stream waits for what it holds.
    """

    cdef Rate rate
    cdef bint timed, takes_turns, aside
    cdef Job* has_turn
    cdef Tokens* backlogs  # by port: results of the first job that other ports have overtaken
    cdef int64_t backlog
    cdef Job* first  # the outstanding jobs, in the order of their inputs
    cdef Job* last
    cdef int paused
    cdef Errand errand  # of the job that is ready
    cdef Job* resumable

    cdef bint holds, timer_due, flush_due
    cdef uint64_t epoch  # Core.epoch when the runner last ran
    cdef int* notices  # by instance
    cdef int notice_count

    cdef CallStage follower  # the only consumer, if a job may run on into it
    cdef Job* relayed_job  # an earlier stage's, while it may run on into this one
    cdef int relay_distance

    cdef int* remaining  # scratch space of commit, by port
    cdef Item** children

    def __init__(
        self, name, outputs, crew, runners, *, depth, on_full, routing, rate, bint timed=False,
        bint takes_turns=False, bint aside=False,
    ):
        super().__init__(name, outputs, crew, runners, depth, on_full, routing)
        self.rate = {"same": SAME, "loose": LOOSE, "yields": YIELDS, "absorbs": ABSORBS}[rate]
        self.timed, self.takes_turns, self.aside = timed, takes_turns, aside
        self.backlogs = <Tokens*>zeroed(self.outputs * sizeof(Tokens))
        self.notices = <int*>zeroed(self.crew.size * sizeof(int))
        self.remaining = <int*>zeroed(self.outputs * sizeof(int))
        self.children = <Item**>zeroed(self.outputs * sizeof(Item*))

    def __dealloc__(self):
        free(self.backlogs)
        free(self.notices)
        free(self.remaining)
        free(self.children)

    def relay_to(self, CallStage follower not None):
        """Offer to let this stage's jobs run on into its only consumer, which only it feeds."""
        cdef Runner runner = self.runners[0]
        if self.is_simple() and follower.is_simple() and follower.on_full == BLOCK:
            if self.outputs == 1 and runner.can_relay_to(follower.runners[0]):
                self.follower = follower
                runner.follower = follower.runners[0]
                runner.follower_stage = <void*>follower

    cdef bint is_simple(self) noexcept:
        cdef Crew crew = self.crew
        return self.rate == SAME and not (
            crew.size > 1 or crew.stage_count > 1 or crew.pinned or self.in_order
        )

    # Choosing the next job

    cdef void review(self) noexcept nogil:
        cdef Token* head = self.queue.head
        cdef int instance
        if self.paused and self.offer_resumption():
            return
        if self.free_jobs != NULL and self.has_turn == NULL:
            if (self.notice_count or self.timer_due or self.flush_due) and self.offer_errand():
                return
            if head != NULL and head.kind == VALUE:
                instance = self.choose_instance(head)
                if instance >= 0 and (self.rate == SAME or self.reader_has_room(head)):
                    self.errand = INPUT
                    set_ready(self, instance, head.stream)
                    return
        if self.ready:
            set_unready(self)

    cdef bint reader_has_room(self, Token* token) noexcept nogil:
        if may_grow(self.core, token, self.reaches):
            return True
        wait_for_reader(self, token.stream)
        return False

    cdef bint offer_resumption(self) noexcept nogil:
        cdef Job* job = self.first
        cdef int64_t ahead = 1 if self.crew.size == 1 else self.depth
        while job != NULL:
            if not job.running and job.more and not self.crew.instances[job.instance].busy:
                self.resumable = job
                if is_doomed(self.core, job.inputs):
                    self.errand = ABORT
                    set_ready(self, job.instance, NULL)
                    return True
                if job.outbox.count < ahead and self.reader_has_room(job.inputs):
                    self.errand = RESUME
                    set_ready(self, job.instance, job.inputs.stream)
                    return True
            job = job.next
        return False

    cdef bint offer_errand(self) noexcept nogil:
        """A job that no input starts."""
        cdef int i
        if self.core.feed.cancelled or (self.epoch != self.core.epoch and self.rate == ABSORBS):
            self.timer_due = self.flush_due = False
        for i in range(self.crew.size):
            if self.crew.instances[i].busy or self.crew.instances[i].lost or self.taken[i]:
                continue
            if self.notices[i] and not self.core.feed.cancelled:
                self.errand = NOTICE
            elif self.timer_due or self.flush_due:
                self.errand = FLUSH if self.flush_due else TIMER
            else:
                continue
            set_ready(self, i, NULL)
            return True
        return False

    cdef Job* begin(self) noexcept nogil:
        cdef Job* job
        cdef Token* inputs
        cdef int port
        if self.errand == RESUME or self.errand == ABORT:
            job = self.resumable
            job.errand = self.errand
            self.paused -= 1
            self.claim(job)
        else:
            if self.errand == INPUT:
                inputs = pop(&self.queue)
                self.queued -= 1
                made_room(self)
            else:
                inputs = self.start_errand()
            job = self.new_job(inputs, self.next_instance, self.errand)
            if self.first == NULL:
                self.first = job
            else:
                self.last.next = job
            self.last = job
            if self.takes_turns:
                self.has_turn = job
            job.expands = self.rate != SAME
            if job.expands:
                for port in range(self.outputs):
                    job.credit[port] = inputs.credit
                job.fresh = self.epoch != self.core.epoch
                job.now = clock(self.core) if self.timed else 0
                self.epoch = self.core.epoch
            elif self.follower is not None and self.score == TOP_SCORE:
                self.plan_relay(job)
        set_unready(self)  # so that it goes to the back of the ready list
        if self.free_jobs != NULL or self.paused:
            self.review()
        return job

    cdef void plan_relay(self, Job* job) noexcept nogil:
        """Let a short job run on through the short stages after it, as far as they are idle.

        They need no claim: nothing else can reach them until this stage has finished the job.
        """
        cdef void* stage = <void*>self.follower
        cdef bint is_timed = job.is_timed
        cdef int distance = 0
        if is_tracing():
            return
        while stage != <void*>None and (<CallStage>stage).is_free_for_relay(is_timed):
            distance += 1
            (<CallStage>stage).relayed_job = job
            (<CallStage>stage).relay_distance = distance
            stage = <void*>(<CallStage>stage).follower
        job.relay = distance

    cdef inline bint is_free_for_relay(self, bint is_timed) noexcept nogil:
        """A timed job times each stage that it enters, which keeps their turns together."""
        if self.first != NULL or self.queue.head != NULL or self.score < TOP_SCORE:
            return False
        if self.core.degraded and not self.crew.alive:
            return False
        return is_timed or self.untimed < TIMING_STRIDE - 1

    cdef Job* end_relay(self, Job* job) noexcept nogil:
        """Returns the job that is to send the results: one of the last stage that was entered."""
        cdef void* stage = <void*>self
        cdef Job* heir = job
        cdef int untimed = not job.is_timed
        cdef int _
        for _ in range(job.relayed):
            stage = <void*>(<CallStage>stage).follower
            (<CallStage>stage).leave_relay(untimed)
        if job.relayed:
            heir = (<CallStage>stage).inherit(job)
        for _ in range(job.relay - job.relayed):
            stage = <void*>(<CallStage>stage).follower
            (<CallStage>stage).relayed_job = NULL
        job.relay = job.relayed = 0
        return heir

    cdef inline void leave_relay(self, int untimed) noexcept nogil:
        self.relayed_job = NULL
        self.calls += 1
        self.untimed += untimed

    cdef inline Job* inherit(self, Job* job) noexcept nogil:
        cdef Job* heir = self.free_jobs
        self.first = self.last = heir
        self.free_jobs = heir.next = NULL
        if job.failed or job.copied or job.lost != NO_LOSS:
            heir.failed, heir.copied, heir.lost = job.failed, job.copied, job.lost
            job.failed, job.copied, job.lost = 0, 0, NO_LOSS
            self.running += 1
            self.release(heir)
        return heir

    cdef int64_t running_jobs(self) noexcept nogil:
        if self.relayed_job != NULL:
            return self.relayed_job.relayed == self.relay_distance
        return 0 if self.first != NULL and self.first.relayed else self.running

    cdef Token* start_errand(self) noexcept nogil:
        if self.errand == NOTICE:
            self.notices[self.next_instance] -= 1
            self.notice_count -= 1
        else:
            self.timer_due = self.flush_due = False
        if self.errand == FLUSH and self.is_at_boundary():
            return share_of(self.core, self.queue.head)
        cdef Token* token = blank_token(self.core)
        if self.aside:
            token.stream.refs += 1
            release_item(self.core, token.item)
            token.item = NULL
        return token

    cdef bint is_at_boundary(self) noexcept nogil:
        """Whether a marker with EOS or SEG is next, and must first end the runner's segment."""
        cdef Token* head = self.queue.head
        if head == NULL or head.kind == VALUE or not (self.keeps_boundaries and is_boundary(head)):
            return False
        return self.holds and self.epoch == self.core.epoch and not self.core.feed.cancelled

    # Sending results

    cdef void publish(self, Job* job) noexcept nogil:
        self.has_turn = NULL
        self.commit(job, False)
        touch(self)

    cdef void finish(self, Job* job) noexcept nogil:
        cdef Job* heir = self.end_relay(job) if job.relay else job
        self.release(job)
        if self.has_turn == job:
            self.has_turn = NULL
        if not job.expands:
            (<CallStage>heir.stage).answer(job, &heir.outbox)
            if heir != job:
                (<CallStage>heir.stage).advance()
            self.advance()
            return
        if job.errand == FLUSH and is_boundary(job.inputs):
            self.commit(job, False)  # the input's item is left to the marker
            self.close_port(job, 0)
        else:
            self.commit(job, not job.more)
        if self.rate == ABSORBS:
            self.holds = job.holds
            if self.timed:
                set_timer(self, job.wake_at)
        if job.more:
            self.paused += 1
        else:
            discard(self.core, job.inputs)
            job.inputs = NULL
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
            append(outbox, token)
        else:
            for i in range(job.count):
                append(outbox, self.realise(&job.emitted[i], token))
            discard(self.core, token)
        job.count = 0
        job.inputs = NULL

    cdef void commit(self, Job* job, bint final) noexcept nogil:
        """Give each of an expanding job's emissions its own item and its share of the credit.

        The nth results of all ports share an item. The last of each port stays on the input's.
        """
        cdef Item* parent = job.inputs.item
        cdef Item* before = parent.last if parent != NULL else NULL
        cdef Token* token
        cdef int i, port
        for port in range(self.outputs):
            self.remaining[port] = 0
            self.children[port] = before
        for i in range(job.count):
            self.remaining[job.emitted[i].port] += 1
        for port in range(self.outputs):
            if final and self.remaining[port] == 0:
                self.close_port(job, port)
        for i in range(job.count):
            token = self.realise(&job.emitted[i], job.inputs)
            port = token.port
            self.remaining[port] -= 1
            if final and self.remaining[port] == 0:
                token.credit = job.credit[port]
            else:
                self.core.serial += 1
                token.credit = scramble(self.core.serial) if job.inputs.credit else 0
                job.credit[port] -= token.credit
                if parent != NULL:
                    token.item = self.next_child(parent, port)
                    token.item.live += 1
                    parent.live -= 1
            token.key = 1  # numbered as it is sent
            append(&job.outbox, token)
        job.count = 0

    cdef Item* next_child(self, Item* parent, int port) noexcept nogil:
        cdef Item* child = parent.first if self.children[port] == NULL else self.children[port].next
        if child == NULL:
            child = open_item(self.core, parent)
        self.children[port] = child
        return child

    cdef void close_port(self, Job* job, int port) noexcept nogil:
        """Say that nothing more comes of the input on a port that has no last result to say so."""
        cdef bint silent = job.credit[port] == job.inputs.credit
        cdef bint asked = job.errand == INPUT or job.errand == RESUME
        cdef bint skipped = silent and asked and self.rate != ABSORBS
        cdef bint ends_segment = asked and self.keeps_boundaries and is_boundary(job.inputs)
        cdef bint has_credit = asked or not silent or is_boundary(job.inputs)
        cdef Token* token
        if skipped or (silent and ends_segment) or (self.outlets[port].gathered and has_credit):
            token = derive(self.core, job.inputs)
            token.kind = SKIPPED if skipped else END
            token.origin = self.index
            token.port = port
            token.key = 0
            token.credit = job.credit[port]
            append(&job.outbox, token)

    cdef void advance(self) noexcept nogil:
        cdef Job* job = self.first
        while job != NULL:
            if not (self.send_by_port(job) if self.rate == LOOSE else self.send_all(&job.outbox)):
                self.review()
                return
            if job.inputs != NULL:
                break
            self.first = job.next
            job.next = self.free_jobs
            self.free_jobs = job
            job = self.first
        while self.queue.head != NULL and self.first == NULL:
            if self.holds and self.is_at_boundary():
                self.flush_due = True
                break
            if not self.pass_first():
                break
        self.review()

    cdef inline bint send_all(self, Tokens* tokens) noexcept nogil:
        """False if one of them has to wait for room."""
        cdef Token* token
        cdef Outlet* outlet
        while tokens.head != NULL:
            outlet = &self.outlets[tokens.head.port]
            if tokens.head.kind == VALUE and not can_send(outlet):
                return False
            token = pop(tokens)
            if self.rate != SAME and token.key and not is_doomed(self.core, token):
                number(outlet, token)
            send(self.core, outlet, token)
        return True

    cdef bint send_by_port(self, Job* job) noexcept nogil:
        """A UDF may fill one port before the next, so a full port must not hold up the others."""
        cdef Token* token
        cdef int port
        if self.backlog == 0 and self.send_all(&job.outbox):
            return True
        while job.outbox.head != NULL:
            token = pop(&job.outbox)
            append(&self.backlogs[token.port], token)
        self.backlog = 0
        for port in range(self.outputs):
            self.send_all(&self.backlogs[port])
            self.backlog += self.backlogs[port].count
        return self.backlog == 0

    cdef void pass_marker(self, Token* marker) noexcept nogil:
        cdef Token* token
        cdef int port
        if self.rate == LOOSE and self.in_order and marker.key:
            # It stands for the result that its value would have had, so that a join stays in step.
            for port in range(self.outputs):
                token = clone(self.core, marker)
                number(&self.outlets[port], token)
                send(self.core, &self.outlets[port], token)
            discard(self.core, marker)
            return
        if self.rate != SAME:
            marker.key = 0
        send_everywhere(self, marker)

    # Events from outside

    cdef void purge(self) noexcept nogil:
        cdef Job* job = self.first
        cdef int port
        for port in range(self.outputs):
            discard_doomed(self.core, &self.backlogs[port])
        while job != NULL:
            discard_doomed(self.core, &job.outbox)
            job = job.next
        NodeStage.purge(self)

    cdef void clear(self) noexcept nogil:
        while self.first != NULL:
            discard(self.core, self.first.inputs)
            self.first = self.first.next

    cdef void expire(self, int64_t now) noexcept nogil:
        self.timer_due = True
        touch(self)

    cdef bint flush(self, bint ending) noexcept nogil:
        if not (ending and self.is_holding()) or self.first != NULL or self.queue.head != NULL:
            return False
        self.flush_due = True
        touch(self)
        return True

    cdef bint is_holding(self) noexcept nogil:
        return self.holds and self.epoch == self.core.epoch and not self.aside

    cdef void notify(self) noexcept nogil:
        cdef int i
        for i in range(self.crew.size):
            self.notices[i] += 1
        self.notice_count += self.crew.size
        touch(self)

    cdef int blocked_port(self) noexcept nogil:
        cdef int port
        for port in range(self.outputs):
            if self.backlogs[port].head != NULL:
                return port
        if self.first == NULL or self.first.outbox.head == NULL:
            return -1
        return self.first.outbox.head.port


cdef Token* share_of(Core* core, Token* marker) noexcept nogil:
    """An empty value in the marker's place, with part of its credit."""
    cdef Token* token = derive(core, marker)
    core.serial += 1
    token.kind = VALUE
    token.header.ret_code = 0
    token.credit = scramble(core.serial) if marker.credit else 0
    marker.credit -= token.credit
    return token
