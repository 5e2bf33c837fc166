# What the stages that run user code share: a bounded queue, instances and jobs.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    DROPPED, ERROR, FETCH, INPUT, NO_LOSS, NODE_LOST, VALUE, Crew, Emission, Instance, Job, Reason,
    Runner, Stage, Token, Tokens, coded_input, derive, discard_doomed, is_due_for_timing, made_room,
    note, note_queued, pop, send_everywhere, strip, touch,
)
from dflow._core.system cimport expect, list_append, list_prepend, list_remove, zeroed
from dflow._core.tracing cimport DROPPED_ONE, QUEUED, is_tracing

from dflow.errors import FLOW_FUNC_FAILED


cdef enum:
    ROUTES = 1024
    NO_INSTANCE_LEFT = -1  # as a return code, fetch gives FAILED for it

cdef int NODE_RAISED = FLOW_FUNC_FAILED


cdef class QueueStage(Stage):
    """A stage whose inputs wait in queues of `depth` values. Markers there take no room."""

    def __init__(self, name, inputs, outputs, depth, on_full):
        super().__init__(name, inputs, outputs)
        self.depth = depth
        self.on_full = {"block": BLOCK, "drop_oldest": DROP_OLDEST, "drop_newest": DROP_NEWEST}[
            on_full
        ]
        self.eager = self.on_full != BLOCK

    cdef void enqueue(self, Tokens* queue, Token* token) noexcept nogil:
        """Add a value, and apply `on_full` if that is one too many."""
        cdef Token* victim = token
        cdef int64_t values = self.queued if self.inputs == 1 else queue.count
        list_append(queue, token)
        if self.on_full == BLOCK or values < self.depth:
            self.queued += 1
            self.max_queued = max(self.max_queued, values + 1)
            if is_tracing():
                note_queued(self, token)
            return
        if self.on_full == DROP_OLDEST:
            victim = queue.first
            while victim.kind != VALUE:
                victim = victim.next
        self.dropped += 1
        if is_tracing():
            note_queued(self, token)
            note(self, DROPPED_ONE, victim, 1)
        strip(self.core, victim)
        victim.kind = DROPPED
        victim.origin = self.index
        if self.waits_its_turn(victim):
            touch(self)
        else:
            list_remove(queue, victim)
            self.mark(0, victim)

    cdef void purge_queue(self, Tokens* queue) noexcept nogil:
        self.count_out(discard_doomed(self.core, queue))

    cdef void count_out(self, int64_t values) noexcept nogil:
        """These left the queue without a call, which would have traced the new depth."""
        self.queued -= values
        if values and is_tracing():
            note(self, QUEUED, NULL, self.queued)


cdef class NodeStage(QueueStage):
    """One function of a node, with a runner for each instance in `crew`."""

    def __init__(
        self, name, int outputs, Crew crew not None, tuple runners not None, depth, on_full, routing
    ):
        cdef Runner runner
        cdef int i
        super().__init__(name, 1, outputs, depth, on_full)
        if len(runners) != crew.size:
            raise ValueError("a stage needs one runner for each instance")
        self.crew = crew
        crew.stages[crew.stage_count] = <void*>self
        crew.stage_count += 1
        self.runners = runners
        self.runner_of = <void**>zeroed(crew.size * sizeof(void*))
        for i, runner in enumerate(runners):
            self.runner_of[i] = <void*>runner
            self.is_native = runner.is_native
        self.taken = <bint*>zeroed(crew.size * sizeof(bint))
        self.routing = {"any": ANY_FREE, "by_id": BY_ID, "sticky": STICKY}[routing]
        if self.routing == STICKY:
            self.routes = <Route*>zeroed(ROUTES * sizeof(Route))
        # Replicas get spare jobs, so that one slow message does not idle the others at once.
        self.job_count = 1 if crew.size == 1 else 2 * crew.size
        self.jobs = <Job*>zeroed(self.job_count * sizeof(Job))
        for i in range(self.job_count):
            self.jobs[i].stage = <void*>self
            self.jobs[i].credit = <uint64_t*>zeroed(outputs * sizeof(uint64_t))
            list_prepend(&self.free_jobs, &self.jobs[i])

    def __dealloc__(self):
        for i in range(self.job_count):
            free(self.jobs[i].emitted)
            free(self.jobs[i].credit)
        free(self.jobs)
        free(self.runner_of)
        free(self.taken)
        free(self.routes)

    def send_natively(self, int port):
        super().send_natively(port)
        for runner in self.runners:
            (<Runner>runner).native_ports = self.native_ports

    cdef bint has_room(self, int port) noexcept nogil:
        return self.queued < self.depth or self.on_full != BLOCK

    cdef void accept(self, int port, Token* token) noexcept nogil:
        self.enqueue(&self.queue, token)
        if self.crew.alive == 0:
            touch(self)
        elif not self.ready or self.on_full != BLOCK:
            self.review()

    cdef void mark(self, int port, Token* token) noexcept nogil:
        if self.waits_its_turn(token):
            list_append(&self.queue, token)
            touch(self)
        else:
            self.pass_marker(token)

    cdef void purge(self) noexcept nogil:
        self.purge_queue(&self.queue)
        made_room(self)
        touch(self)

    cdef void verify(self) noexcept nogil:
        cdef Token* token = self.queue.first
        cdef int64_t tokens = 0, values = 0
        while token != NULL:
            expect(token.stream.refs > 0, b"a queued token has outlived its stream")
            expect(token.item == NULL or token.item.live > 0, b"a queued token's item is done")
            tokens, values = tokens + 1, values + (token.kind == VALUE)
            token = token.next
        expect(tokens == self.queue.count and values == self.queued, b"a queue is miscounted")

    cdef void review(self) noexcept nogil:
        """Call set_ready or set_unready. Sends nothing."""

    cdef void pass_marker(self, Token* marker) noexcept nogil:
        send_everywhere(self, marker)

    cdef bint pass_first(self) noexcept nogil:
        """If the first in the queue is a marker, or no instance is left for it, send it on."""
        cdef Token* token = self.queue.first
        if token == NULL or (token.kind == VALUE and self.crew.alive):
            return False
        pop(&self.queue)
        if token.kind == VALUE:
            self.count_out(1)
            self.failed += 1
            made_room(self)
            strip(self.core, token)
            token.kind = ERROR
            token.origin = self.index
            token.header.ret_code = NO_INSTANCE_LEFT
        self.pass_marker(token)
        return True

    cdef int choose_instance(self, Token* token) noexcept nogil:
        """The instance that can take this message now, or -1."""
        cdef Instance* instances = self.crew.instances
        cdef int size = self.crew.size, chosen = -1, i
        cdef uint64_t identifier = token.header.transaction_id
        cdef uint64_t label = token.header.route_label
        if self.crew.alive == 0:
            return -1
        if size == 1:
            chosen = 0
        elif self.routing == STICKY:
            if self.routes[identifier % ROUTES].transaction_id == identifier:
                chosen = (self.routes[identifier % ROUTES].base + label) % size
        elif self.routing == BY_ID or label:
            chosen = (identifier % size + label) % size
        if chosen >= 0:
            while instances[chosen].lost:
                chosen = (chosen + 1) % size
            return chosen if self.is_free(chosen) else -1
        for i in range(size):
            if self.is_free(i):
                if chosen < 0 or instances[i].last_used < instances[chosen].last_used:
                    chosen = i
        return chosen

    cdef Job* new_job(self, Token* inputs, int instance, Reason reason) noexcept nogil:
        cdef Job* job = self.free_jobs.first
        cdef Route* route
        cdef int size = self.crew.size
        list_remove(&self.free_jobs, job)
        job.core = self.core
        job.runner = self.runner_of[instance]
        job.identity = <PyObject*>(<Runner>job.runner).identity
        job.inputs = inputs
        job.header = &inputs.header
        job.rows = 1
        job.instance = instance
        job.reason = reason
        job.is_fed = inputs.stream.reader == FETCH
        self.taken[instance] = True
        self.calls += reason == INPUT
        if self.routes != NULL:
            route = &self.routes[inputs.header.transaction_id % ROUTES]
            route.transaction_id = inputs.header.transaction_id
            route.base = (instance + size - inputs.header.route_label % size) % size
        self.claim(job)
        return job

    cdef void claim(self, Job* job) noexcept nogil:
        """Give the job its instance, to the exclusion of the node's other functions."""
        cdef Instance* instance = &self.crew.instances[job.instance]
        cdef int i
        job.running = instance.busy = True
        job.is_timed = is_due_for_timing(self)
        job.more = False
        self.running += 1
        self.crew.uses += 1
        instance.last_used = self.crew.uses
        if self.crew.stage_count > 1:
            for i in range(self.crew.stage_count):
                touch(<Stage>self.crew.stages[i])

    cdef void release(self, Job* job) noexcept nogil:
        """Take the instance back from a job that has ended or paused, and count what it did."""
        cdef Instance* instance = &self.crew.instances[job.instance]
        cdef int i
        job.running = instance.busy = False
        self.taken[job.instance] = job.more
        self.running -= 1
        self.failed += job.failed
        self.copied += job.copied
        job.failed = job.copied = 0
        if job.lost != NO_LOSS:
            for i in range(self.crew.size):
                if (i == job.instance or job.lost == NODE_LOST) and not self.crew.instances[i].lost:
                    self.crew.instances[i].lost = True
                    self.crew.alive -= 1
            self.core.status.degraded = True
        if self.crew.stage_count > 1 or job.lost != NO_LOSS:
            for i in range(self.crew.stage_count):
                touch(<Stage>self.crew.stages[i])
                if self.crew.alive == 0 and (<Stage>self.crew.stages[i]).reaches:
                    self.core.status.broken = True
        job.lost = NO_LOSS

    cdef Token* realise(self, Emission* emission, Token* inputs) noexcept nogil:
        """Turn an emission into a token, in the place of the input that it answers."""
        cdef Token* token = derive(self.core, inputs)
        cdef Token* coded
        token.kind = emission.kind
        token.port = emission.port
        token.origin = self.index
        token.header.ret_code = 0
        token.payload = self.payload_of(emission)
        if emission.has_header:
            token.header = emission.header
            if token.header.transaction_id == 0:
                token.header.transaction_id = inputs.header.transaction_id
            coded = coded_input(inputs) if token.header.ret_code else NULL
            if coded != NULL:
                token.origin = coded.origin
        elif emission.kind == ERROR:
            token.header.ret_code = NODE_RAISED if self.crew.alive else NO_INSTANCE_LEFT
        return token
