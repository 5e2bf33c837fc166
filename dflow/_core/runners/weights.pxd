# How many bytes of arrays a value holds, for the budget. It needs the GIL, and not the lock.

cimport numpy as cnp
from libc.stdint cimport int64_t

cdef int64_t weigh_any(object value, int levels) except -1


cdef inline int64_t weigh(object value) except -1:
    if type(value) is int or type(value) is float or type(value) is str or value is None:
        return 0
    return weigh_any(value, 2)
