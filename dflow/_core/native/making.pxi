# The functions of dflow.h's table that make messages.

from libc.stdint cimport int32_t, int64_t, uintptr_t

from dflow._core.data cimport (
    DF_MAX_RANK, Msg, block_alloc, block_wrap, df_tensor, df_tensor_count, df_tensor_move,
    df_type_size, new_msg, release_msg, share_msg,
)
from dflow_node cimport (
    DFLOW_INVALID, DFLOW_MSG_RAW, DFLOW_NO_DTYPE, DFLOW_OK, dflow_api, dflow_context, dflow_msg,
)


cdef extern from *:
    """
    #include "dflow.h"
    static const char *df_name_of_dtype(int dtype) {
        static const char *const names[] = {
            "float32", "float16", "int8", "int32", "uint8", NULL, "int16", "uint16", "uint32",
            "int64", "uint64", "float64", "bool", "string", [DFLOW_BFLOAT16] = "bfloat16"};
        return dtype >= 0 && dtype <= DFLOW_BFLOAT16 && names[dtype] ? names[dtype] : "no dtype";
    }
    """
    const char* df_name_of_dtype(int dtype) noexcept nogil

cdef enum:
    MAX_ALIGN = 1024


cdef const char* dtype_name(int dtype) noexcept nogil:
    return df_name_of_dtype(dtype)


cdef int32_t describe(
    Context* call, df_tensor* tensor, int32_t dtype, int32_t ndim, const int64_t* shape
) noexcept nogil:
    """Set the dtype, shape and size of a tensor."""
    cdef int axis
    if not 0 <= ndim <= DF_MAX_RANK:
        return refuse(call, DFLOW_INVALID, b"a tensor has 0 to 32 dimensions, not %d", ndim)
    if ndim and shape == NULL:
        return null_pointer(call)
    tensor.dtype = dtype
    tensor.ndim = ndim
    tensor.readonly = tensor.binary = False
    for axis in range(ndim):
        tensor.shape[axis] = shape[axis]
    cdef int64_t count = df_tensor_count(tensor)
    if count < 0:
        return refuse(call, DFLOW_INVALID, b"a shape has a negative dimension, or is too large")
    tensor.nbytes = count * df_type_size(dtype)
    return DFLOW_OK


cdef int32_t describe_numbers(
    Context* call, df_tensor* tensor, int32_t dtype, int32_t ndim, const int64_t* shape
) noexcept nogil:
    if df_type_size(dtype) <= 0:
        return refuse(call, DFLOW_INVALID, b"%d is not the dtype of a number", dtype)
    return describe(call, tensor, dtype, ndim, shape)


cdef Msg* blank(Context* call) noexcept nogil:
    cdef bint has_input = call != NULL and call.context.input_count and not call.context.streams
    cdef Msg* msg = new_msg(&call.inputs[0].header if has_input else NULL)
    msg.header.ret_code = 0
    msg.as_tensor = call != NULL and call.services != NULL
    return msg


cdef int32_t allocate(
    Context* call, df_tensor* tensor, size_t align, dflow_msg** out
) noexcept nogil:
    if align > MAX_ALIGN or align & (align - 1):
        return refuse(call, DFLOW_INVALID, b"align is a power of two up to 1024, not %zu", align)
    tensor.block = block_alloc(tensor.nbytes, align)
    if tensor.block == NULL:
        return no_memory(call, tensor.nbytes)
    tensor.data = tensor.block.data
    cdef Msg* msg = blank(call)
    df_tensor_move(&msg.tensor, tensor)
    if tensor.dtype == DFLOW_NO_DTYPE:
        msg.type = DFLOW_MSG_RAW
    out[0] = <dflow_msg*>msg
    return DFLOW_OK


cdef int32_t new_tensor(
    dflow_context* context, int32_t dtype, int32_t ndim, const int64_t* shape, size_t align,
    dflow_msg** msg,
) noexcept nogil:
    cdef df_tensor tensor
    if msg == NULL:
        return null_pointer(<Context*>context)
    msg[0] = NULL
    return (
        describe_numbers(<Context*>context, &tensor, dtype, ndim, shape)
        or allocate(<Context*>context, &tensor, align, msg)
    )


cdef int32_t new_raw(
    dflow_context* context, size_t size, size_t align, dflow_msg** msg
) noexcept nogil:
    cdef df_tensor tensor
    if msg == NULL:
        return null_pointer(<Context*>context)
    msg[0] = NULL
    tensor.dtype = DFLOW_NO_DTYPE
    tensor.ndim = 0
    tensor.nbytes = size
    tensor.readonly = tensor.binary = False
    return allocate(<Context*>context, &tensor, align, msg)


cdef int32_t new_empty(dflow_context* context, dflow_msg** msg) noexcept nogil:
    if msg == NULL:
        return null_pointer(<Context*>context)
    msg[0] = <dflow_msg*>blank(<Context*>context)
    return DFLOW_OK


cdef int32_t new_shared(
    dflow_context* context, const dflow_msg* source, dflow_msg** out
) noexcept nogil:
    if out != NULL:
        out[0] = NULL
    if source == NULL or out == NULL:
        return null_pointer(<Context*>context)
    cdef Msg* model = blank(<Context*>context)
    cdef Msg* msg = share_msg(<const Msg*>source)
    msg.header = model.header
    msg.as_tensor = msg.as_tensor or (model.as_tensor and msg.origin == NULL)
    release_msg(model)
    out[0] = <dflow_msg*>msg
    return DFLOW_OK


cdef int32_t wrap(
    dflow_context* context, int32_t dtype, int32_t ndim, const int64_t* shape, void* data,
    size_t size, void (*release)(void*) noexcept nogil, void* owner, dflow_msg** out,
) noexcept nogil:
    cdef Context* call = <Context*>context
    cdef df_tensor tensor
    tensor.nbytes = 0  # the compiler cannot see that a refusal is never DFLOW_OK
    if out != NULL:
        out[0] = NULL
    if data == NULL or out == NULL:
        return null_pointer(call)
    cdef int32_t code = describe_numbers(call, &tensor, dtype, ndim, shape)
    if code != DFLOW_OK:
        return code
    if tensor.nbytes > size:
        return refuse(call, DFLOW_INVALID, b"the shape takes %zu bytes of %zu", tensor.nbytes, size)
    if <uintptr_t>data % df_type_size(dtype):
        return refuse(call, DFLOW_INVALID, b"the data is not aligned for %s", dtype_name(dtype))
    tensor.data = data
    tensor.block = block_wrap(data, size, release, owner)
    if tensor.block == NULL:
        return no_memory(call, sizeof(df_tensor))
    cdef Msg* msg = blank(call)
    df_tensor_move(&msg.tensor, &tensor)
    out[0] = <dflow_msg*>msg
    return DFLOW_OK


cdef void install_making(dflow_api* api) noexcept:
    api.new_tensor = new_tensor
    api.new_raw = new_raw
    api.new_empty = new_empty
    api.new_shared = new_shared
    api.wrap = wrap
