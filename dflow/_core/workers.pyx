"""The loops of the threads that a graph starts. They wait, and run native jobs, with no GIL.

Each empties the trash as it ends, since nobody may come after it. An error left there would keep
the scheduler alive through its traceback, in a cycle that the collector cannot see.
"""

from libc.stdint cimport int64_t

from dflow._core.buffer cimport has_deferred
from dflow._core.dispatch cimport (
    PINNED, POOL, TICK_NS, dispatch, execute, execute_native, lock, needs_spare, pool_slot, rouse,
    start_spare, sweep, unlock,
)
from dflow._core.park cimport df_futex, df_futex_wait, df_now_ns
from dflow._core.probes cimport asking_for_gil, got_gil
from dflow._core.scheduler cimport Scheduler
from dflow._core.stage cimport Crew, Instance, Stage, fire_timers
from dflow._core.state cimport NEVER, Core, Sleeper, delist, enlist, is_idle

__all__ = ["serve_instance", "serve_pool", "staff_for_native"]


cdef enum:
    MAX_TRASH = 256  # objects that may wait for the GIL while native jobs go on
    STARTING_NS = 100000


def staff_for_native(Scheduler scheduler not None, int threads):
    """Start up to that many pool threads now, since starting one later would take the GIL.

    Returns once they, and the native nodes' own threads, have no more need of it.
    """
    cdef Core* core = &scheduler.core
    cdef df_futex never = 0
    lock(core)
    core.has_native = True
    cdef int missing = max(0, min(threads, core.cap) - core.threads)
    core.threads += missing
    core.starting += missing
    unlock(core)
    for _ in range(missing):
        scheduler.spawn()  # if this raises, the graph is stopped
    with nogil:
        lock(core)
        while not core.stopping and (core.starting or lacks_own_thread(core)):
            unlock(core)
            df_futex_wait(&never, 0, STARTING_NS, False)
            lock(core)
        unlock(core)


cdef bint lacks_own_thread(Core* core) noexcept nogil:
    cdef void* stage
    cdef int i, instance
    for i in range(core.stage_count):
        stage = core.stages[i]
        if (<Stage>stage).is_native and (<Stage>stage).crew.pinned:
            for instance in range((<Stage>stage).crew.size):
                if (<Stage>stage).crew.instances[instance].sleeper == NULL:
                    return True
    return False


def serve_pool(Scheduler scheduler not None):
    """Run any node's jobs until the scheduler stops."""
    cdef Core* core = &scheduler.core
    cdef bint summoned = True
    cdef int64_t asked
    pool_slot()[0] = core
    lock(core)
    core.starting -= 1
    while not core.stopping:
        if summoned or has_neglected_job(core):
            work(core)
        if core.trash != NULL and not has_native_job(core):
            dispatch(core, False)
            sweep(core)
            lock(core)
            summoned = True  # anything may have come meanwhile
            continue
        with nogil:
            summoned = rest(core)
            asked = asking_for_gil()
        got_gil(asked)
        lock(core)
        core.summoned -= 1
        core.seekers -= 1
    core.threads -= 1
    sweep(core)
    pool_slot()[0] = NULL


cdef void work(Core* core) noexcept:
    while not core.stopping:
        if core.next_timer != NEVER:
            fire_timers(core)
        if core.ready_head == NULL or core.working >= core.cap or has_native_job(core):
            return
        execute(core, <Stage>core.ready_head, POOL, NULL)


cdef inline bint has_native_job(Core* core) noexcept nogil:
    return core.ready_head != NULL and (<Stage>core.ready_head).is_native


cdef bint work_natively(Core* core) noexcept nogil:
    """Run native jobs until none is ready. False if a Python job is next."""
    cdef void* stage
    cdef int spoken_for
    while not core.stopping:
        if core.next_timer != NEVER:
            fire_timers(core)
        if core.ready_head == NULL or core.working >= core.cap:
            break
        stage, spoken_for = core.ready_head, core.seekers
        while spoken_for and stage != NULL and not (<Stage>stage).is_native:
            stage, spoken_for = (<Stage>stage).ready_next, spoken_for - 1
        if stage == NULL or not (<Stage>stage).is_native:
            return False
        if needs_spare(core):  # before the job is claimed, so that another may take it meanwhile
            unlock(core)
            with gil:
                start_spare(core)
            lock(core)
            continue
        execute_native(core, <Stage>stage, POOL)
        if needs_sweep(core):
            sweep_with_gil(core)
    return True


cdef inline bint needs_sweep(Core* core) noexcept nogil:
    if core.sweeper:
        return False
    if is_idle(core):  # an input's owner may be waiting to have its memory back
        return core.trash != NULL or has_deferred()
    return core.listeners_due or core.trash_count >= MAX_TRASH


cdef void sweep_with_gil(Core* core) noexcept nogil:
    """One thread at a time waits for the GIL to do this, so that the others carry on."""
    core.sweeper = True
    dispatch(core, True)
    unlock(core)
    with gil:
        lock(core)
        core.sweeper = False
        sweep(core)
    lock(core)


cdef inline bint has_neglected_job(Core* core) noexcept nogil:
    """Whether a job is long, or is short and no caller has taken it for a whole tick."""
    if core.ready_head == NULL or core.working >= core.cap:
        return False
    return core.urgent or (<Stage>core.ready_head).ready_tick + 1 < core.tick


cdef bint rest(Core* core) noexcept nogil:
    """Sleep, or run native jobs, until this thread needs the GIL. True if it was summoned.

    Returns without the lock, so as to take the GIL, and counted in Core.summoned meanwhile.
    """
    cdef Sleeper me
    me.summoned = has_native_job(core)
    while not core.stopping:
        if me.summoned or has_neglected_job(core):
            if not core.has_native:
                break
            me.summoned = not work_natively(core)
            if me.summoned or core.stopping:
                break
        if core.has_native:
            if needs_sweep(core):
                sweep_with_gil(core)
                me.summoned = True  # anything may have come meanwhile
                continue
        elif core.trash != NULL and is_idle(core):  # a timer has discarded something
            break
        doze(core, &me)
        if core.next_timer != NEVER:
            fire_timers(core)
    core.summoned += 1
    core.seekers += 1
    unlock(core)
    return me.summoned


cdef void doze(Core* core, Sleeper* me) noexcept nogil:
    """Sleep once. One idle worker, the keeper, wakes for timers and to watch the ready list."""
    cdef int64_t now = df_now_ns(), until = NEVER
    if core.ready_head != NULL and core.working < core.cap:
        core.watching = core.watch_renewed = True
    if core.manual_clock < 0:
        until = core.next_timer
    if core.watching:
        until = min(until, now + TICK_NS)
    if core.keeper != NULL and core.keeper_until <= until:
        until = NEVER
    if until != NEVER:
        core.keeper, core.keeper_until = me, until
    enlist(&core.idle_workers, me)
    unlock(core)
    df_futex_wait(&me.woken, 0, -1 if until == NEVER else max(0, until - now), False)
    lock(core)
    if me.woken:
        core.summoned -= 1
        return
    delist(&core.idle_workers, me)
    if core.keeper == me:
        core.keeper, core.keeper_until = NULL, NEVER
        core.tick += 1
        core.watching = core.watch_renewed
        core.watch_renewed = False


def serve_instance(Scheduler scheduler not None, Crew crew not None, int index):
    """Run one instance's jobs, and no others, until the scheduler stops."""
    cdef Core* core = &scheduler.core
    cdef Instance* instance = &crew.instances[range(crew.size)[index]]
    cdef Sleeper me
    cdef void* stage
    cdef int turn = 0, tried = 0
    cdef int64_t asked
    if crew.stage_count == 1 and (<Stage>crew.stages[0]).is_native:
        with nogil:
            serve_native(core, <Stage>crew.stages[0], index)
        lock(core)
        sweep(core)
        return
    lock(core)
    while not core.stopping:
        turn = (turn + 1) % crew.stage_count
        stage = crew.stages[turn]
        if (<Stage>stage).ready and (<Stage>stage).next_instance == index:
            execute(core, <Stage>stage, PINNED, NULL)
            tried = 0
            continue
        tried += 1
        if tried < crew.stage_count:
            continue
        tried = 0
        dispatch(core, True)
        if core.trash != NULL:
            sweep(core)
        else:
            enlist(&instance.sleeper, &me)
            unlock(core)
            with nogil:
                while not me.woken:
                    df_futex_wait(&me.woken, 0, -1, False)
                asked = asking_for_gil()
            got_gil(asked)
        lock(core)
    sweep(core)


cdef void serve_native(Core* core, Stage stage, int index) noexcept nogil:
    cdef Sleeper me
    lock(core)
    while not core.stopping:
        if needs_sweep(core):
            if core.idle_workers == NULL and core.summoned == 0:
                sweep_with_gil(core)
                continue
            rouse(core, False)  # a pool thread can wait for the GIL without holding this node up
        if stage.ready and stage.next_instance == index:
            execute_native(core, stage, PINNED)
            continue
        dispatch(core, True)
        enlist(&stage.crew.instances[index].sleeper, &me)
        unlock(core)
        while not me.woken:
            df_futex_wait(&me.woken, 0, -1, False)
        lock(core)
    unlock(core)
