# The functions of dflow.h's table that serve a call: its inputs, its outputs and its params.

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport strcmp

from dflow._core.data cimport Msg, copy_data, count_is_one, release_msg, share_msg
from dflow_node cimport (
    DFLOW_INVALID, DFLOW_MSG_RAW, DFLOW_NO_DTYPE, DFLOW_NO_PARAM, DFLOW_OK, DFLOW_PARAM_DATA,
    DFLOW_PARAM_FLOAT, DFLOW_PARAM_INT, DFLOW_UNSUPPORTED, DFLOW_WRONG_TYPE, dflow_api,
    dflow_context, dflow_msg, dflow_param, dflow_view,
)


cdef extern from *:
    """
    static const char *const df_param_kinds[] = {
        "a bool", "an int", "a float", "a str", "a dtype", "a list", "an array or bytes"};
    """
    const char** PARAM_KINDS "df_param_kinds"


cdef int32_t get_input(dflow_context* context, uint32_t port, dflow_msg** msg) noexcept nogil:
    cdef Context* call = <Context*>context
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
            <Context*>context, DFLOW_WRONG_TYPE, b"input %u is %s, expected a tensor of %s", port,
            found, dtype_name(dtype),
        )
    if code != DFLOW_OK:
        get_view(NULL, view)
        return code
    return get_view(<dflow_msg*>msg, view)


cdef inline int position_of(Context* call, uint32_t port) noexcept nogil:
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
    cdef Context* call = <Context*>context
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
        record_sent(call, position, msg, NULL)
        data[0] = msg.tensor.data
    return code


cdef int32_t emit(dflow_context* context, uint32_t port, dflow_msg* handle) noexcept nogil:
    """The usual case, in which a node passes on its one input, is done here with no call."""
    cdef Context* call = <Context*>context
    cdef Msg* msg = <Msg*>handle
    if (
        call == NULL or not call.active or call.services != NULL or call.by_value or call.count
        or msg == NULL or msg != call.only_input or port >= call.context.outputs
        or not count_is_one(&msg.refs)
    ):
        return emit_any(call, port, msg)
    msg.passed_by = call
    call.sent[0] = Sent(msg, NULL, 0, 0)
    call.count = call.only_row = 1
    return DFLOW_OK


cdef int32_t emit_any(Context* call, uint32_t port, Msg* msg) noexcept nogil:
    cdef Msg* copy
    cdef uint32_t i
    if call == NULL or msg == NULL:
        return null_pointer(call)
    cdef int position = position_of(call, port)
    if position < 0:
        return DFLOW_INVALID
    if call.send != NULL:
        return call.send(call, position, msg)
    if call.services != NULL:
        return send_at_once(call, port, msg)
    if call.by_value:
        copy = share_msg(msg)
        if not copy_data(copy):
            release_msg(copy)
            return no_memory(call, msg.tensor.nbytes)
        call.copied += msg.tensor.nbytes
        record_sent(call, position, copy, NULL)
        return DFLOW_OK
    for i in range(call.context.input_count):
        if call.inputs[i] == msg and msg.passed_by == NULL and count_is_one(&msg.refs):
            msg.passed_by = call
            record_sent(call, position, msg, NULL)
            return DFLOW_OK
    retain_msg(msg)
    record_sent(call, position, share_msg(msg), msg)
    call.has_sources = True
    return DFLOW_OK


cdef int32_t get_param(
    dflow_context* context, const char* name, int32_t kind, const dflow_param** param
) noexcept nogil:
    cdef Context* call = <Context*>context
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


cdef void install_ports(dflow_api* api) noexcept:
    api.input = get_input
    api.read = read
    api.output = output
    api.emit = emit
    api.fail = fail
    api.param = get_param
