"""The loops of the threads that a graph starts. Both wait without the GIL."""

from libc.stdint cimport int64_t

from dflow._core.dispatch cimport (
    PINNED, POOL, TICK_NS, dispatch, execute, lock, pool_slot, sweep, unlock,
)
from dflow._core.park cimport df_futex_wait, df_now_ns
from dflow._core.probes cimport asking_for_gil, got_gil
from dflow._core.scheduler cimport Scheduler
from dflow._core.stage cimport Crew, Instance, Stage, fire_timers
from dflow._core.state cimport NEVER, Core, Sleeper, delist, enlist, is_idle

__all__ = ["serve_instance", "serve_pool"]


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
        if core.trash != NULL:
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
    core.threads -= 1
    unlock(core)
    pool_slot()[0] = NULL


cdef void work(Core* core) noexcept:
    while not core.stopping:
        if core.next_timer != NEVER:
            fire_timers(core)
        if core.ready_head == NULL or core.working >= core.cap:
            return
        execute(core, <Stage>core.ready_head, POOL, NULL)


cdef inline bint has_neglected_job(Core* core) noexcept nogil:
    """Whether a job is long, or is short and no caller has taken it for a whole tick."""
    if core.ready_head == NULL or core.working >= core.cap:
        return False
    return core.urgent or (<Stage>core.ready_head).ready_tick + 1 < core.tick


cdef bint rest(Core* core) noexcept nogil:
    """Sleep until there is a use for this thread, and return whether it was summoned.

    Returns without the lock, so as to take the GIL, and counted in Core.summoned meanwhile.
    """
    cdef Sleeper me
    me.summoned = False
    while not (core.stopping or me.summoned or has_neglected_job(core)):
        if core.trash != NULL and is_idle(core):  # a timer has discarded something
            break
        doze(core, &me)
        if core.next_timer != NEVER:
            fire_timers(core)
    core.summoned += 1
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
    unlock(core)
