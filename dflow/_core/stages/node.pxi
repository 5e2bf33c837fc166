# What the stages that run user code share: instances, and jobs taken from the streams in turn.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from dflow._core.data cimport Msg
from dflow._core.engine cimport (
    ERROR, INPUT, MOVING, NO_INSTANCE_LEFT, NO_LOSS, NODE_LOST, STILL, VALUE, Crew,
    Emission, Entries, Instance, Job, Lane, Outlook, Payload, Reason, Runner, Stage, Stream, Token,
    charge, coded_input, derive, is_doomed, is_narrowed, is_retry, lane_of, new_payload,
    next_serial, occupy, place_of_lane, set_unready, strip, take_job, takes_work, touch, touch_all,
    vacate, wait_for_reader,
)
from dflow._core.system cimport expect, list_append, list_remove, zeroed

from dflow.errors import FLOW_FUNC_FAILED


cdef enum:
    ROUTES = 1024

cdef int NODE_RAISED = FLOW_FUNC_FAILED

# Which instance gets a message.
cdef enum Routing:
    ANY_FREE
    BY_ID
    STICKY  # any free one, and then the same for that id


cdef struct Route:
    uint64_t transaction_id
    int base


cdef struct Lines:
    Line* first
    Line* last
    int64_t count


cdef class NodeStage(LineStage):
    """One function of a node, with a runner for each instance in `crew`.

    In each stream, `ahead` results may wait for their turn before no more jobs begin. With
    `is_serial`, a stream has one job at a time.
    """

    cdef tuple runners
    cdef void** runner_of
    cdef Routing routing
    cdef Route* routes
    cdef int64_t ahead
    cdef int64_t assured  # a stream may always have so many messages started, even without room
    cdef Lines turns  # the lines that have work; the one that has waited longest comes first
    cdef Line* next_line  # while ready: whose job it would be
    cdef int64_t sharing  # how many of its lanes share instances
    cdef bint is_serial
    cdef bint keeps_state  # one object sees all the messages, and each stream's in order
    cdef void* teardown  # or NULL: the stage that keeps each stream's object
    cdef Entries* by_home  # or NULL; see homes.pxi
    cdef tuple alarms
    cdef void** alarm_of  # or NULL

    def __init__(
        self, name, int outputs, Crew crew not None, tuple runners not None, *, depth, on_full,
        ahead, routing, bint is_serial=False,
    ):
        cdef Runner runner
        cdef int i
        super().__init__(name, outputs, depth, on_full)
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
        self.routing = {"any": ANY_FREE, "by_id": BY_ID, "sticky": STICKY}[routing]
        if self.routing == STICKY:
            self.routes = <Route*>zeroed(ROUTES * sizeof(Route))
        self.ahead, self.is_serial, self.narrow_depth = ahead, is_serial, crew.size
        self.assured = 1 if crew.size == 1 else 2 * crew.size

    def __dealloc__(self):
        free(self.runner_of)
        free(self.routes)
        free(self.by_home)
        free(self.alarm_of)

    def abort_with(self, list aborts not None):
        """Give, once, each instance's function that ends a call which serves nobody."""
        self.alarms = make_alarms(self, aborts)
        self.alarm_of = <void**>zeroed(self.crew.size * sizeof(void*))
        for i, alarm in enumerate(self.alarms):
            self.alarm_of[i] = <void*>alarm

    def supervise(self, *, bint retries, max_age, bint keeps_state):
        """Say, once, whether its runners ask for retries, and how old a message may be."""
        self.retries, self.keeps_state = retries, keeps_state
        self.max_age = 0 if max_age is None else max(1, round(min(max_age, 1e9) * 1e9))
        self.eager |= max_age is not None

    def send_natively(self, int port):
        super().send_natively(port)
        for runner in self.runners:
            (<Runner>runner).native_ports = self.native_ports

    # Whose turn it is

    cdef inline bint may_take_input(self, Line* line) noexcept nogil:
        if line.waiting == NULL or (self.is_serial and line.jobs):
            return False
        if line.delayed and self.waits_for_retry(line):
            return False
        if is_narrowed(self.core, line.lane.stream) and self.is_far_ahead(line):
            wait_for_reader(&line.lane)
            return False
        if started(line) < self.assured:
            return True
        if line.blocked:
            return False
        return line.unsent < self.ahead or line.awaits_value or not line.is_barred

    cdef bint waits_for_retry(self, Line* line) noexcept nogil:
        """A later generator could pause behind a delayed value, in the instance that it needs."""
        if self.is_serial or (self.keeps_state and not line.lane.stream.is_shared):
            return True
        if line.delayed >= self.ahead and not line.waiting.attempts:
            return True
        return self.pauses and follows_a_delayed(self, line)

    cdef void recall(self, Lane* lane, Token* token) noexcept nogil:
        requeue(self, <Line*>lane, token)

    cdef bint is_far_ahead(self, Line* line) noexcept nogil:
        """Whether, past the budget, enough results wait for one that is being made."""
        cdef int64_t waiting = line.lane.stream.unread if self.feeds_only_outputs else 0
        if line.jobs == 0 or line.awaits_value:
            return False
        return waiting + line.unsent >= 2 * self.narrow_depth

    cdef void update(self, Line* line) noexcept nogil:
        self.set_turn(line, self.may_take_input(line))
        if self.ready or self.turns.count:
            self.review()

    cdef inline void set_turn(self, Line* line, bint has_work) noexcept nogil:
        if has_work and not line.turn:
            line.turn = next_serial(self.core)
            list_append(&self.turns, line)
            if self.by_home != NULL:
                list_at_home(self.by_home, line)
        elif line.turn and not has_work:
            line.turn = 0
            list_remove(&self.turns, line)
            if self.by_home != NULL:
                unlist_at_home(self.by_home, line)

    cdef inline void end_turn(self, Line* line) noexcept nogil:
        """Send the line to the back, as a job of its own begins, and again as that ends."""
        if line.turn:
            self.set_turn(line, False)
            self.set_turn(line, True)

    cdef void review(self) noexcept nogil:
        """Call set_ready or set_unready."""

    cdef inline int find_turn(self) noexcept nogil:
        """Set `next_line` to the first whose work an instance can take, and give that, or -1."""
        cdef Line* line = self.turns.first
        cdef int instance
        if self.by_home != NULL:
            return first_at_home(self.by_home, self.crew, &self.next_line)
        while line != NULL:
            instance = self.instance_for(line)
            if instance >= 0:
                self.next_line = line
                return instance
            if line.next == NULL:
                break
            if line == self.turns.first and self.least_used(self.sharing > 0) < 0:
                break
            line = line.next
        return -1

    cdef void open_lane(self, Lane* lane) noexcept nogil:
        cdef Line* line = <Line*>lane
        self.sharing += lane.shares
        if self.teardown != NULL:
            line.object = <ObjectLine*>lane_of(<Stage>self.teardown, lane.stream)
            line.home = line.object.line.home

    cdef void purge_token(self, Line* line, Token* token) noexcept nogil:
        if token.phase == IN_A_JOB:
            self.sound_alarm(token.instance)
        elif token.phase == DELAYED and is_doomed(token):
            end_delay(self, line, token)
        LineStage.purge_token(self, line, token)

    cdef inline void sound_alarm(self, int instance) noexcept nogil:
        if self.alarm_of != NULL:
            sound_if_forsaken(self, self.crew.instances[instance].job, self.alarm_of[instance])

    cdef void close_lane(self, Lane* lane) noexcept nogil:
        self.sharing -= lane.shares
        expect((<Line*>lane).turn == 0, b"a stream has gone, and still has a turn")

    cdef double time_for(self, Lane* lane, double messages, bint waits) noexcept nogil:
        return time_in_line(self, <Line*>lane, messages, self.turns.count if waits else -1, 1)

    cdef Outlook outlook(self, Lane* lane) noexcept nogil:
        cdef Line* line = <Line*>lane
        return MOVING if line.jobs or line.turn or line.delayed else STILL

    # Instances

    cdef inline bint is_free(self, int instance, bint shares) noexcept nogil:
        """With `shares`, even if a paused generator keeps it."""
        cdef Instance* state = &self.crew.instances[instance]
        if state.job != NULL or not takes_work(self.crew, state):
            return False
        return self.holders == NULL or self.holders[instance] == NULL or shares

    cdef inline int least_used(self, bint shares) noexcept nogil:
        """The free instance that has rested longest, or -1. One that is kept comes last."""
        cdef Instance* instance = self.crew.resting.first
        cdef int chosen = -1, index
        while instance != NULL:
            index = instance - self.crew.instances
            if self.is_free(index, False):
                return index
            if shares and chosen < 0 and self.is_free(index, True):
                chosen = index
            instance = instance.next
        return chosen

    cdef int instance_for(self, Line* line) noexcept nogil:
        """The instance that can take the line's next job now, or -1."""
        if self.crew.size == 1:
            return 0 if self.is_free(0, line.lane.shares) else -1
        cdef int size = self.crew.size, chosen = -1
        cdef uint64_t identifier = line.waiting.header.transaction_id
        cdef uint64_t label = line.waiting.header.route_label
        if self.routing == STICKY:
            if self.routes[identifier % ROUTES].transaction_id == identifier:
                chosen = (self.routes[identifier % ROUTES].base + label) % size
        elif self.routing == BY_ID or label:
            chosen = (identifier % size + label) % size
        if chosen < 0 or self.crew.alive == 0:
            return self.least_used(line.lane.shares)
        while not takes_work(self.crew, &self.crew.instances[chosen]):
            chosen = (chosen + 1) % size
        return chosen if self.is_free(chosen, line.lane.shares) else -1

    # Jobs

    cdef bint sift(self) noexcept nogil:
        return sift_line(self, self.next_line, 1, self.turns.count > 1)

    cdef inline void take(self, Line* line, Token* token) noexcept nogil:
        """Take a waiting value for a job."""
        self.unqueue(line, token)
        token.phase = IN_A_JOB
        token.next_row = NULL
        token.instance = self.next_instance
        line.jobs += 1
        self.messages += not is_retry(self, token)

    cdef inline Job* new_job(self, Line* line, Token* inputs, Reason reason) noexcept nogil:
        """For the instance that was announced. The caller then updates the line."""
        cdef Job* job = take_job(self.core)
        cdef Route* route
        cdef int size = self.crew.size
        job.stage, job.lane, job.kept = <void*>self, &line.lane, &line.lane.kept
        job.instance = self.next_instance
        job.runner = self.runner_of[job.instance]
        job.identity = <PyObject*>(<Runner>job.runner).identity
        job.inputs = inputs
        job.header = &inputs.header
        job.rows = 1
        job.reason = reason
        job.expands = self.renumbers
        job.is_fed = inputs.caller.takes_codes
        self.calls += reason == INPUT
        if self.routes != NULL:
            route = &self.routes[inputs.header.transaction_id % ROUTES]
            route.transaction_id = inputs.header.transaction_id
            route.base = (job.instance + size - inputs.header.route_label % size) % size
        if line.object != NULL:
            self.visit(line.object, job)
        self.claim(job)
        return job

    cdef void visit(self, ObjectLine* place, Job* job) noexcept nogil:
        """Give the job its stream's object, or the place in which to put one."""
        job.kept = &place.line.lane.kept
        if place.holder == NULL:
            place.holder = job.lane.stream.own
            place.holder.refs += 1
        if self.by_home != NULL and not place.line.home:
            self.move_home(job.lane.stream, job.instance + 1)

    cdef void move_home(self, Stream* stream, int home) noexcept nogil:
        """Set it in the stream's line at each of the node's stages."""
        cdef Line* line
        cdef void* stage
        cdef Instance* instances = self.crew.instances
        cdef bint had_turn
        cdef int old = 0, i
        for i in range(self.crew.stage_count):
            stage = self.crew.stages[i]
            line = <Line*>place_of_lane(<Stage>stage, stream)[0]
            if line != NULL:
                old, had_turn = line.home, line.turn != 0
                (<NodeStage>stage).set_turn(line, False)
                line.home = home
                (<NodeStage>stage).set_turn(line, had_turn)
                touch(&line.lane)
        if old:
            instances[old - 1].streams -= 1
        if home:
            instances[home - 1].streams += 1

    cdef inline void claim(self, Job* job) noexcept nogil:
        """Give the job its instance, to the exclusion of the node's other functions."""
        occupy(self.crew, job)
        job.inputs.instance = job.instance
        job.more = job.is_given_up = False
        self.running += 1
        set_unready(self)  # so that its next offer goes to the back of the list
        if self.turns.count > 1:
            self.end_turn(<Line*>job.lane)
        if self.crew.stage_count > 1:
            self.review_siblings()

    cdef inline void release(self, Job* job) noexcept nogil:
        """Take the instance back from a job that has ended or paused, and count what it did."""
        vacate(self.crew, job)
        self.running -= 1
        self.failed += job.failed
        self.copied += job.copied
        job.failed = job.copied = 0
        if self.turns.count > 1:
            self.end_turn(<Line*>job.lane)
        if job.lost != NO_LOSS:
            self.lose_instance(job)
        if self.crew.stage_count > 1:
            self.review_siblings()

    cdef void review_siblings(self) noexcept nogil:
        cdef int i
        for i in range(self.crew.stage_count):
            if self.crew.stages[i] != <void*>self:
                (<NodeStage>self.crew.stages[i]).review()

    cdef void lose_instance(self, Job* job) noexcept nogil:
        cdef int i
        for i in range(self.crew.size):
            if (i == job.instance or job.lost == NODE_LOST) and not self.crew.instances[i].lost:
                self.crew.instances[i].lost = True
                self.crew.alive -= 1
                self.crew.present -= not self.crew.instances[i].away
        job.lost = NO_LOSS
        self.core.status.degraded = True
        for i in range(self.crew.stage_count):
            touch_all(<Stage>self.crew.stages[i])
            if self.crew.alive == 0 and (<Stage>self.crew.stages[i]).reach_count:
                self.core.status.broken = True

    # Results

    cdef inline Payload* payload_of(self, Emission* emission, Stream* stream) noexcept nogil:
        if emission.object == NULL and emission.native == NULL:
            return NULL
        cdef Payload* payload = new_payload(self.core, emission.object)
        payload.native = emission.native
        payload.shared = emission.shared
        payload.wrapped = emission.wrapped
        if emission.native != NULL:
            emission.bytes = (<Msg*>emission.native).tensor.nbytes
        charge(self.core, payload, stream, emission.bytes)
        return payload

    cdef Token* realise(self, Emission* emission, Token* inputs) noexcept nogil:
        """Turn an emission into a token, in the place of the input that it answers."""
        cdef Token* token = derive(self.core, inputs)
        cdef Token* coded
        token.kind = emission.kind
        token.port = emission.port
        token.origin = self.index
        token.header.ret_code = 0
        token.payload = self.payload_of(emission, inputs.caller.stream)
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

    cdef inline void answer(
        self, Line* line, Token* token, Emission* emitted, int count
    ) noexcept nogil:
        """Hand in one result for each port, in the place of the input."""
        cdef int i
        if is_put_off(self, token):
            delay(self, line, token)
            return
        if count == 1 and emitted.kind == VALUE and not emitted.has_header:
            strip(self.core, token)  # the usual case, in which the token itself travels on
            token.payload = self.payload_of(emitted, line.lane.stream)
            token.port = 0
            token.origin = self.index
            self.hand_in(line, token, REPLACED)
            return
        for i in range(count):
            list_append(&token.results, self.realise(&emitted[i], token))
        strip(self.core, token)
        self.hand_in(line, token, ANSWERED)
