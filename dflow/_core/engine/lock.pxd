# The graph's one lock. Its holder never waits for the GIL, and never drops a Python reference.

from dflow._core.system cimport CHECKED, df_mutex_lock, df_mutex_unlock, expect, poke


cdef inline void lock(Core* core) noexcept nogil:
    if CHECKED:
        expect(not holds_lock(core), b"a thread takes the lock that it holds")
    df_mutex_lock(&core.lock)
    if CHECKED:
        poke(&core.checks.holder, pthread_self())


cdef inline void unlock(Core* core) noexcept nogil:
    if CHECKED:
        expect_locked(core)
        verify_core(core)
        poke(&core.checks.holder, 0)
    df_mutex_unlock(&core.lock)
