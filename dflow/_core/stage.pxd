# The one interface between the scheduler and the stages. Every cdef method and function here is
# called with Core.lock held, never blocks, and runs no Python code.

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from dflow._core.ledger cimport clone, discard, is_doomed
from dflow._core.park cimport df_now_ns
from dflow._core.state cimport VALUE, Core, Job, Sleeper, Stream, Token
from dflow._core.trace cimport is_tracing


cdef enum:
    SHORT_SCORE = 4  # a stage whose score has reached this is short
    TOP_SCORE = 2 * SHORT_SCORE  # one slow run, such as a garbage collection, is forgiven
    TIMING_STRIDE = 31  # a stage with the top score is timed once in so many runs


cdef struct Edge:
    void* stage
    int port
    bint aside  # leads to work that only `latest` needs


cdef struct Outlet:
    Edge* edges
    int count
    int counter  # which of a stream's counters numbers its tokens, if the stage does
    bint gathered  # a gather lies downstream, so END markers matter


cdef struct Instance:
    Sleeper* sleeper  # its own thread, while that is idle
    uint64_t last_used
    bint busy
    bint lost


@cython.final
cdef class Crew:
    cdef Instance* instances
    cdef int size, alive
    cdef bint pinned
    cdef void** stages
    cdef int stage_count
    cdef uint64_t uses


cdef class Stage:
    cdef Core* core
    cdef readonly str name
    cdef int index
    cdef readonly uint32_t trace_id  # unique in the process
    cdef int inputs, outputs
    cdef Outlet* outlets
    cdef void** producers  # by input
    cdef uint64_t reaches  # the graph's outputs downstream, as bits
    cdef bint in_order  # markers must not overtake values here
    cdef uint64_t lowers  # the outputs that a native node reads, as bits
    cdef bint is_native  # its jobs run without the GIL
    cdef bint was_full  # a producer waits for room

    # The scheduler's view.
    cdef Crew crew
    cdef void* next_dirty
    cdef void* next_held
    cdef void* ready_prev
    cdef void* ready_next
    cdef bint dirty, held, ready, urgent
    cdef bint eager  # waiting for a passing caller would cost messages
    cdef bint patient  # a caller that can add input should do that first
    cdef int next_instance  # while ready: who would run the job
    cdef Stream* owner  # while ready: whose message it is
    cdef uint64_t ready_tick
    cdef int score  # rises with each short run, falls with each long one
    cdef int untimed  # runs since the last that was timed
    cdef int64_t wake_at

    cdef int64_t depth, running, queued, max_queued
    cdef int64_t calls, busy_ns, dropped, failed, copied
    cdef int64_t examined_ns, cpu_ns, gil_samples, gil_holding, gil_excluded  # atomic; see probes

    cdef bint has_room(self, int port) noexcept nogil
    cdef void accept(self, int port, Token* token) noexcept nogil
    cdef void mark(self, int port, Token* token) noexcept nogil
    cdef void advance(self) noexcept nogil
    cdef void purge(self) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef void expire(self, int64_t now) noexcept nogil
    cdef bint flush(self, bint ending) noexcept nogil
    cdef bint is_holding(self) noexcept nogil
    cdef void notify(self) noexcept nogil
    cdef Job* begin(self) noexcept nogil
    cdef void publish(self, Job* job) noexcept nogil
    cdef void finish(self, Job* job) noexcept nogil
    cdef int64_t waiting(self, int port) noexcept nogil
    cdef int blocked_port(self) noexcept nogil
    cdef int64_t running_jobs(self) noexcept nogil


cdef void fan_out(Core* core, Outlet* outlet, Token* token) noexcept nogil
cdef void set_ready(Stage stage, int instance, Stream* owner) noexcept nogil
cdef void set_unready(Stage stage) noexcept nogil
cdef void set_timer(Stage stage, int64_t when) noexcept nogil
cdef void wait_for_reader(Stage stage, Stream* stream) noexcept nogil
cdef void release_held(Core* core) noexcept nogil
cdef void fire_timers(Core* core) noexcept nogil
cdef void purge_stages(Core* core) noexcept nogil


cdef inline int64_t clock(Core* core) noexcept nogil:
    """The time that stages' timers read."""
    return core.manual_clock if core.manual_clock >= 0 else df_now_ns()


cdef inline bint is_due_for_timing(Stage stage) noexcept nogil:
    return stage.score < TOP_SCORE or stage.untimed >= TIMING_STRIDE - 1 or is_tracing()


cdef inline void touch(Stage stage) noexcept nogil:
    """Have the stage advanced before the lock is released."""
    if not stage.dirty:
        stage.dirty = True
        stage.next_dirty = stage.core.dirty
        stage.core.dirty = <void*>stage


cdef inline void made_room(Stage stage) noexcept nogil:
    cdef int port
    if stage.was_full:
        stage.was_full = False
        for port in range(stage.inputs):
            touch(<Stage>stage.producers[port])


cdef inline void settle(Core* core) noexcept nogil:
    """Move every token that can move without running user code."""
    cdef void* stage
    while True:
        if core.release_held:
            release_held(core)
        stage = core.dirty
        if stage == NULL:
            return
        core.dirty = (<Stage>stage).next_dirty
        (<Stage>stage).dirty = False
        (<Stage>stage).advance()


cdef inline bint can_send(Outlet* outlet) noexcept nogil:
    """Whether every consumer has room for a value. If not, the producer is touched when it has."""
    cdef int i
    for i in range(outlet.count):
        if not (<Stage>outlet.edges[i].stage).has_room(outlet.edges[i].port):
            (<Stage>outlet.edges[i].stage).was_full = True
            return False
    return True


cdef inline void send(Core* core, Outlet* outlet, Token* token) noexcept nogil:
    """Give the token to the outlet's consumers. A value needs can_send first; a marker does not."""
    cdef Edge* edge = outlet.edges
    if is_doomed(core, token):
        discard(core, token)
    elif outlet.count != 1 or edge.aside:
        fan_out(core, outlet, token)
    elif token.kind == VALUE:
        (<Stage>edge.stage).accept(edge.port, token)
    else:
        (<Stage>edge.stage).mark(edge.port, token)


cdef inline void send_everywhere(Stage stage, Token* marker) noexcept nogil:
    cdef int port
    for port in range(stage.outputs):
        send(stage.core, &stage.outlets[port], clone(stage.core, marker))
    discard(stage.core, marker)


cdef inline void number(Outlet* outlet, Token* token) noexcept nogil:
    """Give the token the next position of its stream on this outlet."""
    token.stream.counters[outlet.counter] += 1
    token.key = token.stream.counters[outlet.counter]
