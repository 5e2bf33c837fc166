# How a thread joins a list of sleepers, and is woken from it. All of it needs Core.lock.

from dflow._core.system cimport df_futex_wake, list_prepend, list_remove


cdef inline void enlist(Sleepers* sleepers, Sleeper* sleeper) noexcept nogil:
    sleeper.woken = 0
    list_prepend(sleepers, sleeper)


cdef inline void wake(Sleepers* sleepers, Sleeper* sleeper) noexcept nogil:
    """The sleeper needs the lock to return, so its record outlives this call."""
    list_remove(sleepers, sleeper)
    sleeper.woken = 1
    df_futex_wake(&sleeper.woken, 1, False)


cdef inline void wake_first(Sleepers* sleepers) noexcept nogil:
    if sleepers.first != NULL:
        wake(sleepers, sleepers.first)


cdef inline void wake_callers(Core* core, Stream* stream, int wants) noexcept nogil:
    """Wake the callers that want this of `stream`, or of any stream if it is NULL."""
    cdef Sleeper* sleeper = core.callers.first
    cdef Sleeper* following
    expect_locked(core)
    if stream != NULL and stream.sleepers == 0:
        return
    while sleeper != NULL:
        following = sleeper.next
        if sleeper.wants & wants and (stream == NULL or sleeper.stream == stream):
            wake(&core.callers, sleeper)
        sleeper = following
