# Runs one job: claims it under the lock, calls its runner without, and hands the results back.

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from dflow._core.data cimport has_deferred
from dflow._core.system cimport df_now_ns
from dflow._core.tracing cimport enter_hook, leave_hook

from dflow._core.engine import outcomes


cdef enum:
    BREATH_JOBS = 256  # Python jobs after which other threads and signals get a turn


cdef object breathe = outcomes.breathe


cdef inline void keep_interrupt(Wait* wait, object error) noexcept:
    if wait != NULL and wait.interrupt == NULL:
        Py_INCREF(error)
        wait.interrupt = <PyObject*>error


cdef inline void end_job(Core* core, Stage stage, Job* job, Role role) noexcept nogil:
    stage.finish(job)
    core.agenda.running -= 1
    core.pool.working -= role == POOL
    settle(core)
    if core.callers.count and is_idle(core):
        wake_callers(core, NULL, (ON_IDLE | ON_RESULT) if core.status.broken else ON_IDLE)


cdef void execute(Core* core, Stage stage, Role role, Wait* wait) noexcept:
    """Run the stage's ready Python job on this thread. `wait` is the caller's, if it is one."""
    cdef Thread* thread = this_thread()
    cdef bint is_long = stage.score < SHORT_SCORE
    cdef Job* job = stage.begin()
    cdef bint timed = job.is_timed
    cdef bint probed = timed and not job.relay and wants_probe(stage, is_long)
    cdef Probe probe
    cdef PyObject* hook = NULL
    cdef void* runner = job.runner
    cdef int64_t began = 0, ended = 0
    cdef bint spare = False
    job.is_long = is_long
    core.agenda.running += 1
    core.python_jobs += 1
    cdef bint breathes = core.python_jobs % BREATH_JOBS == 0
    settle(core)
    if role == POOL:
        core.pool.working += 1
        spare = needs_spare(core)
    if core.agenda.offered.count or role != CALLER:
        dispatch(core, is_long or role == PINNED)
    unlock(core)

    if spare:
        start_spare(core)
    job.outer = thread.job
    thread.job = job
    if probed:
        hook = enter_hook()
        begin_probe(&probe, stage, job)
    elif timed:
        began = df_now_ns()
    try:
        (<Runner>job.runner).run(job)
    except BaseException as error:
        interrupt = (<Runner>job.runner).fail(job, error, role == CALLER)
        if interrupt is not None:
            keep_interrupt(wait, interrupt)
            interrupt = None
    if probed:
        ended = began + end_probe(&probe, stage, job)
        leave_hook(hook)
    elif timed:
        ended = df_now_ns()
    if (<Runner>job.runner).native_ports:
        make_emissions_native(job, (<Runner>job.runner).native_ports)
    thread.job = job.outer

    lock(core)
    if timed:
        record_run(<void*>stage, runner, job, began, ended)
    else:
        stage.untimed += 1
    if wait != NULL and wait.interrupt != NULL:
        if wait.stream != NULL and wait.stream.reader != FETCH:
            cancel_stream(core, wait.stream)
            purge_stages(core)
    end_job(core, stage, job, role)
    # Finalisers, listeners and signal handlers may call the graph, so they run only while no
    # instance is claimed.
    if (core.graph.has_native and has_deferred()) or (
        trash_count(core) and (is_long or core.trash.listeners or trash_count(core) >= SWEEP_SIZE)
    ):
        if role != POOL or core.trash.listeners:  # else this thread is back in a moment
            dispatch(core, role == PINNED)
        sweep(core)
        lock(core)
    if breathes:
        take_breath(core, role, wait)


cdef void take_breath(Core* core, Role role, Wait* wait) noexcept:
    if role != POOL:
        dispatch(core, role == PINNED)
    unlock(core)
    try:
        breathe()
        PyErr_CheckSignals()  # Python code does not notice one that another thread received
    except BaseException as error:
        keep_interrupt(wait, error)
    lock(core)


cdef void execute_native(Core* core, Stage stage, Role role) noexcept nogil:
    """As `execute`, for a native stage. Trash that needs the GIL is left to the caller."""
    cdef Thread* thread = this_thread()
    cdef bint is_long = stage.score < SHORT_SCORE
    cdef Job* job = stage.begin()
    cdef bint timed = job.is_timed
    cdef bint probed = timed and not job.relay and wants_probe(stage, is_long)
    cdef Probe probe
    cdef void* runner = job.runner
    cdef int64_t began = 0, ended = 0
    job.is_long = is_long
    core.agenda.running += 1
    core.pool.working += role == POOL
    settle(core)
    if core.agenda.offered.count or role != CALLER:
        dispatch(core, is_long or role == PINNED)
    unlock(core)

    job.outer = thread.job
    thread.job = job
    if probed:
        begin_probe(&probe, stage, job)
    elif timed:
        began = df_now_ns()
    (<Runner>job.runner).run_native(job)
    if probed:
        ended = began + end_probe(&probe, stage, job)
    elif timed:
        ended = df_now_ns()
    thread.job = job.outer

    lock(core)
    if timed:
        record_run(<void*>stage, runner, job, began, ended)
    else:
        stage.untimed += 1
    end_job(core, stage, job, role)
    if core.trash.natives.count:
        if role != POOL:
            dispatch(core, role == PINNED)
        sweep_native(core)


cdef void publish(Job* job) noexcept nogil:
    """Send what a running job has emitted so far."""
    lock(job.core)
    (<Stage>job.stage).publish(job)
    settle(job.core)
    dispatch(job.core, True)
    unlock(job.core)
