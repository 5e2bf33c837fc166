# Counters that threads share. Anything subtler lives in a C header, where it is tested alone.

from libc.stdint cimport int64_t


cdef extern from "<stdatomic.h>" nogil:
    ctypedef long atomic_long
    long atomic_load(atomic_long* value)
    long atomic_exchange(atomic_long* value, long new)
    long atomic_fetch_add(atomic_long* value, long step)
    bint atomic_compare_exchange_strong(atomic_long* value, long* expected, long new)
    bint atomic_compare_exchange_weak(atomic_long* value, long* expected, long new)


# For a plain field, of any integer type, that a thread looks at without its lock. These order
# nothing else, so the value may be a moment old.
cdef extern from * nogil:
    """
    #define df_peek(field) __atomic_load_n(field, __ATOMIC_RELAXED)
    #define df_poke(field, value) __atomic_store_n(field, value, __ATOMIC_RELAXED)
    #define df_add_to(field, amount) ((void)__atomic_fetch_add(field, amount, __ATOMIC_RELAXED))
    #define df_observe(field) __atomic_load_n(field, __ATOMIC_ACQUIRE)
    #define df_announce(field, value) __atomic_store_n(field, value, __ATOMIC_RELEASE)
    """
    int64_t peek "df_peek"(void* field)
    void poke "df_poke"(void* field, int64_t value)
    void add_to "df_add_to"(void* field, int64_t amount)

    # Unlike those, whoever observes a value also sees all that was written before its announcement.
    int64_t observe "df_observe"(void* field)
    void announce "df_announce"(void* field, int64_t value)
