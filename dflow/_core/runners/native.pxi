# The runners of native nodes. They take the GIL only for a failure, or a value that needs it.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t

from dflow._core.data cimport (
    Msg, copy_data, guard_msg, native_from_message, native_from_value, new_msg, release_msg,
    share_msg,
)
from dflow._core.engine cimport (
    NOTICE, SKIPPED, VALUE, Emission, Job, Payload, Runner, Token, coded_input, emit_blank,
    may_relay, publish, relay,
)
from dflow._core.native cimport (
    Context, NativeFunction, drop_sent, error_of, no_memory, prefetch_call, run_call, sort_sent,
)
from dflow._core.system cimport peek, raise_later
from dflow_node cimport DFLOW_OK


cdef extern from "Python.h":
    PyObject* Py_None


cdef class NativeRunner(NodeRunner):
    """Keeps the function's instance from being destroyed until `release`."""

    cdef Context* call

    def __init__(self, name, outputs, identity, NativeFunction function not None):
        super().__init__(name, outputs, identity)
        function.instance.enter()
        self.function = function
        self.call = function.call
        self.is_native = True

    def release(self):
        with cython.critical_section(self):
            function, self.function = self.function, None
        if function is not None:
            (<NativeFunction>function).instance.leave()

    cdef bint can_relay_to(self, Runner follower) noexcept:
        if type(follower) is not NativeRunner:
            return False
        self.call.following = (<NativeRunner>follower).call
        return True

    cdef void run_native(self, Job* job) noexcept nogil:
        cdef Context* call = self.call
        cdef Token* token = job.inputs
        cdef Token* coded = coded_input(token)
        cdef Msg* msg
        if coded != NULL:
            self.forward(job, coded, 0)
            return
        cdef int count = take_inputs(job, call)
        if count < 0:
            return
        call.by_value = job.core.graph.by_value
        cdef void* runner = <void*>self
        cdef int32_t code
        cdef Context* following = NULL
        while True:
            if job.relayed < peek(&job.relay):
                following = call.following
                prefetch_call(following)
            code = run_call(call, count)
            if not may_relay(job) or code != DFLOW_OK or call.count != 1:
                break
            msg = call.sent[0].msg
            if msg.header.ret_code or msg.header.transaction_id == 0:
                break
            call.count = 0
            runner = relay(job, runner)
            call = following
            call.inputs[0], count = msg, 1
        job.copied += call.copied
        call.copied = 0
        if code == DFLOW_OK or job.expands:
            emit_sent(job, call)
        if code != DFLOW_OK:
            drop_sent(call)
            with gil:
                fail_job(job, error_of(call, code))


@cython.final
cdef class UdfRunner(NativeRunner):
    """Runs a function of a C++ UDF, which sees return codes and sends whenever it likes.

    `udf` is its services. It has the `native` function, takes a notice when it is called with no
    messages, and raises from `conclude(code, text)` what a call must end with.
    """

    def __init__(self, name, outputs, identity, udf):
        super().__init__(name, outputs, identity, udf.native)
        self.call.send = send_now

    cdef bint can_relay_to(self, Runner follower) noexcept:
        return False

    cdef void run_native(self, Job* job) noexcept nogil:
        cdef Context* call = self.call
        cdef int32_t code
        if job.reason == NOTICE:
            give_notice(job, call)
            return
        cdef int count = take_inputs(job, call)
        if count >= 0:
            call.has_raised, call.job = False, job
            code = run_call(call, count)
            if code != DFLOW_OK or call.has_raised:
                conclude(job, call, code)


cdef int32_t send_now(Context* call, int position, const Msg* msg) noexcept nogil:
    """As function.send_message."""
    cdef Job* job = call.job
    cdef Msg* copy = share_msg(msg)
    if job.core.graph.by_value:
        if not copy_data(copy):
            release_msg(copy)
            return no_memory(call, msg.tensor.nbytes)
        job.copied += msg.tensor.nbytes
    cdef Emission* emission = emit_blank(job, position, VALUE, 0)
    emission.native = copy
    emission.has_header = True
    emission.header = msg.header
    if job.is_long and job.is_fed:
        publish(job)
    return DFLOW_OK


cdef void give_notice(Job* job, Context* call) noexcept with gil:
    try:
        (<object>call.services)([])
    except BaseException as error:
        fail_job(job, error)


cdef void conclude(Job* job, Context* call, int32_t code) noexcept with gil:
    try:
        (<object>call.services).conclude(code, error_of(call, code).message)
    except BaseException as error:
        fail_job(job, error)


cdef void fail_job(Job* job, object error) noexcept:
    interrupt = (<Runner>job.runner).fail(job, error, True)
    if interrupt is not None:
        raise_later(interrupt)


cdef inline int take_inputs(Job* job, Context* call) noexcept nogil:
    """How many messages the call now has, or -1 if the job has failed."""
    cdef Token* token = job.inputs
    cdef Token* taken
    cdef Msg* msg
    cdef int count = 0
    cdef bint is_set = token.partner != NULL
    while token != NULL:
        if is_sole_native(token):
            msg, token.payload.native = <Msg*>token.payload.native, NULL
        else:
            msg = make_input(job, token, call.services != NULL)
        if msg == NULL:
            taken = job.inputs
            while taken != token:
                release_msg(call.inputs[taken.port])
                taken = taken.partner
            return -1
        msg.header = token.header
        call.inputs[token.port if is_set else 0] = msg
        count += 1
        token = token.partner
    return count


cdef Msg* make_input(Job* job, Token* token, bint for_udf) noexcept nogil:
    cdef Payload* payload = token.payload
    cdef Msg* msg
    if payload == NULL or payload.object == Py_None:
        return new_msg(NULL)
    if payload.native != NULL:
        msg = share_msg(<Msg*>payload.native)
        if job.core.graph.by_value and copy_data(msg):
            job.copied += msg.tensor.nbytes
        else:
            guard_msg(msg)
        return msg
    return convert_input(job, token, for_udf)


# Not a `with gil` block in its caller: a function that has Python locals takes the GIL to return.
cdef Msg* convert_input(Job* job, Token* token, bint for_udf) noexcept with gil:
    cdef Msg* msg
    try:
        if token.payload.wrapped or for_udf:
            msg = native_from_message(read_message(job.core, token, &job.copied))
        else:
            msg = native_from_value(read_value(job.core, token, &job.copied))
    except BaseException as error:
        fail_job(job, error)
        return NULL
    if token.payload.shared and not job.core.graph.by_value:
        guard_msg(msg)
    return msg


cdef inline void emit_sent(Job* job, Context* call) noexcept nogil:
    """Emit row by row, with a skip for each port that has nothing in a row."""
    cdef Emission* emission
    cdef Msg* msg
    cdef int row = 0, port, done = 0
    if call.count == 1 and call.outputs == 1 and not job.expands:
        msg = call.sent[0].msg
        if msg.header.transaction_id:  # the input's token travels on, so it takes the header
            job.inputs.header = msg.header
            emit_blank(job, 0, VALUE, 0).native = msg
            call.count = 0
            return
    sort_sent(call)
    while done < call.count or (row == 0 and not job.expands):
        for port in range(call.outputs):
            if row >= call.rows[port]:
                emit_blank(job, port, SKIPPED, 0)
                continue
            emission = emit_blank(job, port, VALUE, 0)
            emission.native = call.sent[done].msg
            emission.has_header = True
            emission.header = call.sent[done].msg.header
            done += 1
        row += 1
    call.count = 0
