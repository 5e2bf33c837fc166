"""Runs jobs, wakes workers, and makes callers wait or help."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF

from dflow._core.buffer cimport drop_deferred, has_deferred
from dflow._core.ledger cimport cancel_stream, free_payload
from dflow._core.native.msg cimport Msg, release_msg
from dflow._core.park cimport df_futex_wait, df_now_ns
from dflow._core.probes cimport (
    Probe, asking_for_gil, begin_probe, end_probe, enter_hook, got_gil, leave_hook, wants_probe,
)
from dflow._core.runner cimport Runner, job_slot, lower_emissions
from dflow._core.stage cimport SHORT_SCORE, TOP_SCORE, clock, fire_timers, purge_stages
from dflow._core.state cimport (
    FETCH, NEVER, ON_IDLE, ON_RESULT, Payload, Sleeper, delist, enlist, is_idle, wake,
    wake_callers,
)

from dflow._core import outcomes
from dflow.errors import OptionError

__all__ = []


cdef extern from *:
    """
    static _Thread_local void *df_pool_of_thread;
    """
    void* pool_of_thread "df_pool_of_thread"

cdef enum:
    SHORT_NS = 100000
    SWEEP_SIZE = 32
    BREATH_STEPS = 256
    NATIVE_STEPS = 64  # the most jobs that a caller runs before it takes the GIL back
    SLICE_NS = 50000000  # a sleeping caller looks for signals this often

cdef object breathe = outcomes.breathe


cdef Core** pool_slot() noexcept nogil:
    """The graph whose pool this thread belongs to."""
    return <Core**>&pool_of_thread


cdef void rouse(Core* core, bint summoned) noexcept nogil:
    """Wake an idle worker, to run something or only to look at its timers."""
    cdef Sleeper* worker = core.idle_workers
    if not summoned and core.keeper != NULL:
        worker = core.keeper
    if worker == NULL:
        return  # each looks around when it is next free
    if worker == core.keeper:
        core.keeper = NULL
        core.keeper_until = NEVER
    worker.summoned = summoned
    core.summoned += 1
    wake(&core.idle_workers, worker)


cdef bint wake_owner(Core* core) noexcept nogil:
    """Wake a caller that would run the first ready job itself."""
    cdef Sleeper* caller = core.callers
    while caller != NULL:
        if core.cap == 0 or (caller.helps and caller.stream == (<Stage>core.ready_head).owner):
            wake(&core.callers, caller)
            return True
        caller = caller.next
    return False


cdef void dispatch(Core* core, bint eager) noexcept nogil:
    """See to it that every ready job gets run, and every timer fired. Keeps the lock."""
    cdef int wanted = core.urgent
    if core.cap == 0:
        if core.ready_head != NULL:
            wake_owner(core)
        return
    if core.ready_head != NULL:
        if wanted == 0:
            wanted = eager or (<Stage>core.ready_head).eager
        if wanted == 0:
            # The first job after a quiet spell must wake a worker anyway. Later ones need not.
            wanted = not wake_owner(core) if core.callers != NULL else not core.watching
            if not core.watching:  # a keeper sleeps until some timer, which may be far off
                core.keeper, core.keeper_until = NULL, NEVER
            core.watching = core.watch_renewed = True
        if core.summoned < wanted and core.working + core.summoned < core.cap:
            rouse(core, True)
    # A worker that is on its way does this itself before it runs or sleeps.
    if core.summoned == 0:
        if core.keeper == NULL and core.watching:
            rouse(core, False)
        elif core.next_timer < core.keeper_until and core.manual_clock < 0:
            rouse(core, False)


cdef void sweep(Core* core) noexcept:
    """Drop the references in the trash and call its listeners, each outside the lock."""
    cdef PyObject* objects[SWEEP_SIZE]
    cdef Msg* natives[SWEEP_SIZE]
    cdef bint listeners[SWEEP_SIZE]
    cdef Payload* payload
    cdef int count, i
    cdef bint more = True
    while more:
        count = 0
        while core.trash != NULL and count < SWEEP_SIZE:
            payload = core.trash
            core.trash = payload.next
            objects[count] = payload.object
            natives[count] = <Msg*>payload.native
            core.native_trash -= payload.object == NULL
            listeners[count] = payload.is_listener
            core.listeners_due -= payload.is_listener
            free_payload(core, payload)
            count += 1
        core.trash_count -= count
        more = core.trash != NULL
        unlock(core)
        for i in range(count):
            if listeners[i]:
                call_listener(<object>objects[i])
            Py_XDECREF(objects[i])
            release_msg(natives[i])
        if more:
            lock(core)
    if core.has_native:
        drop_deferred()


cdef void sweep_native(Core* core) noexcept nogil:
    """Release, outside the lock, those in the trash that need no GIL. They are the newest."""
    cdef Msg* natives[SWEEP_SIZE]
    cdef Payload** link
    cdef Payload* payload
    cdef int count, i
    while core.native_trash:
        count = 0
        link = &core.trash
        while count < core.native_trash and count < SWEEP_SIZE:
            payload = link[0]
            if payload.object != NULL:
                link = &payload.next
                continue
            link[0] = payload.next
            natives[count] = <Msg*>payload.native
            free_payload(core, payload)
            count += 1
        core.native_trash -= count
        core.trash_count -= count
        unlock(core)
        for i in range(count):
            release_msg(natives[i])
        lock(core)


cdef void call_listener(object listener) noexcept:
    try:
        listener()
    except KeyboardInterrupt:
        # It came between the listener's steps: finish them, and raise it again afterwards.
        from _thread import interrupt_main
        listener()
        interrupt_main()
    except BaseException:  # from another signal's handler; as in a finaliser, it is only printed
        listener()
        raise


cdef inline void record_time(Stage stage, int64_t elapsed) noexcept nogil:
    if elapsed < SHORT_NS:
        stage.busy_ns += elapsed * (stage.untimed + 1)
        stage.score = min(stage.score + 1, TOP_SCORE)
    else:
        stage.busy_ns += elapsed
        stage.score = max(stage.score - SHORT_SCORE, 0)
    stage.untimed = 0


cdef void record_run(
    void* stage, void* runner, Job* job, int64_t began, int64_t ended
) noexcept nogil:
    """Time the stage whose `runner` began the job, and each that it was relayed through."""
    cdef int _
    for _ in range(job.relayed):
        record_time(<Stage>stage, (<Runner>runner).relayed_at - began)
        began = (<Runner>runner).relayed_at
        stage, runner = (<Runner>runner).follower_stage, <void*>(<Runner>runner).follower
    record_time(<Stage>stage, ended - began)


cdef bint needs_spare(Core* core) noexcept nogil:
    """Count a new pool thread, if nobody would be left to take the next job."""
    if core.idle_workers != NULL or core.starting or core.summoned or core.threads >= core.cap:
        return False
    core.threads += 1
    core.starting += 1
    return True


cdef void start_spare(Core* core) noexcept:
    """Called without the lock."""
    try:
        (<object>core.spawn)()
    except (RuntimeError, MemoryError):  # no thread is to be had: carry on with those there are
        lock(core)
        core.threads -= 1
        core.starting -= 1
        unlock(core)


cdef inline void keep_interrupt(Wait* wait, object error) noexcept:
    if wait != NULL and wait.interrupt == NULL:
        Py_INCREF(error)
        wait.interrupt = <PyObject*>error


cdef inline void end_job(Core* core, Stage stage, Job* job, Role role) noexcept nogil:
    stage.finish(job)
    core.running -= 1
    core.working -= role == POOL
    settle(core)
    if core.callers != NULL and is_idle(core):
        wake_callers(core, NULL, (ON_IDLE | ON_RESULT) if core.broken else ON_IDLE)


cdef void execute(Core* core, Stage stage, Role role, Wait* wait) noexcept:
    """Run the stage's ready Python job on this thread. `wait` is the caller's, if it is one."""
    cdef Job** slot = job_slot()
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
    core.running += 1
    core.steps += 1
    cdef bint breathes = core.steps % BREATH_STEPS == 0
    settle(core)
    if role == POOL:
        core.working += 1
        spare = needs_spare(core)
    if core.ready_head != NULL or role != CALLER:
        dispatch(core, is_long or role == PINNED)
    unlock(core)

    if spare:
        start_spare(core)
    job.outer = slot[0]
    slot[0] = job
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
    if (<Runner>job.runner).lowers:
        lower_emissions(job, (<Runner>job.runner).lowers)
    slot[0] = job.outer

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
    if (core.has_native and has_deferred()) or (
        core.trash != NULL and (is_long or core.listeners_due or core.trash_count >= SWEEP_SIZE)
    ):
        if role != POOL or core.listeners_due:  # else this thread is back in a moment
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
    cdef Job** slot = job_slot()
    cdef bint is_long = stage.score < SHORT_SCORE
    cdef Job* job = stage.begin()
    cdef bint timed = job.is_timed
    cdef bint probed = timed and not job.relay and wants_probe(stage, is_long)
    cdef Probe probe
    cdef void* runner = job.runner
    cdef int64_t began = 0, ended = 0
    job.is_long = is_long
    core.running += 1
    core.working += role == POOL
    settle(core)
    if core.ready_head != NULL or role != CALLER:
        dispatch(core, is_long or role == PINNED)
    unlock(core)

    job.outer = slot[0]
    slot[0] = job
    if probed:
        begin_probe(&probe, stage, job)
    elif timed:
        began = df_now_ns()
    (<Runner>job.runner).run_native(job)
    if probed:
        ended = began + end_probe(&probe, stage, job)
    elif timed:
        ended = df_now_ns()
    slot[0] = job.outer

    lock(core)
    if timed:
        record_run(<void*>stage, runner, job, began, ended)
    else:
        stage.untimed += 1
    end_job(core, stage, job, role)
    if core.native_trash:
        if role != POOL:
            dispatch(core, role == PINNED)
        sweep_native(core)


cdef void help_natively(Core* core, void* stage, Wait* wait, bint patient_too) noexcept:
    """Run a caller's native job, and those of its own that follow, letting go of the GIL once."""
    cdef int steps = 0
    with nogil:
        while stage != NULL and (<Stage>stage).is_native:
            execute_native(core, <Stage>stage, CALLER)
            steps += 1
            if steps == NATIVE_STEPS or core.cap == 0:
                break
            stage = own_stage(core, wait, patient_too)
        dispatch(core, False)  # the GIL may be a long time coming
        unlock(core)
    drop_deferred()
    check_signals(wait)
    lock(core)
    if core.listeners_due or core.trash_count >= SWEEP_SIZE:
        sweep(core)
        lock(core)


cdef inline void check_signals(Wait* wait) noexcept:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        keep_interrupt(wait, error)


cdef void publish(Job* job) noexcept nogil:
    """Send what a running job has emitted so far."""
    lock(job.core)
    (<Stage>job.stage).publish(job)
    settle(job.core)
    dispatch(job.core, True)
    unlock(job.core)


cdef void begin_wait(Core* core, Wait* wait, Stream* stream, int wants, int64_t deadline) noexcept:
    wait.stream = stream
    wait.wants = wants
    wait.deadline = deadline
    wait.helps = deadline == NEVER and wants != ON_IDLE
    wait.has_run = False
    wait.interrupt = NULL


cdef inline void* own_stage(Core* core, Wait* wait, bint patient_too) noexcept nogil:
    cdef void* stage = core.ready_head
    while stage != NULL:
        if patient_too or not (<Stage>stage).patient:
            if core.cap == 0 or ((<Stage>stage).owner == wait.stream and not (<Stage>stage).urgent):
                break
        stage = (<Stage>stage).ready_next
    return stage


cdef bint run_own(Core* core, Wait* wait, bint patient_too) noexcept:
    """Run one short job of the caller's own, or any job if there is no pool. False if none."""
    if core.cap and not wait.helps:
        return False
    cdef void* stage = own_stage(core, wait, patient_too)
    if stage == NULL:
        return False
    wait.has_run = True
    if (<Stage>stage).is_native:
        help_natively(core, stage, wait, patient_too)
    else:
        execute(core, <Stage>stage, CALLER, wait)
    return True


cdef inline bint must_stop(Core* core, Wait* wait) noexcept:
    if wait.interrupt != NULL:
        return True
    if wait.deadline == NEVER or (core.cap == 0 and core.ready and not wait.has_run):
        return False  # without a pool, even a call that polls must get something done
    return df_now_ns() >= wait.deadline


cdef bint keep_waiting(Core* core, Wait* wait) noexcept:
    """Do one thing that may bring the caller's condition nearer, or sleep for a while.

    The caller then looks again. False means that it has timed out or been interrupted.
    """
    if core.next_timer != NEVER and clock(core) >= core.next_timer:
        fire_timers(core)
        return True
    if must_stop(core, wait):
        return False
    if run_own(core, wait, True):
        return True
    dispatch(core, True)
    if core.trash != NULL:
        sweep(core)
        lock(core)
    else:
        sleep(core, wait)
    return True


cdef void sleep(Core* core, Wait* wait) noexcept:
    cdef Core* pool = pool_slot()[0]
    cdef int64_t until = wait.deadline
    cdef Sleeper sleeper
    cdef int64_t asked
    if core.cap == 0 and core.manual_clock < 0:
        until = min(until, core.next_timer)
    sleeper.stream = wait.stream
    sleeper.wants = wait.wants
    sleeper.helps = wait.helps
    enlist(&core.callers, &sleeper)
    if wait.stream != NULL:
        wait.stream.sleepers += 1
    unlock(core)

    if pool != NULL:
        lend_place(pool, 1)
    with nogil:
        df_futex_wait(&sleeper.woken, 0, max(0, min(<int64_t>SLICE_NS, until - df_now_ns())), False)
        asked = asking_for_gil()
    got_gil(asked)
    if pool != NULL:
        lend_place(pool, -1)

    lock(core)
    if not sleeper.woken:
        delist(&core.callers, &sleeper)
    if wait.stream != NULL:
        wait.stream.sleepers -= 1
    unlock(core)
    check_signals(wait)
    lock(core)


cdef void lend_place(Core* pool, int change) noexcept:
    """A pool thread that waits for a graph lets another take its place. Called without a lock."""
    lock(pool)
    pool.cap += change
    cdef bint spare = change > 0 and not pool.stopping and needs_spare(pool)
    dispatch(pool, True)
    unlock(pool)
    if spare:
        start_spare(pool)


cdef void run_all(Core* core, Wait* wait) noexcept:
    """Without a pool, a call leaves nothing ready behind unless its time is up."""
    if core.cap == 0:
        settle(core)
        if core.next_timer != NEVER:
            fire_timers(core)
        while not must_stop(core, wait) and run_own(core, wait, True):
            pass


cdef int end_wait(Wait* wait) except -1:
    """Raise what interrupted the wait, if anything did."""
    if wait.interrupt == NULL:
        return 0
    error = <object>wait.interrupt
    wait.interrupt = NULL
    Py_DECREF(error)
    raise error


cdef int64_t deadline_after(object seconds) except -1:
    cdef double span
    if seconds is None:
        return NEVER
    try:
        span = seconds
    except TypeError:
        raise OptionError(f"timeout must be a number of seconds or None, not {seconds!r}") from None
    if not span >= 0:
        raise ValueError(f"timeout must be 0 or more seconds, or None for no limit, not {seconds}")
    return df_now_ns() + <int64_t>(min(span, 1e9) * 1e9)
