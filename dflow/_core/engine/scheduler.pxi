# Owns a running graph's state, and takes it from start to close.

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from dflow._core.system cimport NEVER, deadline_after, fork_depth, zeroed

from dflow.errors import GraphError


@cython.final
@cython.no_gc_clear
cdef class Scheduler:
    """The state that `stages` share. They come connected, in topological order.

    `spawn` starts a thread that calls `serve_pool`; `cap` is how many such may work at once, and
    with 0 the callers run everything. `capacity` is how many results may wait for `fetch`.
    """

    def __init__(
        self, tuple stages not None, *, int outputs, int counters, int cap, int64_t capacity,
        bint by_value, spawn,
    ):
        cdef Core* core = &self.core
        cdef Stage stage
        cdef int i
        self.fork_depth = fork_depth
        self.stages = stages
        self.spawn = spawn
        core.pool.spawn = <PyObject*>spawn
        core.graph.stages = <void**>zeroed(len(stages) * sizeof(void*))
        core.feed.unread = <int64_t*>zeroed(outputs * sizeof(int64_t))
        core.graph.outputs = outputs
        core.graph.counter_count = counters
        core.pool.cap = cap
        core.pool.threads = core.pool.starting = cap > 0  # the caller starts the first
        core.graph.by_value = by_value
        core.timers.earliest = core.pool.keeper_until = NEVER
        core.timers.manual_clock = -1
        for stage in stages:
            stage.core = core
            stage.index = core.graph.stage_count
            core.graph.stages[stage.index] = <void*>stage
            core.graph.stage_count += 1
        open_ledger(core)
        lock(core)
        core.feed.stream = open_stream(core, FETCH)
        core.feed.stream.limit = capacity
        for i in range(core.graph.stage_count):
            (<Stage>core.graph.stages[i]).attach()
        unlock(core)

    def __dealloc__(self):
        cdef Core* core = &self.core
        cdef int i
        if core.feed.stream == NULL or self.is_forked():
            return
        lock(core)
        cancel_streams(core)
        for i in range(core.graph.stage_count):
            (<Stage>core.graph.stages[i]).clear()
        abandon_stream(core, core.feed.stream)
        sweep(core)
        close_ledger(core)
        free(core.graph.stages)
        free(core.feed.unread)
        free(core.feed.caught)
        free(core.graph.outer)

    cdef bint is_forked(self) noexcept:
        return self.fork_depth != fork_depth

    cdef int check_caller(self) except -1:
        """Refuse a call that could only hang."""
        cdef Job* job = this_thread().job
        if self.is_forked():
            raise GraphError(
                "this graph was started before a fork, and its threads stayed in the parent; "
                "build a new graph in the child process"
            )
        while job != NULL:
            if job.core != NULL and is_within(job.core, &self.core):
                name = (<Stage>job.stage).name if job.runner == NULL else (<Runner>job.runner).name
                raise GraphError(
                    f"node {name!r} calls the graph that it is part of, "
                    "and would wait for itself; return the value, or call another graph"
                )
            job = job.outer
        return 0

    def check(self):
        """Raise GraphError after a fork, or inside one of the graph's own nodes."""
        self.check_caller()

    def nest_in(self, list outer not None):
        """Name the schedulers of the graphs around this one, which its nodes must not call."""
        cdef Scheduler scheduler
        cdef void** cores = <void**>zeroed(len(outer) * sizeof(void*))
        for i, scheduler in enumerate(outer):
            cores[i] = &scheduler.core
        free(self.core.graph.outer)
        self.core.graph.outer, self.core.graph.outer_count = cores, len(outer)

    def drain(self, timeout):
        """Admit nothing new, and wait until nothing more can happen. False if time ran out.

        A `cancel` ends the wait.
        """
        cdef Core* core = &self.core
        cdef Wait wait
        cdef bint in_time = True
        begin_wait(core, &wait, NULL, ON_IDLE, deadline_after(timeout))
        lock(core)
        core.status.refusing = True
        while in_time and core.totals.in_flight and not core.feed.stream.cancelled:
            if is_idle(core) and not hurry(core):
                break
            in_time = keep_waiting(core, &wait)
        leave(core, True)
        end_wait(&wait)
        return in_time

    def cancel(self):
        """Admit nothing new, and cancel all that is in flight. Waits for nothing."""
        lock(&self.core)
        self.core.status.refusing = True
        cancel_streams(&self.core)
        leave(&self.core, True)

    def wait_until_idle(self, timeout):
        """After `cancel`: wait for the jobs that are left. False if time ran out."""
        cdef Core* core = &self.core
        cdef Wait wait
        cdef bint in_time = True
        begin_wait(core, &wait, NULL, ON_IDLE, deadline_after(timeout))
        lock(core)
        while in_time and not is_idle(core):
            in_time = keep_waiting(core, &wait)
        leave(core, True)
        end_wait(&wait)
        return in_time

    def stop(self):
        """Make every thread leave when it is next free."""
        cdef Core* core = &self.core
        cdef Stage stage
        cdef int i
        lock(core)
        core.status.stopping = True
        for stage in self.stages:
            for i in range(0 if stage.crew is None else stage.crew.size):
                wake_first(&stage.crew.instances[i].idle)
        core.pool.keeper = NULL
        while core.pool.idle.count:
            core.pool.summoned += 1
            wake_first(&core.pool.idle)
        unlock(core)

    def catch(self, uint64_t transaction_id):
        """Drop the fed messages of this id, now and later. False if it had been reported."""
        cdef Core* core = &self.core
        lock(core)
        cdef bint first = remember_caught(core, transaction_id)
        if first:
            purge_stages(core)
        leave(core, True)
        return first

    def notify(self, Stage stage not None):
        """Have each instance of a UDF's stage called once with no input."""
        lock(&self.core)
        stage.notify()
        leave(&self.core, True)

    def set_clock(self, double seconds):
        """Stop the clock that the stages' timers read, at this time. For tests."""
        cdef Wait wait
        begin_wait(&self.core, &wait, NULL, ON_IDLE, NEVER)
        lock(&self.core)
        self.core.timers.manual_clock = <int64_t>(seconds * 1e9 + 0.5)
        fire_timers(&self.core)
        run_all(&self.core, &wait)
        leave(&self.core, True)
        end_wait(&wait)

    def snapshot(self):
        """The counters at one instant: the graph's, each stage's, and each output's unread."""
        return take_snapshot(&self.core, self.stages)


cdef bint is_within(Core* inner, Core* core) noexcept nogil:
    cdef int i
    for i in range(inner.graph.outer_count):
        if inner.graph.outer[i] == <void*>core:
            return True
    return inner == core


cdef bint hurry(Core* core) noexcept nogil:
    """Start the first batch that is waiting for company."""
    cdef int i
    for i in range(core.graph.stage_count):
        if (<Stage>core.graph.stages[i]).flush(False):
            settle(core)
            return True
    return False


cdef void cancel_streams(Core* core) noexcept nogil:
    cdef Stream* stream = core.ledger.streams.first
    while stream != NULL:
        cancel_stream(core, stream)
        stream = stream.next
    purge_stages(core)
