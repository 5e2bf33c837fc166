# What a dflow_context is, and one call of a node's `process`. None of this needs the GIL.

from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, uint32_t

from dflow._core.data cimport Msg, count_up, release_msg
from dflow._core.engine cimport Job
from dflow_node cimport (
    DFLOW_FAILED, DFLOW_INVALID, DFLOW_NO_MEMORY, DFLOW_OK, dflow_context, dflow_param,
)


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)


cdef struct Sent:
    Msg* msg  # owned
    Msg* source  # owned until the call ends: the node's message, of which `msg` is a copy; or NULL
    int port  # among the function's outputs
    int row  # how many were sent on that port before it


cdef struct Context:
    dflow_context context
    int32_t (*process)(dflow_context*, void*) noexcept nogil
    void* state
    Msg** inputs  # owned, but for one that is passed on
    Sent* sent
    Context* following  # the next node's, if a job may run on into it
    int count, capacity
    int outputs
    int* positions  # by port of the node: which of the function's outputs it is, or -1
    int* rows  # by output: how many were sent
    bint active, emits_many, by_value, has_sources
    bint failed  # whatever `process` returns
    Sent first_sent  # these four serve as the arrays above while they are enough, to save misses
    Msg* only_input
    int only_position, only_row
    int32_t error_code  # what `error` is the text of
    char* error
    size_t copied

    const dflow_param* params  # a list of names and values in turn
    PyObject* services  # borrowed: a UDF's line to its graph, or NULL
    int32_t (*send)(Context*, int position, const Msg*) noexcept nogil  # in place of the services'
    Job* job  # of a UDF's call in progress, for which its other threads may send too
    bint has_raised  # the UDF has reported an exception through its services


cdef int32_t refuse(Context* call, int32_t code, const char* format, ...) noexcept nogil
cdef int32_t fail(dflow_context* context, const char* format, ...) noexcept nogil
cdef object error_of(Context* call, int32_t code)

cdef void grow_sent(Context* call) noexcept nogil
cdef void stop_passing(Msg* msg) noexcept nogil
cdef void settle_sources(Context* call) noexcept nogil
cdef void drop_sent(Context* call) noexcept nogil
cdef void sort_sent(Context* call) noexcept nogil


cdef inline int32_t null_pointer(Context* call) noexcept nogil:
    return refuse(call, DFLOW_INVALID, b"a pointer given to dflow is NULL")


cdef inline int32_t no_memory(Context* call, size_t size) noexcept nogil:
    return refuse(call, DFLOW_NO_MEMORY, b"cannot allocate %zu bytes", size)


cdef inline void record_sent(Context* call, int port, Msg* msg, Msg* source) noexcept nogil:
    if call.count == call.capacity:
        grow_sent(call)
    cdef Sent* sent = &call.sent[call.count]
    call.count += 1
    sent.msg = msg
    sent.source = source
    sent.port = port
    sent.row = call.rows[port]
    call.rows[port] += 1


cdef inline void prefetch_call(Context* call) noexcept nogil:
    prefetch(&call.context.input_count)
    prefetch(&call.count)
    prefetch(&call.first_sent)
    prefetch(&call.services)


cdef inline void take_back(Msg* msg) noexcept nogil:
    """Before the node changes or keeps a message: what it has emitted must stay as it was."""
    if msg.passed_by != NULL:
        stop_passing(msg)


cdef inline void retain_msg(Msg* msg) noexcept nogil:
    take_back(msg)
    count_up(&msg.refs)


cdef inline void end_input(Msg* msg) noexcept nogil:
    if msg.passed_by != NULL:
        msg.passed_by = NULL
    else:
        release_msg(msg)


cdef inline int32_t run_call(Context* call, uint32_t count) noexcept nogil:
    """Process and release `count` inputs. The caller takes over what was sent, even on failure."""
    cdef uint32_t i
    cdef int port
    call.count = call.only_row = 0
    if call.rows != &call.only_row:
        for port in range(call.outputs):
            call.rows[port] = 0
    call.error_code = DFLOW_OK
    call.failed = False
    call.context.input_count = count
    call.active = True
    cdef int32_t code = call.process(&call.context, call.state)
    call.active = False
    call.context.input_count = 0
    if count == 1 and not call.context.streams:
        end_input(call.inputs[0])
    elif not call.context.streams:
        for i in range(count):
            end_input(call.inputs[i])
    if call.has_sources:
        settle_sources(call)
    return DFLOW_FAILED if call.failed and code == DFLOW_OK else code
