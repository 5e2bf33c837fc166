"""The base of all stages, and what connects them."""

cimport cython
from libc.stdlib cimport free

from dflow._core.ledger cimport release_item
from dflow._core.state cimport NEVER, Item, output_bit, wake, zeroed

from itertools import count

__all__ = ["Crew", "Stage"]

cdef object trace_ids = count(1)


@cython.final
cdef class Crew:
    """The instances of one node, which the stages of its functions share.

    With `pinned`, each instance runs only on a thread of its own.
    """

    def __cinit__(self, int size, int functions, bint pinned):
        self.instances = <Instance*>zeroed(size * sizeof(Instance))
        self.stages = <void**>zeroed(functions * sizeof(void*))
        self.size = self.alive = size
        self.pinned = pinned

    def __dealloc__(self):
        free(self.instances)
        free(self.stages)


@cython.no_gc_clear  # a scheduler that is being freed still purges its stages, and reads `crew`
cdef class Stage:
    """One step of a running graph. By default it holds nothing and passes markers on."""

    def __init__(self, str name not None, int inputs, int outputs):
        self.name = name
        self.trace_id = next(trace_ids)
        self.inputs = inputs
        self.outputs = outputs
        self.outlets = <Outlet*>zeroed(outputs * sizeof(Outlet))
        self.producers = <void**>zeroed(inputs * sizeof(void*))
        self.wake_at = NEVER

    def __dealloc__(self):
        for port in range(self.outputs):
            free(self.outlets[port].edges)
        free(self.outlets)
        free(self.producers)

    def connect(self, int port, list edges not None, int counter, bint gathered):
        """Send output `port` along `edges`, each a (stage, input, aside)."""
        cdef Outlet* outlet = &self.outlets[range(self.outputs)[port]]
        cdef Stage consumer
        cdef int inlet
        outlet.edges = <Edge*>zeroed(len(edges) * sizeof(Edge))
        outlet.counter = counter
        outlet.gathered = gathered
        for consumer, inlet, aside in edges:
            consumer.producers[range(consumer.inputs)[inlet]] = <void*>self
            outlet.edges[outlet.count] = Edge(<void*>consumer, inlet, aside)
            outlet.count += 1

    def place(self, reaches, bint in_order):
        """Tell the stage which of the graph's outputs it feeds, and how to treat markers."""
        for output in reaches:
            self.reaches |= output_bit(output)
        self.in_order = in_order

    def lower_output(self, int port):
        """Have the port's values made native as they are sent, so that C needs no GIL to read."""
        self.lowers |= output_bit(port)

    cdef bint has_room(self, int port) noexcept nogil:
        """Whether `accept` may be called. A stage that said no calls made_room when it has."""
        return True

    cdef void accept(self, int port, Token* token) noexcept nogil:
        """Take over a value. The values on one edge come in order."""
        discard(self.core, token)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        """Take over a marker. It may have overtaken values, but no value overtakes it."""
        send_everywhere(self, token)

    cdef void advance(self) noexcept nogil:
        """Something has changed: send what can be sent, and say whether a job is ready."""

    cdef void purge(self) noexcept nogil:
        """Discard the tokens that are doomed."""

    cdef void clear(self) noexcept nogil:
        """Discard what a purge would leave. No thread will use the graph again."""

    cdef void expire(self, int64_t now) noexcept nogil:
        """The time given to set_timer has come."""

    cdef bint flush(self, bint ending) noexcept nogil:
        """No more input is coming for now, or with `ending` at all. True if that starts work."""
        return False

    cdef bint is_holding(self) noexcept nogil:
        """Whether it keeps data of a stream that has not ended."""
        return False

    cdef void notify(self) noexcept nogil:
        """Another function has reported an exception."""

    cdef Job* begin(self) noexcept nogil:
        """Hand out the job that set_ready announced."""
        return NULL

    cdef void publish(self, Job* job) noexcept nogil:
        """Take over what a job that is still running has emitted."""

    cdef void finish(self, Job* job) noexcept nogil:
        """Take back a job that has run."""

    cdef int64_t waiting(self, int port) noexcept nogil:
        """For explanations: the values that wait at an input."""
        return self.queued

    cdef int blocked_port(self) noexcept nogil:
        """For explanations: the output that has a value and no room for it, or -1."""
        return -1

    cdef int64_t running_jobs(self) noexcept nogil:
        """For explanations: how many threads are in this stage's user code."""
        return self.running


cdef void fan_out(Core* core, Outlet* outlet, Token* token) noexcept nogil:
    cdef Edge* edge
    cdef Token* copy
    cdef Item* item
    cdef int i
    if outlet.count > 1 and token.payload != NULL and not token.payload.shared:
        token.payload.shared = True
    for i in range(outlet.count):
        edge = &outlet.edges[i]
        copy = clone(core, token)
        if edge.aside and copy.item != NULL:
            item = copy.item
            copy.item = NULL
            copy.stream.refs += 1
            release_item(core, item)
        if copy.kind == VALUE:
            (<Stage>edge.stage).accept(edge.port, copy)
        else:
            (<Stage>edge.stage).mark(edge.port, copy)
    discard(core, token)


cdef void set_ready(Stage stage, int instance, Stream* owner) noexcept nogil:
    """Announce that `instance` could begin a job for `owner`."""
    cdef Core* core = stage.core
    cdef Instance* runner = &stage.crew.instances[instance]
    stage.next_instance = instance
    stage.owner = owner
    if runner.sleeper != NULL:
        wake(&runner.sleeper, runner.sleeper)
    if stage.crew.pinned:
        core.ready += not stage.ready
        stage.ready = True
        return
    core.urgent -= stage.urgent
    stage.urgent = stage.score < SHORT_SCORE or owner == NULL
    core.urgent += stage.urgent
    if stage.ready:
        return
    stage.ready = True
    stage.ready_tick = core.tick
    stage.ready_prev = core.ready_tail
    stage.ready_next = NULL
    if core.ready_tail == NULL:
        core.ready_head = <void*>stage
    else:
        (<Stage>core.ready_tail).ready_next = <void*>stage
    core.ready_tail = <void*>stage
    core.ready += 1


cdef void set_unready(Stage stage) noexcept nogil:
    cdef Core* core = stage.core
    if not stage.ready:
        return
    stage.ready = False
    core.ready -= 1
    if stage.crew.pinned:
        return
    core.urgent -= stage.urgent
    stage.urgent = False
    if stage.ready_prev == NULL:
        core.ready_head = stage.ready_next
    else:
        (<Stage>stage.ready_prev).ready_next = stage.ready_next
    if stage.ready_next == NULL:
        core.ready_tail = stage.ready_prev
    else:
        (<Stage>stage.ready_next).ready_prev = stage.ready_prev


cdef void set_timer(Stage stage, int64_t when) noexcept nogil:
    """Have `expire` called at `when` by the graph's clock, in place of any earlier request."""
    stage.wake_at = when
    if when < stage.core.next_timer:
        stage.core.next_timer = when


cdef void fire_timers(Core* core) noexcept nogil:
    """Core.next_timer may be earlier than any stage still needs; this puts it right."""
    cdef int64_t now = clock(core)
    cdef void* stage
    cdef int i
    if now < core.next_timer:
        return
    core.next_timer = NEVER
    for i in range(core.stage_count):
        stage = core.stages[i]
        if (<Stage>stage).wake_at <= now:
            (<Stage>stage).wake_at = NEVER
            (<Stage>stage).expire(now)
        core.next_timer = min(core.next_timer, (<Stage>stage).wake_at)
    settle(core)


cdef void wait_for_reader(Stage stage, Stream* stream) noexcept nogil:
    """Have the stage touched when an item of `stream` next ends or is read."""
    stream.holds_up = True
    if not stage.held:
        stage.held = True
        stage.next_held = stage.core.held
        stage.core.held = <void*>stage


cdef void release_held(Core* core) noexcept nogil:
    core.release_held = False
    while core.held != NULL:
        (<Stage>core.held).held = False
        touch(<Stage>core.held)
        core.held = (<Stage>core.held).next_held


cdef void purge_stages(Core* core) noexcept nogil:
    cdef int i
    for i in range(core.stage_count):
        (<Stage>core.stages[i]).purge()
    settle(core)
