# Moves numbers between plain C tensors and NumPy arrays, through NumPy's C API.

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.string cimport strcmp

from operator import index

from dflow.dtypes import DT_BF16, DTYPES, DType
from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID, DfException


cdef extern from "numpy/arrayobject.h":
    ctypedef struct descr_fields "PyArray_Descr":
        PyTypeObject* typeobj
        char kind

    PyTypeObject PyArray_Type
    descr_fields* descr_of "PyArray_DESCR"(cnp.ndarray array)
    # Both steal a reference: to the dtype, and to the base.
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape,
        const cnp.npy_intp* strides, void* data, int flags, PyObject* prototype,
    )
    int PyArray_SetBaseObject(cnp.ndarray array, object base) except -1


cdef tuple NUMPY_DTYPES = tuple([
    DTYPES[number].to_numpy() if number in DTYPES and number != DF_TYPE_BF16 else None
    for number in range(DF_TYPE_END)
])

# By NumPy's type number, of which `long` and `long long` have one each.
cdef signed char TYPE_BY_NUMBER[32]


cdef int fill_type_table() except -1:
    for number in range(32):
        TYPE_BY_NUMBER[number] = -1
    for letter in "?bBhHiIlLqQefd":
        dtype = cnp.dtype(letter)
        TYPE_BY_NUMBER[<int>dtype.num] = DType.from_numpy(dtype).dtype
    return 0


fill_type_table()


cdef int array_type(object array) noexcept:
    cdef int number = cnp.PyArray_TYPE(<cnp.ndarray>array)
    if 0 <= number < 32:
        return TYPE_BY_NUMBER[number]
    cdef PyTypeObject* scalar = descr_of(<cnp.ndarray>array).typeobj
    if scalar != NULL and strcmp(scalar.tp_name, b"ml_dtypes.bfloat16") == 0:
        return DF_TYPE_BF16
    return DF_TYPE_BF16 if scalar != NULL and strcmp(scalar.tp_name, b"bfloat16") == 0 else -1


cdef object numpy_dtype(int dtype):
    return DT_BF16.to_numpy() if dtype == DF_TYPE_BF16 else NUMPY_DTYPES[dtype]


cdef int check_rank(Py_ssize_t rank) except -1:
    if rank > DF_MAX_RANK:
        raise DfException(
            f"a tensor has at most {DF_MAX_RANK} dimensions, not {rank}", SHAPE_INVALID
        )
    return 0


cdef inline int64_t set_plain_shape(df_tensor* tensor, object shape) except -2:
    """As set_shape for a list or tuple of int that is valid. -1 for anything else."""
    cdef int overflow, rank = 0
    if type(shape) is not list and type(shape) is not tuple:
        return -1
    for size in shape:
        if type(size) is not int or rank == DF_MAX_RANK:
            return -1
        tensor.shape[rank] = PyLong_AsLongLongAndOverflow(size, &overflow)  # -1 if it overflows
        rank += 1
    tensor.ndim = rank
    return df_tensor_count(tensor)


cdef int64_t set_shape(df_tensor* tensor, object shape) except -1:
    cdef list sizes
    cdef int64_t count = set_plain_shape(tensor, shape)
    if count >= 0:
        return count
    try:
        sizes = [size if type(size) is int else index(size) for size in shape]
    except TypeError:
        raise DfException(
            f"shape must be a list or tuple of int, not {shape!r}", SHAPE_INVALID
        ) from None
    check_rank(len(sizes))
    tensor.ndim = len(sizes)
    for axis in range(tensor.ndim):
        size = sizes[axis]
        if size < 0:
            raise DfException(f"shape {sizes} has a negative dimension", SHAPE_INVALID)
        tensor.shape[axis] = size if size < 2**63 else -1
    count = df_tensor_count(tensor)
    if count < 0:
        raise DfException(
            f"shape {sizes} is too large: its size in bytes overflows 63 bits", SHAPE_INVALID
        )
    return count


cdef tuple shape_of(const df_tensor* tensor):
    return tuple([tensor.shape[axis] for axis in range(tensor.ndim)])


cdef int allocate(df_tensor* tensor, size_t nbytes) except -1:
    tensor.block = block_alloc(nbytes, 0)
    if tensor.block == NULL:
        raise MemoryError(f"cannot allocate {nbytes} bytes for a tensor")
    tensor.data = tensor.block.data
    tensor.nbytes = nbytes
    tensor.readonly = False
    return 0


cdef inline bint is_plain(cnp.ndarray array) noexcept:
    return cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISNOTSWAPPED(array)


cdef inline void describe(cnp.ndarray array, int dtype, df_tensor* out) noexcept:
    cdef int axis
    out.dtype = dtype
    out.binary = False
    out.ndim = cnp.PyArray_NDIM(array)
    out.nbytes = df_type_size(dtype)
    for axis in range(out.ndim):
        out.shape[axis] = cnp.PyArray_DIM(array, axis)
        out.nbytes *= out.shape[axis]


cdef int borrow_array(object array, df_tensor* out) except -1:
    cdef cnp.ndarray source = <cnp.ndarray>array
    cdef int dtype = array_type(array)
    if dtype < 0 or not is_plain(source) or cnp.PyArray_NDIM(source) > DF_MAX_RANK:
        return 0
    describe(source, dtype, out)
    out.data = cnp.PyArray_DATA(source)
    out.readonly = not cnp.PyArray_ISWRITEABLE(source)
    out.block = block_owned_by(array, out.data, out.nbytes)
    return 1


cdef int copy_array(object array, df_tensor* out) except -1:
    cdef cnp.ndarray source = <cnp.ndarray>array
    cdef int dtype = array_type(array)
    if dtype < 0:
        DType.from_numpy(array.dtype)  # raises, and lists the types that there are
        raise DfException(f"dtype {array.dtype} is not a type of number", DATATYPE_INVALID)
    check_rank(cnp.PyArray_NDIM(source))
    describe(source, dtype, out)
    allocate(out, out.nbytes)
    if is_plain(source):
        copy_memory(out.data, cnp.PyArray_DATA(source), out.nbytes)
        return 0
    try:
        array_over(out, None)[...] = array
    except BaseException:
        df_tensor_release(out)
        raise
    return 0


cdef object array_over(const df_tensor* tensor, object owner):
    cdef cnp.npy_intp shape[32]
    cdef int axis
    for axis in range(tensor.ndim):
        shape[axis] = tensor.shape[axis]
    dtype = numpy_dtype(tensor.dtype)
    Py_INCREF(dtype)
    array = PyArray_NewFromDescr(
        &PyArray_Type, <cnp.dtype>dtype, tensor.ndim, shape, NULL, tensor.data,
        cnp.NPY_ARRAY_CARRAY_RO if tensor.readonly else cnp.NPY_ARRAY_CARRAY, NULL,
    )
    if owner is not None:
        Py_INCREF(owner)
        PyArray_SetBaseObject(<cnp.ndarray>array, owner)
    return array
