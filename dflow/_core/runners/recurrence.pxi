# Puts the recurrent states of several streams together for a batch, and takes the new ones apart.
#
# Each has size 1 on its batch axis. The parts are copies, since a stream that falls silent would
# otherwise keep its whole batch alive.

cimport numpy as cnp
from libc.string cimport memcpy

import numpy as np


cdef object join_states(list states, int axis, Py_ssize_t rows):
    """Filled with zeros up to `rows`."""
    cdef cnp.ndarray like = <cnp.ndarray?>states[0]
    cdef Py_ssize_t row
    shape = list(np.shape(like))
    shape[axis] = rows
    cdef cnp.ndarray joined = np.zeros(shape, like.dtype)
    for row in range(len(states)):
        state = states[row]
        if not is_twin(state, like):
            state = np.array(state, like.dtype, order="C").reshape(np.shape(like))
        move_row(joined, <cnp.ndarray>state, axis, row, False)
    return joined


cdef list split_state(object result, object before, int axis, Py_ssize_t count):
    """The first `count` parts. `before` is the state that the model was given."""
    cdef cnp.ndarray joined = np.ascontiguousarray(result, before.dtype), part
    cdef Py_ssize_t row
    cdef list parts = []
    if np.shape(joined) != before.shape:
        raise ValueError(
            f"a state went in with shape {before.shape}, and came out with "
            f"{np.shape(joined)}; only a state that keeps its shape can be batched"
        )
    shape = list(before.shape)
    shape[axis] = 1
    for row in range(count):
        if parts:
            part = PyArray_NewLikeArray(<cnp.ndarray>parts[0], cnp.NPY_CORDER, NULL, 0)
        else:
            part = np.empty(shape, joined.dtype)
        move_row(joined, part, axis, row, True)
        parts.append(part)
    return parts


cdef inline bint is_twin(object state, cnp.ndarray like) except -1:
    if not (cnp.PyArray_Check(state) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>state)):
        return False
    return cnp.PyArray_SAMESHAPE(<cnp.ndarray>state, like) and same_type(<cnp.ndarray>state, like)


cdef void move_row(
    cnp.ndarray joined, cnp.ndarray part, int axis, Py_ssize_t row, bint outwards
) noexcept:
    cdef Py_ssize_t runs = 1, size = cnp.PyArray_ITEMSIZE(joined), run
    cdef char* place
    cdef int i
    for i in range(cnp.PyArray_NDIM(joined)):
        if i < axis:
            runs *= cnp.PyArray_DIM(joined, i)
        elif i > axis:
            size *= cnp.PyArray_DIM(joined, i)
    for run in range(runs):
        place = cnp.PyArray_BYTES(joined) + (run * cnp.PyArray_DIM(joined, axis) + row) * size
        if outwards:
            memcpy(cnp.PyArray_BYTES(part) + run * size, place, size)
        else:
            memcpy(place, cnp.PyArray_BYTES(part) + run * size, size)
