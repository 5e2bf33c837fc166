# The functions of dflow.h's table that go through Python: the log, and a UDF's line to its graph.
#
# Each takes the GIL. An exception on the way fails the call in progress, with its text.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from dflow._core.data cimport FlowMsg, Msg, message_from_native, native_from_message, release_msg
from dflow._core.engine cimport Job, this_thread
from dflow._core.system cimport raise_later
from dflow_node cimport (
    DFLOW_CLOSING, DFLOW_FAILED, DFLOW_INVALID, DFLOW_OK, DFLOW_UNSUPPORTED, dflow_api,
    dflow_context, dflow_grid, dflow_msg,
)

from dflow._core.engine.outcomes import summary
from dflow._core.engine.signals import is_interrupt
from dflow.errors import DfAbortException, logger

cdef dict hooks = {}


def set_log(enabled, write):
    """Have the log's functions call `enabled(level)` and `write(level, text)`."""
    hooks.update(enabled=enabled, write=write)


cdef int32_t log_enabled(int32_t level) noexcept nogil:
    with gil:
        return bool(hooks and hooks["enabled"](level))


cdef void log(int32_t level, const char* text) noexcept nogil:
    with gil:
        if hooks and text != NULL:
            hooks["write"](level, text.decode("utf-8", "replace"))


cdef int32_t check(dflow_context* context, bint given) noexcept nogil:
    if context == NULL or not given:
        return null_pointer(<Context*>context)
    if (<Context*>context).services == NULL:
        return refuse(<Context*>context, DFLOW_UNSUPPORTED, b"only a flow_func class can do that")
    return DFLOW_OK


cdef inline object services(dflow_context* context):
    return <object>(<Context*>context).services


cdef int32_t failed(dflow_context* context, object error) noexcept:
    if isinstance(error, DfAbortException):
        return DFLOW_CLOSING
    cdef bytes text = summary(error).encode("utf-8", "replace")
    if is_interrupt(error):
        raise_later(error)
    return fail(context, b"%s", <const char*>text)


cdef bint are_messages(dflow_msg* const* msgs, size_t count) noexcept nogil:
    cdef size_t i
    for i in range(count):
        if msgs == NULL or msgs[i] == NULL:
            return False
    return True


cdef list raise_all(dflow_msg* const* msgs, size_t count):
    return [message_from_native(<const Msg*>msgs[i]) for i in range(count)]


cdef tuple raise_grid(const dflow_grid* grid):
    cdef size_t i
    cells = [(grid.positions[2 * i], grid.positions[2 * i + 1]) for i in range(grid.position_count)]
    return grid.policy, grid.rows, grid.columns, cells


cdef int32_t send_in_call(
    Context* call, uint32_t port, dflow_msg* const* msgs, size_t count, const dflow_grid* grid
) noexcept with gil:
    """The services send for the thread's job, so another thread of the UDF's borrows that."""
    cdef Job* own = this_thread().job
    this_thread().job = call.job
    try:
        if grid == NULL:
            return services(&call.context).send(port, message_from_native(<const Msg*>msgs[0]))
        return services(&call.context).emit_balanced(port, raise_all(msgs, count), raise_grid(grid))
    except BaseException as error:
        return failed(&call.context, error)
    finally:
        this_thread().job = own


cdef int32_t send_at_once(Context* call, uint32_t port, const Msg* msg) noexcept nogil:
    return send_in_call(call, port, <dflow_msg**>&msg, 1, NULL)


cdef int32_t emit_late(
    const dflow_context* context, uint32_t function, uint32_t port, dflow_msg* const* msgs,
    size_t count, const dflow_grid* grid,
) noexcept nogil:
    """Writes to no context, since each may be in a call on another thread."""
    if context == NULL or function >= context.function_count or not are_messages(msgs, count):
        return DFLOW_INVALID
    if grid != NULL and grid.positions == NULL and grid.position_count:
        return DFLOW_INVALID
    cdef Context* call = <Context*>context - context.function + function
    return DFLOW_UNSUPPORTED if call.services == NULL else send_late(call, port, msgs, count, grid)


cdef int32_t send_late(
    Context* call, uint32_t port, dflow_msg* const* msgs, size_t count, const dflow_grid* grid
) noexcept with gil:
    cdef size_t i
    try:
        messages = raise_all(msgs, count)
        for i in range(count):
            if (<const Msg*>msgs[i]).origin == NULL:
                messages[i].get_tensor()  # one made with no context would be an ndarray
        balance = None if grid == NULL else raise_grid(grid)
        return services(&call.context).emit_late(port, messages, balance)
    except DfAbortException:
        return DFLOW_CLOSING
    except BaseException as error:
        name = call.context.name.decode("utf-8", "replace")
        logger().error("node %r cannot send on output %d: %s", name, port, summary(error))
        return DFLOW_FAILED


cdef int32_t dequeue(
    dflow_context* context, uint32_t port, int32_t timeout_ms, dflow_msg** msg
) noexcept nogil:
    if msg != NULL:
        msg[0] = NULL
    cdef int32_t code = check(context, msg != NULL)
    if code != DFLOW_OK or not context.streams or port >= context.input_count:
        return code or DFLOW_INVALID
    with gil:
        try:
            code, message = services(context).dequeue(port, timeout_ms)
            if message is not None:
                msg[0] = <dflow_msg*>native_from_message(<FlowMsg?>message)
            return code
        except BaseException as error:
            return failed(context, error)


cdef int32_t queue_state(
    dflow_context* context, uint32_t port, int64_t* depth, int64_t* size
) noexcept nogil:
    cdef int32_t code = check(context, depth != NULL and size != NULL)
    if code != DFLOW_OK or not context.streams or port >= context.input_count:
        return code or DFLOW_INVALID
    with gil:
        try:
            depth[0], size[0] = services(context).queue_state(port)
            return DFLOW_OK
        except BaseException as error:
            return failed(context, error)


cdef int32_t invoke(
    dflow_context* context, const char* key, dflow_msg* const* inputs, size_t count,
    int32_t timeout_ms, void (*take)(void*, dflow_msg*) noexcept nogil, void* user,
) noexcept nogil:
    cdef Msg* output
    cdef int32_t code = check(context, key != NULL and take != NULL and are_messages(inputs, count))
    if code != DFLOW_OK:
        return code
    with gil:
        try:
            code, outputs = services(context).invoke(
                key.decode("utf-8", "replace"), raise_all(inputs, count), timeout_ms
            )
            for message in outputs:
                output = native_from_message(<FlowMsg?>message)
                take(user, <dflow_msg*>output)
                release_msg(output)
            return code
        except BaseException as error:
            return failed(context, error)


cdef int32_t emit_balanced(
    dflow_context* context, uint32_t port, dflow_msg* const* msgs, size_t count, int32_t policy,
    int32_t rows, int32_t columns, const int32_t* positions, size_t position_count,
) noexcept nogil:
    cdef int32_t code = check(
        context, are_messages(msgs, count) and (positions != NULL or position_count == 0)
    )
    cdef dflow_grid grid = dflow_grid(policy, rows, columns, positions, position_count)
    return code or send_in_call(<Context*>context, port, msgs, count, &grid)


cdef int32_t raise_exception(
    dflow_context* context, int32_t exception, uint64_t context_id
) noexcept nogil:
    cdef int32_t code = check(context, True)
    if code != DFLOW_OK:
        return code
    with gil:
        try:
            (<Context*>context).has_raised = True
            services(context).raise_exception(exception, context_id)
            return DFLOW_OK
        except BaseException as error:
            return failed(context, error)


cdef int32_t get_exception(
    dflow_context* context, int32_t* exception, uint64_t* context_id
) noexcept nogil:
    cdef int32_t code = check(context, exception != NULL and context_id != NULL)
    if code != DFLOW_OK:
        return code
    with gil:
        try:
            found, exception[0], context_id[0] = services(context).get_exception()
            return DFLOW_OK if found else DFLOW_FAILED
        except BaseException as error:
            return failed(context, error)


cdef void install_services(dflow_api* api) noexcept:
    api.log_enabled = log_enabled
    api.log = log
    api.dequeue = dequeue
    api.queue_state = queue_state
    api.invoke = invoke
    api.emit_balanced = emit_balanced
    api.emit_late = emit_late
    api.raise_exception = raise_exception
    api.get_exception = get_exception
