# Puts arrays and Tensors together, for windows and batches.

cimport numpy as cnp
from libc.string cimport memcpy, memset

from dflow._core.data cimport DF_TYPE_STRING, Tensor, as_array, as_tensor, copy_memory

import numpy as np

from dflow.dtypes import AxisScaleOffset, BwAxisScaleOffset


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewLikeArray(cnp.ndarray like, cnp.NPY_ORDER order, void* dtype, int subclass)

cdef enum:
    MAX_FAST_RANK = 8
    SMALL_BYTES = 4096  # large copies are left to copy_memory, which releases the GIL

cdef tuple NUMBERS = (np.generic, int, float, complex)


cdef cnp.ndarray array_of(object value):
    if cnp.PyArray_Check(value):
        return <cnp.ndarray>value
    if type(value) is Tensor:
        return <cnp.ndarray>as_array(<Tensor>value)
    return <cnp.ndarray>np.asarray(value) if isinstance(value, NUMBERS) else None


cdef inline bint is_tensor(object value) noexcept:
    return cnp.PyArray_Check(value) or type(value) is Tensor


cdef inline bint is_masked(object value) except -1:
    if cnp.PyArray_CheckExact(value) or not cnp.PyArray_Check(value):
        return False
    return isinstance(value, np.ma.MaskedArray)


cdef object first_masked(list items):
    for item in items:
        if is_masked(item):
            return item
    return None


cdef object fill_value_of(object masked):
    return None if masked is np.ma.masked else masked.fill_value


cdef object with_mask(object data, object mask, object like):
    return np.ma.MaskedArray(data, mask, fill_value=fill_value_of(like), hard_mask=like.hardmask)


cdef inline object encoding_of(object value):
    return (<Tensor>value).encoding if type(value) is Tensor else None


cdef object blank_string(object value):
    """The empty item of a string Tensor, whose arrays differ in dtype by content. Else None."""
    if type(value) is not Tensor or (<Tensor>value).tensor.dtype != DF_TYPE_STRING:
        return None
    return b"" if (<Tensor>value).tensor.binary else ""


cdef bint are_like_strings(object value, object like) except -1:
    blank = blank_string(value)
    return blank is not None and type(blank) is type(blank_string(like))


cdef inline bint same_type(cnp.ndarray a, cnp.ndarray b) except -1:
    if cnp.PyArray_DESCR(a) == cnp.PyArray_DESCR(b):
        return True
    return a.dtype == b.dtype or (a.dtype.kind == b.dtype.kind and a.dtype.kind in "US")


cdef inline bint same_but_for_byte_order(cnp.ndarray a, cnp.ndarray b) except -1:
    return same_type(a, b) or np.can_cast(a.dtype, b.dtype, "equiv")


cdef str mismatch(object value, object like, int free):
    cdef cnp.ndarray a = array_of(value), b = array_of(like)
    cdef int axis
    cdef bint same = cnp.PyArray_NDIM(a) == cnp.PyArray_NDIM(b)
    for axis in range(cnp.PyArray_NDIM(a) if same else 0):
        same = same and (axis == free or cnp.PyArray_DIM(a, axis) == cnp.PyArray_DIM(b, axis))
    if not same:
        return f"it has shape {np.shape(a)}, but those before it have {np.shape(b)}"
    if not (same_but_for_byte_order(a, b) or are_like_strings(value, like)):
        return f"it has dtype {a.dtype}, but those before it have {b.dtype}"
    mine, theirs = encoding_of(value), encoding_of(like)
    if mine is not theirs and mine != theirs:
        return f"it has the encoding {mine}, but those before it have {theirs}; quantize them alike"
    return None


cdef bint are_small_twins(list items) noexcept:
    """Whether all are small contiguous arrays of numbers, with one shape and dtype."""
    if not cnp.PyArray_CheckExact(items[0]):
        return False
    cdef cnp.ndarray like = <cnp.ndarray>items[0]
    for item in items:
        if not (
            cnp.PyArray_CheckExact(item)
            and cnp.PyArray_TYPE(<cnp.ndarray>item) == cnp.PyArray_TYPE(like)
            and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>item)
            and cnp.PyArray_SAMESHAPE(<cnp.ndarray>item, like)
        ):
            return False
    return (
        cnp.PyArray_ISNUMBER(like)
        and cnp.PyArray_NDIM(like) < MAX_FAST_RANK
        and cnp.PyArray_NBYTES(like) <= SMALL_BYTES
    )


cdef cnp.ndarray stack_twins(list items, Py_ssize_t rows):
    cdef cnp.ndarray like = <cnp.ndarray>items[0]
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(like), count = len(items), row
    cdef int rank = cnp.PyArray_NDIM(like), axis
    cdef cnp.npy_intp shape[MAX_FAST_RANK]
    shape[0] = rows
    for axis in range(rank):
        shape[axis + 1] = cnp.PyArray_DIM(like, axis)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(rank + 1, shape, cnp.PyArray_TYPE(like), 0)
    cdef char* data = cnp.PyArray_BYTES(out)
    for row in range(count):
        memcpy(data + row * size, cnp.PyArray_DATA(<cnp.ndarray>items[row]), size)
    memset(data + count * size, 0, (rows - count) * size)
    return out


cdef object stack(list items, Py_ssize_t rows, object pad):
    return stack_padded(items, rows, pad, -1 if pad is None else 0)


cdef object stack_padded(list items, Py_ssize_t rows, object pad, int axis):
    """As `stack`, but `pad` extends that `axis` of the items, or none if it is -1."""
    if are_small_twins(items):
        return stack_twins(items, rows)
    out, masked = stack_data(items, rows, pad, axis), first_masked(items)
    if masked is None:
        return in_kind(out, items[0], 1)
    masks = [np.ma.getmaskarray(array_of(item)) for item in items]
    return with_mask(out, stack_data(masks, rows, True, axis), masked)


cdef cnp.ndarray stack_data(list items, Py_ssize_t rows, object pad, int axis):
    like = items[0]
    cdef cnp.ndarray array = array_of(like), out
    cdef bint padded = 0 <= axis < cnp.PyArray_NDIM(array)
    cdef Py_ssize_t row, longest = 0, shortest = 0
    cdef list arrays = [], shape = list(np.shape(array))
    dtype, blank = array.dtype, blank_string(like)
    for item in items:
        problem = mismatch(item, like, axis)
        if problem is not None:
            raise ValueError(f"item {len(arrays)} does not fit the batch: {problem}")
        array = array_of(item)
        if padded:
            longest = shape[axis] = max(longest, cnp.PyArray_DIM(array, axis))
            shortest = min(shortest, cnp.PyArray_DIM(array, axis)) if arrays else longest
        arrays.append(array)
    if dtype.kind in "US":
        dtype = np.result_type(*arrays)
    out = np.empty((rows, *shape), dtype)
    if shortest < longest:
        fill_with(out, pad)
    if rows > len(arrays):
        out[len(arrays):] = np.zeros((), dtype) if blank is None else blank
    cdef bint plain = not dtype.hasobject and dtype.kind not in "UST" and axis <= 0
    for row in range(len(arrays)):
        array = <cnp.ndarray>arrays[row]
        if plain and cnp.PyArray_IS_C_CONTIGUOUS(array) and same_type(array, out):
            copy_memory(
                cnp.PyArray_GETPTR1(out, row), cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
            )
        elif padded:
            out[(row, *[slice(size) for size in np.shape(array)])] = array
        else:
            out[row, ...] = array
    return out


cdef int fill_with(cnp.ndarray batch, object pad) except -1:
    try:
        batch[...] = pad
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(
            f"pad={pad!r} cannot extend items of {batch.dtype} to shape {np.shape(batch)[1:]} "
            f"({error}); give one value that fits, or one for each input"
        ) from None
    return 0


cdef object concatenate(list items, int axis):
    cdef list arrays = [array_of(item) for item in items]
    out, masked = np.concatenate([np.asarray(array) for array in arrays], axis), first_masked(items)
    if masked is None:
        return in_kind(out, items[0], 0)
    return with_mask(out, np.concatenate([np.ma.getmaskarray(a) for a in arrays], axis), masked)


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
