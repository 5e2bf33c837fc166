# The graph's one lock. Its holder never waits for the GIL, and never drops a Python reference.

from dflow._core.system cimport CHECKED, df_mutex_lock, df_mutex_unlock, expect, poke


cdef inline void lock_as_it_is(Core* core) noexcept nogil:
    """Only for a thread whose own work may be unbooked, or that changes no record."""
    if CHECKED:
        expect(not holds_lock(core), b"a thread takes the lock that it holds")
    df_mutex_lock(&core.lock)
    if CHECKED:
        poke(&core.checks.holder, pthread_self())


cdef inline void book_unbooked(Core* core) noexcept nogil:
    cdef Unbooked* unbooked = core.unbooked
    if unbooked != NULL:
        core.unbooked = NULL
        unbooked.book(unbooked)


cdef inline void lock(Core* core) noexcept nogil:
    lock_as_it_is(core)
    book_unbooked(core)


cdef inline void unlock(Core* core) noexcept nogil:
    if CHECKED:
        expect_locked(core)
        verify_core(core)
        poke(&core.checks.holder, 0)
    df_mutex_unlock(&core.lock)
