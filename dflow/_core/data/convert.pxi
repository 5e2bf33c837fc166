# Decides how a Python value becomes a plain C tensor, and explains why when it cannot.

from cpython.buffer cimport PyObject_CheckBuffer

import numpy as np

from dflow.dtypes import DType
from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID, DfException

cdef type ndarray = np.ndarray


cdef bint starts_with_string(object data) except -1:
    for _ in range(32):
        if not isinstance(data, (list, tuple)) or not data:
            break
        data = data[0]
    return isinstance(data, (str, bytes))


cdef int copy_value(object data, df_tensor* out) except -1:
    if isinstance(data, ndarray):
        array = data
    elif starts_with_string(data):
        return pack_strings(data, out)
    elif PyObject_CheckBuffer(data) and hasattr(type(data), "__array__"):
        array = data.__array__()  # NumPy would take the buffer, which calls bfloat16 uint16
    else:
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise DfException(f"the data has no one shape: {error}", SHAPE_INVALID) from None
    if array_type(array) < 0 and array.dtype.kind in "USOT":
        # From a list, NumPy would have turned numbers among the strings into text.
        return pack_strings(data if isinstance(data, (list, tuple)) else array, out)
    return copy_array(array, out)


cdef int share_value(object data, df_tensor* out) except -1:
    if isinstance(data, ndarray):
        array = data
    elif PyObject_CheckBuffer(data):
        export = memoryview(data)  # pins the memory: a bytearray cannot be resized under it
        if export.format.lstrip("@=<") == "c":
            array = np.asarray(export).view(np.uint8)
        else:
            array = np.asarray(export)
    elif hasattr(data, "__dlpack__"):
        return import_dlpack(data, out)
    else:
        raise TypeError(
            f"{type(data).__name__} has no memory to share through the buffer protocol or "
            "DLPack; Tensor(data) copies it"
        )
    if borrow_array(array, out):
        return 0

    if array.dtype.kind in "USOT":
        raise DfException(
            f"cannot share an array of dtype {array.dtype}; Tensor(data) copies strings",
            DATATYPE_INVALID,
        )
    out.dtype = DType.from_numpy(array.dtype).dtype  # raises for a type that no tensor holds
    set_shape(out, array.shape)  # raises for too many dimensions
    fault = "C-contiguous" if array.dtype.isnative else "in this machine's byte order"
    raise DfException(f"cannot share memory that is not {fault}; Tensor(data) copies it")


cdef object string_array(const df_tensor* tensor):
    cdef list items = unpack_strings(tensor)
    nul = b"\0" if tensor.binary else "\0"
    dtype = bytes if tensor.binary else str
    for item in items:
        if item.endswith(nul):
            dtype = object
            break
    return np.array(items, dtype=dtype).reshape(shape_of(tensor))
