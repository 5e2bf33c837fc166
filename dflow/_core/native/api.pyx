"""The functions of dflow.h's table. Each checks all that it is given before it changes anything."""

from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint32_t, uintptr_t
from libc.string cimport memcpy, memset, strcmp

from dflow._core.arrays cimport (
    DF_MAX_RANK, DF_TYPE_STRING, df_tensor, df_tensor_count, df_tensor_move, df_type_size,
)
from dflow._core.buffer cimport block_alloc, block_wrap
from dflow._core.message cimport DF_MAX_USER_DATA, df_header
from dflow._core.native.call cimport Call, fail, record, refuse, retain_msg, take_back
from dflow._core.native.msg cimport (
    Msg, api_table, copy_data, count_is_one, lower_value, new_msg, raise_value, release_msg,
    share_msg,
)
from dflow._core.native.services cimport install, send_at_once
from dflow_node cimport (
    DFLOW_CAPSULE, DFLOW_INVALID, DFLOW_MSG_PICKLED, DFLOW_MSG_RAW, DFLOW_MSG_TENSOR,
    DFLOW_NO_DTYPE, DFLOW_NO_MEMORY, DFLOW_NO_PARAM, DFLOW_OK, DFLOW_PARAM_DATA, DFLOW_PARAM_FLOAT,
    DFLOW_PARAM_INT, DFLOW_UNSUPPORTED, DFLOW_VERSION, DFLOW_WRONG_TYPE, dflow_api, dflow_context,
    dflow_header, dflow_msg, dflow_param, dflow_view,
)

__all__ = ["table"]


cdef extern from *:
    """
    #include "df_header.h"
    #include "dflow.h"
    _Static_assert(sizeof(dflow_header) == sizeof(df_header) &&
                   offsetof(dflow_header, user_data) == offsetof(df_header, user_data),
                   "the public header is copied to and from the runtime's as bytes");

    static const char *df_dtype_name(int dtype) {
        static const char *const names[] = {
            "float32", "float16", "int8", "int32", "uint8", NULL, "int16", "uint16", "uint32",
            "int64", "uint64", "float64", "bool", "string", [DFLOW_BFLOAT16] = "bfloat16"};
        return dtype >= 0 && dtype <= DFLOW_BFLOAT16 && names[dtype] ? names[dtype] : "no dtype";
    }
    static const char *const df_param_kinds[] = {
        "a bool", "an int", "a float", "a str", "a dtype", "a list", "an array or bytes"};
    """
    const char* dtype_name "df_dtype_name"(int dtype) noexcept nogil
    const char** PARAM_KINDS "df_param_kinds"

cdef enum:
    MAX_ALIGN = 1024


cdef inline int32_t null_pointer(Call* call) noexcept nogil:
    return refuse(call, DFLOW_INVALID, b"a pointer given to dflow is NULL")


# A call

cdef int32_t get_input(dflow_context* context, uint32_t port, dflow_msg** msg) noexcept nogil:
    cdef Call* call = <Call*>context
    if msg != NULL:
        msg[0] = NULL
    if call == NULL or msg == NULL:
        return null_pointer(call)
    if port >= context.input_count or context.streams:
        return refuse(
            call, DFLOW_INVALID, b"there is no input %u; the call has %u, so check `inputs`", port,
            0 if context.streams else context.input_count,
        )
    msg[0] = <dflow_msg*>call.inputs[port]
    return DFLOW_OK


cdef int32_t read(
    dflow_context* context, uint32_t port, int32_t dtype, dflow_view* view
) noexcept nogil:
    cdef Msg* msg
    cdef const char* found
    cdef int32_t code = get_input(context, port, <dflow_msg**>&msg)
    if code == DFLOW_OK and dtype != DFLOW_NO_DTYPE and dtype != msg.tensor.dtype:
        found = dtype_name(msg.tensor.dtype)
        if msg.tensor.block == NULL:
            found = b"an empty message"
        elif msg.tensor.dtype == DFLOW_NO_DTYPE:
            found = b"a serialized object"
            if msg.type == DFLOW_MSG_RAW:
                found = b"raw bytes"
        code = refuse(
            <Call*>context, DFLOW_WRONG_TYPE, b"input %u is %s, expected a tensor of %s", port,
            found, dtype_name(dtype),
        )
    if code != DFLOW_OK:
        get_view(NULL, view)
        return code
    return get_view(<dflow_msg*>msg, view)


cdef inline int position_of(Call* call, uint32_t port) noexcept nogil:
    """Which of the function's outputs a port is, if it can take a message now. Else -1."""
    if not call.active:
        refuse(call, DFLOW_INVALID, b"a node can emit only during `process`")
        return -1
    cdef int position = call.positions[port] if port < call.context.outputs else -1
    if position < 0:
        refuse(
            call, DFLOW_INVALID, b"there is no output %u; it has %d, so check `outputs`", port,
            call.outputs,
        )
    elif call.rows[position] and not call.emits_many:
        # This fails the call even if the node carries on, since a message would be lost.
        fail(&call.context, b"it emitted twice on output %u; declare it DFLOW_EMITS_MANY", port)
        return -1
    return position


cdef int32_t output(
    dflow_context* context, uint32_t port, int32_t dtype, int32_t ndim, const int64_t* shape,
    void** data,
) noexcept nogil:
    cdef Call* call = <Call*>context
    cdef Msg* msg
    if data != NULL:
        data[0] = NULL
    if call == NULL or data == NULL:
        return null_pointer(call)
    if call.services != NULL:
        return refuse(call, DFLOW_UNSUPPORTED, b"a UDF's outputs go at once; fill, and then emit")
    cdef int position = position_of(call, port)
    if position < 0:
        return DFLOW_INVALID
    cdef int32_t code = new_tensor(context, dtype, ndim, shape, 0, <dflow_msg**>&msg)
    if code == DFLOW_OK:
        record(call, position, msg, NULL)
        data[0] = msg.tensor.data
    return code


cdef int32_t emit(dflow_context* context, uint32_t port, dflow_msg* handle) noexcept nogil:
    cdef Call* call = <Call*>context
    cdef Msg* msg = <Msg*>handle
    cdef Msg* copy
    cdef uint32_t i
    if call == NULL or msg == NULL:
        return null_pointer(call)
    cdef int position = position_of(call, port)
    if position < 0:
        return DFLOW_INVALID
    if call.services != NULL:
        return send_at_once(call, port, msg)
    if call.by_value:
        copy = share_msg(msg)
        if not copy_data(copy):
            release_msg(copy)
            return no_memory(call, msg.tensor.nbytes)
        call.copied += msg.tensor.nbytes
        record(call, position, copy, NULL)
        return DFLOW_OK
    for i in range(context.input_count):
        if call.inputs[i] == msg and msg.passed_by == NULL and count_is_one(&msg.refs):
            msg.passed_by = call
            record(call, position, msg, NULL)
            return DFLOW_OK
    retain_msg(msg)
    record(call, position, share_msg(msg), msg)
    call.has_sources = True
    return DFLOW_OK


cdef int32_t get_param(
    dflow_context* context, const char* name, int32_t kind, const dflow_param** param
) noexcept nogil:
    cdef Call* call = <Call*>context
    cdef const dflow_param* found
    cdef size_t i
    if param != NULL:
        param[0] = NULL
    if call == NULL or name == NULL or param == NULL:
        return null_pointer(call)
    if not -1 <= kind <= DFLOW_PARAM_DATA:
        return refuse(call, DFLOW_INVALID, b"%d is no kind of param", kind)
    for i in range(call.params.count // 2):
        if strcmp(call.params.items[2 * i].text, name) != 0:
            continue
        found = &call.params.items[2 * i + 1]
        if kind == -1 or kind == found.kind or (
            kind == DFLOW_PARAM_FLOAT and found.kind == DFLOW_PARAM_INT
        ):
            param[0] = found
            return DFLOW_OK
        return refuse(
            call, DFLOW_WRONG_TYPE, b"param '%s' is %s, expected %s", name,
            PARAM_KINDS[found.kind], PARAM_KINDS[kind],
        )
    return refuse(call, DFLOW_NO_PARAM, b"it needs a param '%s'; give that in `params`", name)


# New messages

cdef inline int32_t no_memory(Call* call, size_t size) noexcept nogil:
    return refuse(call, DFLOW_NO_MEMORY, b"cannot allocate %zu bytes", size)


cdef int32_t describe(
    Call* call, df_tensor* tensor, int32_t dtype, int32_t ndim, const int64_t* shape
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
    Call* call, df_tensor* tensor, int32_t dtype, int32_t ndim, const int64_t* shape
) noexcept nogil:
    if df_type_size(dtype) <= 0:
        return refuse(call, DFLOW_INVALID, b"%d is not the dtype of a number", dtype)
    return describe(call, tensor, dtype, ndim, shape)


cdef Msg* blank(Call* call) noexcept nogil:
    cdef bint has_input = call != NULL and call.context.input_count and not call.context.streams
    cdef Msg* msg = new_msg(&call.inputs[0].header if has_input else NULL)
    msg.header.ret_code = 0
    msg.as_tensor = call != NULL and call.services != NULL
    return msg


cdef int32_t allocate(Call* call, df_tensor* tensor, size_t align, dflow_msg** out) noexcept nogil:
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
        return null_pointer(<Call*>context)
    msg[0] = NULL
    return (
        describe_numbers(<Call*>context, &tensor, dtype, ndim, shape)
        or allocate(<Call*>context, &tensor, align, msg)
    )


cdef int32_t new_raw(
    dflow_context* context, size_t size, size_t align, dflow_msg** msg
) noexcept nogil:
    cdef df_tensor tensor
    if msg == NULL:
        return null_pointer(<Call*>context)
    msg[0] = NULL
    tensor.dtype = DFLOW_NO_DTYPE
    tensor.ndim = 0
    tensor.nbytes = size
    tensor.readonly = tensor.binary = False
    return allocate(<Call*>context, &tensor, align, msg)


cdef int32_t new_empty(dflow_context* context, dflow_msg** msg) noexcept nogil:
    if msg == NULL:
        return null_pointer(<Call*>context)
    msg[0] = <dflow_msg*>blank(<Call*>context)
    return DFLOW_OK


cdef int32_t new_shared(
    dflow_context* context, const dflow_msg* source, dflow_msg** out
) noexcept nogil:
    if out != NULL:
        out[0] = NULL
    if source == NULL or out == NULL:
        return null_pointer(<Call*>context)
    cdef Msg* model = blank(<Call*>context)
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
    cdef Call* call = <Call*>context
    cdef df_tensor tensor
    if out != NULL:
        out[0] = NULL
    if data == NULL or out == NULL:
        return null_pointer(call)
    cdef int32_t code = describe_numbers(call, &tensor, dtype, ndim, shape)
    if code != DFLOW_OK:
        return code
    if tensor.nbytes > size:
        return refuse(call, DFLOW_INVALID, b"the shape takes %zu bytes, of %zu", tensor.nbytes, size)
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


# A message

cdef void retain(dflow_msg* msg) noexcept nogil:
    if msg != NULL:
        retain_msg(<Msg*>msg)


cdef void release(dflow_msg* msg) noexcept nogil:
    release_msg(<Msg*>msg)


cdef inline int32_t get_view(const dflow_msg* handle, dflow_view* view) noexcept nogil:
    cdef const Msg* msg = <const Msg*>handle
    cdef int axis
    if view == NULL:
        return DFLOW_INVALID
    if msg == NULL:
        memset(view, 0, sizeof(dflow_view))
        view.dtype = DFLOW_NO_DTYPE
        return DFLOW_INVALID
    view.data = <void*>msg.tensor.data
    view.size = msg.tensor.nbytes
    view.shape = msg.tensor.shape
    view.ndim = msg.tensor.ndim
    view.dtype = msg.tensor.dtype
    view.type = msg.type
    view.writable = not msg.tensor.readonly
    cdef size_t count = msg.tensor.nbytes if msg.tensor.dtype == DFLOW_NO_DTYPE else 1
    for axis in range(msg.tensor.ndim):
        count *= msg.tensor.shape[axis]
    view.count = count
    return DFLOW_OK


cdef int32_t get_header(const dflow_msg* msg, dflow_header* header) noexcept nogil:
    if msg == NULL or header == NULL:
        return DFLOW_INVALID
    memcpy(header, &(<const Msg*>msg).header, sizeof(df_header))
    return DFLOW_OK


cdef int32_t set_header(dflow_msg* handle, const dflow_header* header) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    if msg == NULL or header == NULL or header.user_data_size > DF_MAX_USER_DATA:
        return DFLOW_INVALID
    take_back(msg)
    memcpy(&msg.header, header, sizeof(df_header))
    memset(
        &msg.header.user_data[0] + header.user_data_size, 0,
        DF_MAX_USER_DATA - header.user_data_size,
    )
    return DFLOW_OK


cdef int32_t set_type(dflow_msg* handle, int32_t type) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    if msg == NULL or not 0 <= type <= DFLOW_MSG_PICKLED:
        return DFLOW_INVALID
    if type == DFLOW_MSG_TENSOR and msg.tensor.block != NULL and msg.tensor.dtype == DFLOW_NO_DTYPE:
        return DFLOW_INVALID
    if type != msg.type:
        take_back(msg)
        msg.type = type
        msg.origin = NULL
    return DFLOW_OK


cdef int32_t reshape(dflow_msg* handle, int32_t ndim, const int64_t* shape) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    cdef df_tensor wanted
    if msg == NULL or msg.tensor.dtype == DFLOW_NO_DTYPE:
        return DFLOW_INVALID
    if describe(NULL, &wanted, msg.tensor.dtype, ndim, shape) != DFLOW_OK:
        return DFLOW_INVALID
    if df_tensor_count(&wanted) != df_tensor_count(&msg.tensor):
        return DFLOW_INVALID
    take_back(msg)
    msg.origin = NULL
    msg.tensor.ndim = ndim
    memcpy(msg.tensor.shape, wanted.shape, ndim * sizeof(int64_t))
    return DFLOW_OK


cdef int32_t make_writable(dflow_msg* handle) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    if msg == NULL or msg.tensor.dtype == DF_TYPE_STRING:
        return DFLOW_INVALID
    if not msg.tensor.readonly:
        return DFLOW_OK
    take_back(msg)
    return DFLOW_OK if copy_data(msg) else DFLOW_NO_MEMORY


# For a program that embeds Python

cdef void* to_python(const dflow_msg* msg) except NULL:
    if msg == NULL:
        raise ValueError("to_python was given NULL for a message")
    value = raise_value(<const Msg*>msg)
    Py_INCREF(value)
    return <void*>value


cdef int32_t from_python(void* value, dflow_msg** msg) except 564000:
    if msg != NULL:
        msg[0] = NULL
    if value == NULL or msg == NULL:
        raise ValueError("from_python was given a NULL pointer")
    msg[0] = <dflow_msg*>lower_value(<object>value)
    return DFLOW_OK


cdef void fill(dflow_api* api) noexcept:
    api.version = DFLOW_VERSION
    api.input = get_input
    api.read = read
    api.output = output
    api.emit = emit
    api.fail = fail
    api.param = get_param
    api.new_tensor = new_tensor
    api.new_raw = new_raw
    api.new_empty = new_empty
    api.new_shared = new_shared
    api.wrap = wrap
    api.retain = retain
    api.release = release
    api.view = get_view
    api.get_header = get_header
    api.set_header = set_header
    api.set_type = set_type
    api.reshape = reshape
    api.make_writable = make_writable
    api.to_python = to_python
    api.from_python = from_python
    install(api)


fill(api_table())
table = PyCapsule_New(api_table(), DFLOW_CAPSULE, NULL)
