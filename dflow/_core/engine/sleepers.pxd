# How a thread joins a list of sleepers, and is woken from it. All of it needs Core.lock.

from dflow._core.system cimport df_futex_wake, list_prepend, list_remove


cdef inline void enlist(Sleepers* sleepers, Sleeper* sleeper) noexcept nogil:
    sleeper.woken = 0
    sleeper.listed_in = sleepers
    list_prepend(sleepers, sleeper)


cdef inline void wake(Sleeper* sleeper) noexcept nogil:
    """The sleeper needs the lock to return, so its record outlives this call."""
    list_remove(sleeper.listed_in, sleeper)
    sleeper.woken = 1
    df_futex_wake(&sleeper.woken, 1, False)


cdef inline void wake_first(Sleepers* sleepers) noexcept nogil:
    if sleepers.first != NULL:
        wake(sleepers.first)


cdef inline void wake_outsider(Core* core, Sleeper* sleeper) noexcept nogil:
    """Wake one of Core.sleepers."""
    list_remove(&core.sleepers, &sleeper.among_all)
    wake(sleeper)


cdef inline void wake_caller(Core* core, Caller* caller, int wants) noexcept nogil:
    """Wake the threads that wait for this of `caller`."""
    cdef Sleeper* sleeper = caller.waiter.sleepers.first
    cdef Sleeper* following
    expect_locked(core)
    while sleeper != NULL:
        following = sleeper.next
        if sleeper.wants & wants and core.agenda.is_hushed:
            sleeper.is_due = core.agenda.owes_wakes = True
        elif sleeper.wants & wants:
            wake_outsider(core, sleeper)
        sleeper = following


cdef inline void wake_the_due(Core* core) noexcept nogil:
    cdef Entry* entry = core.sleepers.first
    cdef Sleeper* sleeper
    core.agenda.owes_wakes = False
    while entry != NULL:
        sleeper, entry = <Sleeper*>entry.record, entry.next
        if sleeper.is_due:
            wake_outsider(core, sleeper)


cdef inline void wake_if_idle(Core* core) noexcept nogil:
    """In a broken graph, idleness tells a reader too that no result will come."""
    if core.sleepers.count and is_idle(core):
        while core.closers.count:
            wake_outsider(core, core.closers.first)
        while core.status.broken and core.sleepers.count:
            wake_outsider(core, <Sleeper*>core.sleepers.first.record)
