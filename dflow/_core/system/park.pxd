# Clocks, locks and parking. include/df_park.h documents each call.

from libc.stdint cimport int64_t, uint32_t


cdef extern from "df_park.h" nogil:
    ctypedef uint32_t df_futex  # _Atomic in C

    ctypedef struct df_mutex:
        pass

    ctypedef struct df_event:
        pass

    int64_t df_now_ns()
    void df_cpu_relax()

    bint df_futex_wait(df_futex* word, uint32_t expected, int64_t timeout_ns, bint shared)
    void df_futex_wake(df_futex* word, int count, bint shared)

    void df_mutex_lock(df_mutex* mutex)
    bint df_mutex_trylock(df_mutex* mutex)
    void df_mutex_unlock(df_mutex* mutex)

    uint32_t df_event_prepare(df_event* event)
    void df_event_cancel(df_event* event)
    bint df_event_wait(df_event* event, uint32_t ticket, int64_t timeout_ns)
    void df_event_notify(df_event* event)
    void df_event_notify_all(df_event* event)

    int df_memfd_create(const char* label)
