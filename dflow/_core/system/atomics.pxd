# Counters that threads share. Anything subtler lives in a C header, where it is tested alone.


cdef extern from "<stdatomic.h>" nogil:
    ctypedef long atomic_long
    long atomic_load(atomic_long* value)
    long atomic_exchange(atomic_long* value, long new)
    long atomic_fetch_add(atomic_long* value, long step)
    bint atomic_compare_exchange_weak(atomic_long* value, long* expected, long new)
