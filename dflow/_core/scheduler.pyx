"""Owns a running graph's state, and takes it from start to close."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memmove

from dflow._core.dispatch cimport (
    Wait, begin_wait, deadline_after, end_wait, keep_waiting, leave, lock, run_all, sweep, unlock,
)
from dflow._core.ledger cimport abandon_stream, cancel_stream, free_spares, open_stream
from dflow._core.runner cimport Runner, job_slot
from dflow._core.stage cimport SHORT_SCORE, Stage, fire_timers, purge_stages, settle
from dflow._core.state cimport (
    FETCH, MAX_CAUGHT, NEVER, ON_IDLE, Job, Sleeper, Stream, is_idle, wake, zeroed,
)

from dflow.errors import GraphError

__all__ = ["Scheduler"]


cdef extern from *:
    """
    #include <pthread.h>
    static unsigned long df_forks;
    static pthread_once_t df_forks_once = PTHREAD_ONCE_INIT;
    static void df_count_fork(void) { df_forks++; }
    static void df_watch_forks(void) { pthread_atfork(NULL, NULL, df_count_fork); }
    #define df_start_counting_forks() pthread_once(&df_forks_once, df_watch_forks)
    """
    unsigned long forks_so_far "df_forks"
    void start_counting_forks "df_start_counting_forks"()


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
        start_counting_forks()
        self.forks = forks_so_far
        self.stages = stages
        self.spawn = spawn
        core.spawn = <PyObject*>spawn
        core.stages = <void**>zeroed(len(stages) * sizeof(void*))
        core.unread = <int64_t*>zeroed(outputs * sizeof(int64_t))
        core.outputs = outputs
        core.counter_count = counters
        core.cap = cap
        core.threads = core.starting = cap > 0  # the caller starts the first
        core.by_value = by_value
        core.next_timer = core.keeper_until = NEVER
        core.manual_clock = -1
        for stage in stages:
            stage.core = core
            stage.index = core.stage_count
            core.stages[stage.index] = <void*>stage
            core.stage_count += 1
        core.feed = open_stream(core, FETCH)
        core.feed.limit = capacity

    def __dealloc__(self):
        cdef Core* core = &self.core
        cdef int i
        if core.feed == NULL or self.is_forked():
            return
        lock(core)
        cancel_streams(core)
        for i in range(core.stage_count):
            (<Stage>core.stages[i]).clear()
        abandon_stream(core, core.feed)
        sweep(core)
        free_spares(core)
        free(core.stages)
        free(core.unread)
        free(core.caught)
        free(core.outer)

    cdef bint is_forked(self) noexcept:
        return self.forks != forks_so_far

    cdef int check_caller(self) except -1:
        """Refuse a call that could only hang."""
        cdef Job* job = job_slot()[0]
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
        free(self.core.outer)
        self.core.outer, self.core.outer_count = cores, len(outer)

    def drain(self, timeout):
        """Admit nothing new, and wait until nothing more can happen. False if time ran out.

        A `cancel` ends the wait.
        """
        cdef Core* core = &self.core
        cdef Wait wait
        cdef bint in_time = True
        begin_wait(core, &wait, NULL, ON_IDLE, deadline_after(timeout))
        lock(core)
        core.refusing = True
        while in_time and core.in_flight and not core.feed.cancelled:
            if is_idle(core) and not hurry(core):
                break
            in_time = keep_waiting(core, &wait)
        leave(core, True)
        end_wait(&wait)
        return in_time

    def cancel(self):
        """Admit nothing new, and cancel all that is in flight. Waits for nothing."""
        lock(&self.core)
        self.core.refusing = True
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
        cdef Sleeper** sleeper
        cdef Stage stage
        cdef int i
        lock(core)
        core.stopping = True
        for stage in self.stages:
            for i in range(0 if stage.crew is None else stage.crew.size):
                sleeper = &stage.crew.instances[i].sleeper
                if sleeper[0] != NULL:
                    wake(sleeper, sleeper[0])
        core.keeper = NULL
        while core.idle_workers != NULL:
            core.summoned += 1
            wake(&core.idle_workers, core.idle_workers)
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
        self.core.manual_clock = <int64_t>(seconds * 1e9 + 0.5)
        fire_timers(&self.core)
        run_all(&self.core, &wait)
        leave(&self.core, True)
        end_wait(&wait)

    def snapshot(self):
        """The counters at one instant: the graph's, each stage's, and each output's unread."""
        cdef Core* core = &self.core
        cdef Stage stage
        cdef Py_ssize_t size = GRAPH_FIELDS + core.outputs, i
        for stage in self.stages:
            size += STAGE_FIELDS + stage.inputs
        cdef int64_t* numbers = <int64_t*>zeroed(size * sizeof(int64_t))
        lock(core)
        copy_counters(core, numbers)
        unlock(core)
        try:
            flat = [numbers[i] for i in range(size)]
        finally:
            free(numbers)
        stages = []
        i = GRAPH_FIELDS + core.outputs
        for stage in self.stages:
            size = i + STAGE_FIELDS
            stages.append((*flat[i:size], flat[size:size + stage.inputs]))
            i = size + stage.inputs
        return flat[:GRAPH_FIELDS], stages, flat[GRAPH_FIELDS:GRAPH_FIELDS + core.outputs]


cdef enum:
    GRAPH_FIELDS = 7
    STAGE_FIELDS = 17


cdef void copy_counters(Core* core, int64_t* out) noexcept nogil:
    cdef int i
    out[0], out[1], out[2], out[3] = core.fed, core.delivered, core.skipped, core.dropped
    out[4], out[5], out[6] = core.failed, core.cancelled, core.in_flight
    out += GRAPH_FIELDS
    for i in range(core.outputs):
        out[i] = core.unread[i]
    out += core.outputs
    for i in range(core.stage_count):
        out = copy_stage(<Stage>core.stages[i], out)


cdef int64_t* copy_stage(Stage stage, int64_t* out) noexcept nogil:
    cdef int port
    out[0], out[1], out[2], out[3] = stage.calls, stage.busy_ns, stage.queued, stage.max_queued
    out[4], out[5], out[6], out[7] = stage.dropped, stage.failed, stage.copied, stage.running_jobs()
    out[8], out[9] = stage.blocked_port(), stage.held
    out[10], out[11] = stage.is_holding(), stage.score >= SHORT_SCORE
    out[12], out[13], out[14] = stage.examined_ns, stage.cpu_ns, stage.gil_samples
    out[15], out[16] = stage.gil_holding, stage.gil_excluded
    for port in range(stage.inputs):
        out[STAGE_FIELDS + port] = stage.waiting(port)
    return out + STAGE_FIELDS + stage.inputs


cdef bint is_within(Core* inner, Core* core) noexcept nogil:
    cdef int i
    for i in range(inner.outer_count):
        if inner.outer[i] == <void*>core:
            return True
    return inner == core


cdef bint hurry(Core* core) noexcept nogil:
    """Start the first batch that is waiting for company."""
    cdef int i
    for i in range(core.stage_count):
        if (<Stage>core.stages[i]).flush(False):
            settle(core)
            return True
    return False


cdef void cancel_streams(Core* core) noexcept nogil:
    cdef Stream* stream = core.streams
    while stream != NULL:
        cancel_stream(core, stream)
        stream = stream.next
    purge_stages(core)


cdef bint remember_caught(Core* core, uint64_t transaction_id) noexcept nogil:
    """Keep the highest ids, in ascending order."""
    cdef int place = core.caught_count
    if core.caught == NULL:
        core.caught = <uint64_t*>zeroed((MAX_CAUGHT + 1) * sizeof(uint64_t))
    while place and core.caught[place - 1] >= transaction_id:
        if core.caught[place - 1] == transaction_id:
            return False
        place -= 1
    memmove(&core.caught[place + 1], &core.caught[place], (core.caught_count - place) * 8)
    core.caught[place] = transaction_id
    if core.caught_count < MAX_CAUGHT:
        core.caught_count += 1
    else:
        memmove(core.caught, &core.caught[1], MAX_CAUGHT * 8)
    return True
