cimport cython
from libc.stdint cimport int64_t

from dflow._core.entrance cimport Entrance
from dflow._core.state cimport Tokens


@cython.final
cdef class Lane:
    cdef Entrance entrance
    cdef tuple inputs, schemas
    cdef int alerts

    cpdef object feed(
        self, feed_dict, info, int64_t timeout, bint partial, bint copy, bint as_tensors
    )
    cpdef tuple fetch(self, tuple outputs, int64_t timeout, bint as_tensors)
    cdef object prepare(self, object value, object schema, object info, bint copy, bint as_tensors)
    cdef object send(self, tuple values, int64_t timeout)
    cdef object wait_for(self, tuple outputs, bint all_of_them, int64_t timeout, Tokens* taken)
    cdef void release(self, Tokens* taken) noexcept
