# Arrays and tensors in a packet: by reference if they lie in the pool, else copied once.

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from dflow._core.data cimport (
    DF_MAX_RANK, DF_TYPE_STRING, Tensor, adopt_tensor, allocate, block_wrap, borrow_tensor,
    copy_memory, df_tensor, df_tensor_count, df_tensor_release, df_type_size,
)
from dflow.transport.shared._memory cimport Region, region_release, region_retain

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # Steals the reference to `dtype`.
    object PyArray_NewFromDescr(
        PyTypeObject* kind, void* dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, PyObject* parent,
    )
    void* descr_of "PyArray_DESCR"(cnp.ndarray array)
    bint has_references "PyDataType_REFCHK"(cnp.dtype dtype)

cdef enum:
    MAX_NDIM = 64

cdef struct ArrayHead:  # then the shape; then, if `strided`, the strides and the first's offset
    int type_number
    unsigned char ndim
    unsigned char writable
    unsigned char fortran
    unsigned char strided

cdef tuple BUILTIN_DTYPES = tuple([
    cnp.PyArray_DescrFromType(number)
    if number < cnp.NPY_OBJECT or number == cnp.NPY_FLOAT16 else None
    for number in range(cnp.NPY_FLOAT16 + 1)
])


cdef bint holds_objects(object array) noexcept:
    return has_references(<cnp.dtype>descr_of(<cnp.ndarray>array))


cdef bint has_builtin_dtype(object array) noexcept:
    """Whether an ndarray's dtype need not be sent apart."""
    cdef int number = cnp.PyArray_TYPE(<cnp.ndarray>array)
    if not 0 <= number <= cnp.NPY_FLOAT16 or BUILTIN_DTYPES[number] is None:
        return False
    # An unpickled dtype equals the builtin one without being it.
    return descr_of(<cnp.ndarray>array) == <void*>BUILTIN_DTYPES[number] or (
        cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>array)
        and array.dtype.metadata is None
        and array.dtype.names is None
    )


cdef cnp.ndarray new_array(
    void* dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, char* data, bint fortran
):
    """A writable array over `data`, or with NULL over memory of its own."""
    cdef int flags = cnp.NPY_ARRAY_F_CONTIGUOUS if fortran else 0
    if data:
        flags |= cnp.NPY_ARRAY_WRITEABLE
    Py_INCREF(<object>dtype)
    return PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, strides, data, flags, NULL)


cdef size_t extent_of(cnp.ndarray array, int64_t* below) noexcept:
    """The bytes from an array's lowest to its highest, and how many lie below its first."""
    cdef int64_t above = cnp.PyArray_ITEMSIZE(array), reach
    cdef int axis
    below[0] = 0
    if cnp.PyArray_SIZE(array) == 0:
        return 0
    for axis in range(cnp.PyArray_NDIM(array)):
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        if reach < 0:
            below[0] -= reach
        else:
            above += reach
    return below[0] + above


cdef int put_array(Packer packer, object value) except -1:
    cdef cnp.ndarray array = <cnp.ndarray>value
    cdef char* data = cnp.PyArray_BYTES(array)
    cdef int64_t below = 0
    cdef size_t extent = extent_of(array, &below), size = cnp.PyArray_NBYTES(array)
    cdef Region* region = NULL
    if not cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA):
        region = packer.find(data - below, extent)
    cdef int index = packer.hold(region, data - below, extent, 0) if region else -1
    cdef bint in_c_order = cnp.PyArray_IS_C_CONTIGUOUS(array)
    cdef ArrayHead head = ArrayHead(
        cnp.PyArray_TYPE(array),
        cnp.PyArray_NDIM(array),
        cnp.PyArray_ISWRITEABLE(array),
        not in_c_order and cnp.PyArray_IS_F_CONTIGUOUS(array),
        index >= 0,
    )
    packer.put(&head, sizeof(head))
    packer.put(cnp.PyArray_DIMS(array), head.ndim * sizeof(cnp.npy_intp))
    if head.strided:
        packer.put(cnp.PyArray_STRIDES(array), head.ndim * sizeof(cnp.npy_intp))
        packer.put_number(below)
        return packer.put_number(index)
    if in_c_order or head.fortran:
        return packer.put_copy(data, size, INLINE_ARRAY_BYTES)
    data = packer.make_room(size, INLINE_ARRAY_BYTES)
    target = new_array(descr_of(array), head.ndim, cnp.PyArray_DIMS(array), NULL, data, False)
    return cnp.PyArray_CopyInto(target, array)


cdef object get_array(Unpacker unpacker, object dtype):
    """`dtype` is None for a builtin one."""
    cdef ArrayHead head
    cdef cnp.npy_intp shape[MAX_NDIM]
    cdef cnp.npy_intp strides[MAX_NDIM]
    cdef int64_t first = 0, below = 0
    cdef size_t size = 0
    unpacker.get(&head, sizeof(head))
    if dtype is None and 0 <= head.type_number <= cnp.NPY_FLOAT16:
        dtype = BUILTIN_DTYPES[head.type_number]
    if head.ndim > MAX_NDIM or not isinstance(dtype, cnp.dtype):
        garbled()
    unpacker.get(shape, head.ndim * sizeof(cnp.npy_intp))
    if head.strided:
        unpacker.get(strides, head.ndim * sizeof(cnp.npy_intp))
        first = unpacker.get_number()
    cdef const char* data = unpacker.get_span(&size)
    cdef cnp.ndarray array = new_array(
        <void*>dtype, head.ndim, shape, &strides[0] if head.strided else NULL,
        NULL if unpacker.lease is None else <char*>data + first, head.fortran,
    )
    if size and (extent_of(array, &below) != size or below != first):
        garbled()
    if unpacker.lease is None:
        copy_memory(cnp.PyArray_DATA(array), data, size)
    else:
        cnp.set_array_base(array, unpacker.lease)
    if not head.writable:
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef int put_tensor(Packer packer, Tensor value) except -1:
    """All but the encoding."""
    cdef df_tensor tensor
    borrow_tensor(value, &tensor)
    try:
        packer.put_byte(tensor.dtype)
        packer.put_byte(tensor.readonly)
        packer.put_byte(tensor.binary)
        packer.put_byte(tensor.ndim)
        packer.put(tensor.shape, tensor.ndim * sizeof(int64_t))
        return packer.put_buffer(<char*>tensor.data, tensor.nbytes)
    finally:
        df_tensor_release(&tensor)


cdef Tensor get_tensor(Unpacker unpacker, object encoding):
    cdef df_tensor tensor
    cdef size_t size = 0
    tensor.dtype = unpacker.get_byte()
    cdef bint readonly = unpacker.get_byte()
    tensor.binary = unpacker.get_byte()
    tensor.ndim = unpacker.get_byte()
    if tensor.ndim > DF_MAX_RANK or df_type_size(tensor.dtype) < 0:
        garbled()
    unpacker.get(tensor.shape, tensor.ndim * sizeof(int64_t))
    cdef const char* data = unpacker.get_span(&size)
    cdef int64_t count = df_tensor_count(&tensor)
    if count < 0 or (
        tensor.dtype != DF_TYPE_STRING and size != <size_t>count * df_type_size(tensor.dtype)
    ):
        garbled()
    if unpacker.lease is None or unpacker.lease.region == NULL:
        allocate(&tensor, size)
        copy_memory(tensor.data, data, size)
    else:
        tensor.data, tensor.nbytes = <void*>data, size
        tensor.block = block_wrap(tensor.data, size, release_block_region, unpacker.lease.region)
        if tensor.block == NULL:
            raise MemoryError
        region_retain(unpacker.lease.region)
    tensor.readonly = readonly
    cdef Tensor result = adopt_tensor(&tensor)
    result.encoding = encoding
    return result


cdef void release_block_region(void* region) noexcept nogil:
    region_release(<Region*>region)
