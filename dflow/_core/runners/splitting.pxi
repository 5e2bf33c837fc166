# Takes a batch's result apart. Each row is a copy, since one that is kept would otherwise keep its
# whole batch alive.

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from dflow._core.data cimport Tensor

import numpy as np


cdef bint has_rows(object value) except -1:
    if isinstance(value, (list, tuple)):
        return True
    return len(getattr(value, "shape", ())) > 0 and hasattr(value, "__getitem__")


cdef list split_rows(object result, Py_ssize_t count, list cuts, int64_t* copied):
    """The first `count` rows. Unless `cuts` is None, it has the index of what to keep of each."""
    cdef Py_ssize_t row
    cdef list values = []
    like = result
    if type(like) is Tensor:
        result = array_of(like)
    if cuts is None and len(result) == 1:
        values.append(result[0])
    elif cuts is None and has_small_rows(result):
        values = split_small(<cnp.ndarray>result, count, copied)
    else:
        for row in range(count):
            value = result[row]
            if cuts is not None and value is not SKIP:
                value = value[cuts[row]]
            values.append(value if isinstance(result, (list, tuple)) else detached(value, copied))
    return values if like is result else [in_kind(value, like, -1) for value in values]


cdef inline bint has_small_rows(object result) noexcept:
    if not cnp.PyArray_CheckExact(result):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>result
    return (
        cnp.PyArray_NDIM(array) > 1
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_ISNUMBER(array)
        and cnp.PyArray_NBYTES(array) <= SMALL_BYTES * cnp.PyArray_DIM(array, 0)
    )


cdef list split_small(cnp.ndarray array, Py_ssize_t count, int64_t* copied):
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(array) // cnp.PyArray_DIM(array, 0), row
    cdef cnp.ndarray value
    cdef list values = []
    for row in range(count):
        value = <cnp.ndarray>cnp.PyArray_SimpleNew(
            cnp.PyArray_NDIM(array) - 1, cnp.PyArray_DIMS(array) + 1, cnp.PyArray_TYPE(array)
        )
        memcpy(cnp.PyArray_DATA(value), cnp.PyArray_BYTES(array) + row * size, size)
        values.append(value)
    copied[0] += count * size
    return values


cdef object detached(object row, int64_t* copied):
    if isinstance(row, (np.ndarray, np.void)) and row.base is not None:
        copied[0] += row.nbytes
        return row.copy()
    if getattr(row, "_base", None) is not None and hasattr(row, "clone"):  # a view of PyTorch's
        copied[0] += row.numel() * row.element_size()
        return row.clone()
    return row
