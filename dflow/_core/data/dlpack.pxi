# DLPack 1.0 and its unversioned predecessor, in both directions, for CPU memory.

from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t
from libc.stdlib cimport calloc, free

from dflow.errors import DATATYPE_INVALID, DfException


cdef extern from "Python.h":
    # A capsule's destructor gets an object with no references left, which must not be counted.
    object PyCapsule_New(void* pointer, const char* name, void (*destroy)(PyObject*) noexcept)
    bint dying_capsule_is "PyCapsule_IsValid"(PyObject* capsule, const char* name)
    void* dying_capsule_pointer "PyCapsule_GetPointer"(PyObject* capsule, const char* name)


cdef struct dl_tensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t queues
    int64_t* shape
    int64_t* strides  # in elements; NULL means row-major
    uint64_t byte_offset


cdef struct dl_legacy:
    dl_tensor tensor
    void* context
    void (*deleter)(dl_legacy*) noexcept nogil


cdef struct dl_versioned:
    uint32_t major
    uint32_t minor
    void* context
    void (*deleter)(dl_versioned*) noexcept nogil
    uint64_t flags
    dl_tensor tensor


cdef struct exported:
    dl_legacy legacy
    dl_versioned versioned
    df_tensor tensor
    int64_t strides[32]


cdef enum:
    FLAG_READ_ONLY = 1
    FLAG_COPIED = 2

cdef enum:
    CODE_INT = 0
    CODE_UINT = 1
    CODE_FLOAT = 2
    CODE_BFLOAT = 4
    CODE_BOOL = 6

cdef const char* LEGACY = b"dltensor"
cdef const char* VERSIONED = b"dltensor_versioned"


cdef int type_code(int dtype) noexcept:
    if dtype in (DF_TYPE_FLOAT16, DF_TYPE_FLOAT, DF_TYPE_DOUBLE):
        return CODE_FLOAT
    if dtype in (DF_TYPE_INT8, DF_TYPE_INT16, DF_TYPE_INT32, DF_TYPE_INT64):
        return CODE_INT
    if dtype == DF_TYPE_BF16:
        return CODE_BFLOAT
    return CODE_BOOL if dtype == DF_TYPE_BOOL else CODE_UINT


# The deleters run on any thread, even after Python has gone.
cdef void free_export(void* context) noexcept nogil:
    df_tensor_release(&(<exported*>context).tensor)
    free(context)


cdef void delete_legacy(dl_legacy* managed) noexcept nogil:
    free_export(managed.context)


cdef void delete_versioned(dl_versioned* managed) noexcept nogil:
    free_export(managed.context)


cdef void destroy_capsule(PyObject* capsule) noexcept:
    """Calls the deleter, unless a consumer has renamed the capsule and so taken that duty."""
    cdef dl_legacy* legacy
    cdef dl_versioned* versioned
    if dying_capsule_is(capsule, VERSIONED):
        versioned = <dl_versioned*>dying_capsule_pointer(capsule, VERSIONED)
        if versioned.deleter != NULL:
            versioned.deleter(versioned)
    elif dying_capsule_is(capsule, LEGACY):
        legacy = <dl_legacy*>dying_capsule_pointer(capsule, LEGACY)
        if legacy.deleter != NULL:
            legacy.deleter(legacy)


cdef object export_dlpack(const df_tensor* tensor, bint versioned, bint copied):
    if tensor.readonly and not versioned:
        raise BufferError(
            "the tensor is read-only, which only DLPack 1.0 and later can say; "
            "upgrade the consumer, or give it a copy"
        )
    cdef exported* export = <exported*>calloc(1, sizeof(exported))
    if export == NULL:
        raise MemoryError
    df_tensor_share(&export.tensor, tensor)
    cdef int64_t stride = 1
    for axis in reversed(range(tensor.ndim)):
        export.strides[axis] = stride
        stride *= tensor.shape[axis] or 1
    cdef dl_tensor described = dl_tensor(
        tensor.data, DLPACK_CPU, 0, tensor.ndim, type_code(tensor.dtype),
        8 * df_type_size(tensor.dtype), 1, &export.tensor.shape[0], &export.strides[0], 0,
    )
    cdef uint64_t flags = FLAG_READ_ONLY * tensor.readonly | FLAG_COPIED * copied
    export.legacy = dl_legacy(described, export, delete_legacy)
    export.versioned = dl_versioned(1, 0, export, delete_versioned, flags, described)
    try:
        if versioned:
            return PyCapsule_New(&export.versioned, VERSIONED, destroy_capsule)
        return PyCapsule_New(&export.legacy, LEGACY, destroy_capsule)
    except BaseException:
        free_export(export)
        raise


cdef int check_device(int device_type) except -1:
    if device_type != DLPACK_CPU:
        raise DfException(
            f"only CPU memory can be shared, not that of DLPack device type {device_type}; "
            "move the data to the CPU first"
        )
    return 0


cdef int describe_for_dlpack(const dl_tensor* source, df_tensor* out) except -1:
    check_device(source.device_type)
    for dtype in range(DF_TYPE_END):
        if (
            source.queues == 1
            and 0 < 8 * df_type_size(dtype) == source.bits
            and type_code(dtype) == source.code
        ):
            break
    else:
        raise DfException(
            f"a tensor cannot hold DLPack type code {source.code} of {source.bits} bits; "
            "convert the data first",
            DATATYPE_INVALID,
        )
    out.dtype = dtype
    out.binary = False
    cdef int64_t count = set_shape(out, [source.shape[axis] for axis in range(source.ndim)])
    cdef int64_t stride = 1
    if source.strides != NULL and count:
        for axis in reversed(range(out.ndim)):
            if out.shape[axis] != 1 and source.strides[axis] != stride:
                raise DfException(
                    "cannot share memory that is not C-contiguous; Tensor(data) copies it"
                )
            stride *= out.shape[axis]
    out.nbytes = count * df_type_size(dtype)
    # An empty tensor may have no address, which NumPy would take as a request to allocate.
    out.data = <char*>source.data + source.byte_offset if source.data != NULL else <char*>source
    return 0


cdef int import_dlpack(object producer, df_tensor* out) except -1:
    cdef dl_legacy* legacy
    cdef dl_versioned* versioned
    check_device(producer.__dlpack_device__()[0])
    try:
        capsule = producer.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = producer.__dlpack__()

    # The producer's deleter may want the GIL, so a capsule of our own calls it when it dies.
    if PyCapsule_IsValid(capsule, VERSIONED):
        versioned = <dl_versioned*>PyCapsule_GetPointer(capsule, VERSIONED)
        if versioned.major != 1:
            raise DfException(f"DLPack {versioned.major} is not supported; version 1 is")
        if versioned.flags & FLAG_COPIED:
            raise DfException("the object gave a copy, not its memory; use Tensor(data)")
        describe_for_dlpack(&versioned.tensor, out)
        out.readonly = versioned.flags & FLAG_READ_ONLY
        owner = PyCapsule_New(versioned, VERSIONED, destroy_capsule)
        PyCapsule_SetName(capsule, b"used_dltensor_versioned")
    elif PyCapsule_IsValid(capsule, LEGACY):
        legacy = <dl_legacy*>PyCapsule_GetPointer(capsule, LEGACY)
        describe_for_dlpack(&legacy.tensor, out)
        out.readonly = False
        owner = PyCapsule_New(legacy, LEGACY, destroy_capsule)
        PyCapsule_SetName(capsule, b"used_dltensor")
    else:
        raise DfException(f"__dlpack__ gave {capsule!r}, which is not an unused DLPack capsule")
    out.block = block_owned_by(owner, out.data, out.nbytes)
    return 0
