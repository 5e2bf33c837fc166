"""Puts arrays and Tensors together, for windows and batches."""

cimport numpy as cnp

from dflow._core.buffer cimport copy_memory
from dflow._core.tensor cimport Tensor, as_array, as_tensor

import numpy as np

from dflow.dtypes import AxisScaleOffset, BwAxisScaleOffset

__all__ = []

cnp.import_array()

cdef tuple NUMBERS = (np.generic, int, float, complex)


cdef cnp.ndarray array_of(object value):
    if cnp.PyArray_Check(value):
        return <cnp.ndarray>value
    if type(value) is Tensor:
        return <cnp.ndarray>as_array(<Tensor>value)
    return <cnp.ndarray>np.asarray(value) if isinstance(value, NUMBERS) else None


cdef inline object encoding_of(object value):
    return (<Tensor>value).encoding if type(value) is Tensor else None


cdef inline bint same_type(cnp.ndarray a, cnp.ndarray b) except -1:
    if cnp.PyArray_DESCR(a) == cnp.PyArray_DESCR(b):
        return True
    return a.dtype == b.dtype or (a.dtype.kind == b.dtype.kind and a.dtype.kind in "US")


cdef str mismatch(object value, object like, int free):
    cdef cnp.ndarray a = array_of(value), b = array_of(like)
    cdef int axis
    cdef bint same = cnp.PyArray_NDIM(a) == cnp.PyArray_NDIM(b)
    for axis in range(cnp.PyArray_NDIM(a) if same else 0):
        same = same and (axis == free or cnp.PyArray_DIM(a, axis) == cnp.PyArray_DIM(b, axis))
    if not same:
        return f"it has shape {np.shape(a)}, but those before it have {np.shape(b)}"
    if not same_type(a, b):
        return f"it has dtype {a.dtype}, but those before it have {b.dtype}"
    mine, theirs = encoding_of(value), encoding_of(like)
    if mine is not theirs and mine != theirs:
        return f"it has the encoding {mine}, but those before it have {theirs}; quantize them alike"
    return None


cdef object stack(list items, Py_ssize_t rows, object pad):
    like = items[0]
    cdef cnp.ndarray array = array_of(like), out
    cdef bint padded = pad is not None and cnp.PyArray_NDIM(array) > 0
    cdef Py_ssize_t row, longest = 0, shortest = 0
    cdef list arrays = []
    for item in items:
        problem = mismatch(item, like, 0 if padded else -1)
        if problem is not None:
            raise ValueError(f"item {len(arrays)} does not fit the batch: {problem}")
        array = array_of(item)
        if padded:
            longest = max(longest, cnp.PyArray_DIM(array, 0))
            shortest = min(shortest, cnp.PyArray_DIM(array, 0)) if arrays else longest
        arrays.append(array)
    shape = np.shape(array)
    dtype = np.result_type(*arrays) if array.dtype.kind in "US" else array.dtype
    out = np.empty((rows, longest, *shape[1:]) if padded else (rows, *shape), dtype)
    if shortest < longest:
        out[...] = pad
    if rows > len(arrays):
        out[len(arrays):] = np.zeros((), dtype)
    cdef bint plain = not dtype.hasobject and dtype.kind not in "UST"
    for row in range(len(arrays)):
        array = <cnp.ndarray>arrays[row]
        if plain and cnp.PyArray_IS_C_CONTIGUOUS(array):
            copy_memory(
                cnp.PyArray_GETPTR1(out, row), cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
            )
        elif padded:
            out[row, :cnp.PyArray_DIM(array, 0)] = array
        else:
            out[row, ...] = array
    return in_kind(out, like, 1)


cdef object in_kind(object array, object like, int shift):
    if type(like) is not Tensor:
        return array
    encoding = (<Tensor>like).encoding
    if encoding is None:
        return as_tensor(array)
    if shift and hasattr(encoding, "axis"):
        axis = encoding.axis + shift
        if axis >= 0 and type(encoding) is AxisScaleOffset:
            encoding = AxisScaleOffset(axis, encoding.scales, encoding.offsets)
        elif axis >= 0 and type(encoding) is BwAxisScaleOffset:
            encoding = BwAxisScaleOffset(encoding.bitwidth, axis, encoding.scales, encoding.offsets)
        else:
            raise ValueError(
                f"a {type(encoding).__name__} along axis {encoding.axis} cannot describe both a "
                "batch and its items; dequantize the tensor, or quantize it along another axis"
            )
    return Tensor.wrap(np.asarray(array, order="C"), encoding=encoding)
