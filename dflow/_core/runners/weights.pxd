# How many bytes of arrays a value holds, for the budget. It needs the GIL, and not the lock.

cimport numpy as cnp
from libc.stdint cimport int64_t


cdef enum:
    HEAVIEST_BITS = 40  # a broadcast view may claim any size

cdef int64_t weigh_any(object value, int levels) except -1


cdef inline int64_t weigh_array(cnp.ndarray array) noexcept:
    """`PyArray_NBYTES` is a call into NumPy."""
    cdef int64_t weight = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        weight *= cnp.PyArray_DIM(array, axis)
    return min(weight, <int64_t>1 << HEAVIEST_BITS)


cdef inline int64_t weigh(object value) except -1:
    if cnp.PyArray_CheckExact(value):
        return weigh_array(<cnp.ndarray>value)
    if type(value) is int or type(value) is float or type(value) is str or value is None:
        return 0
    return weigh_any(value, 2)
