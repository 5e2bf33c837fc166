# What all runners share: results and failures become emissions.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg
from dflow._core.engine cimport (
    DROPPED, ERROR, INPUT, INSTANCE_LOST, NO_MEMORY_LEFT, NODE_LOST, SKIPPED, VALUE, Emission, Job,
    Runner, Token, emit, emit_blank, retract,
)

from dflow._core.engine import outcomes
from dflow._core.engine.outcomes import Failure
from dflow._core.engine.signals import is_interrupt
from dflow.errors import FLOW_FUNC_ERR_PARAM_INVALID, DfAbortException, DfException, GraphClosed

cdef object SKIP = outcomes.SKIP
cdef object DROP = outcomes.DROP
Marker = outcomes.Marker


cdef int emit_value(Job* job, int port, object value, int row) except -1:
    if value is SKIP:
        emit(job, port, SKIPPED, NULL, row)
    elif value is DROP:
        emit(job, port, DROPPED, NULL, row)
    elif type(value) is FlowMsg:
        emit_message(job, port, <FlowMsg>value, row)
    else:
        if job.core.graph.by_value:
            value = snapshot(value, &job.copied)
        emit_plain(job, port, value, row)
    return 0


cdef int emit_message(Job* job, int port, FlowMsg msg, int row) except -1:
    value = unwrap(msg, job.core.graph.by_value, &job.copied)
    emit_plain(job, port, value, row)
    cdef Emission* emission = &job.emitted[job.count - 1]
    emission.wrapped = type(value) is FlowMsg
    emission.has_header = True
    emission.header = msg.header
    return 0


cpdef object awaited(object result):
    """Gives a node's result, unless that is a coroutine."""
    if is_coroutine(result):
        result.close()
        raise TypeError(
            f"it returned the coroutine {result.__qualname__}(), which nothing would await; define "
            "the node with `async def`, and await that inside it"
        )
    return result


cdef tuple arguments(Job* job, Token* inputs, bint as_messages):
    """A set's values or messages, in the order of the node's inputs."""
    cdef Token* token = inputs
    cdef int count = 0
    while token != NULL:
        count += 1
        token = token.partner
    cdef tuple values = PyTuple_New(count)
    token = inputs
    while token != NULL:
        if as_messages:
            value = read_message(job.core, token, &job.copied)
        else:
            value = read_value(job.core, token, &job.copied)
        Py_INCREF(value)
        PyTuple_SET_ITEM(values, token.port if count > 1 else 0, value)
        token = token.partner
    return values


cdef class NodeRunner(Runner):
    """A runner with `outputs` ports. `choice` says of each value whether to send it."""

    def __init__(self, str name not None, int outputs, tuple identity=None, choice=None):
        super().__init__(name, identity)
        self.outputs = outputs
        self.choice = choice

    def release(self):
        with cython.critical_section(self):  # two threads may close the graph
            released = self.function, self.choice, self.retry
            self.function = self.choice = self.retry = None
        del released

    cdef object start(self, Job* job):
        """As `run`, but gives what is to be awaited first, or None if the job is done."""
        raise NotImplementedError

    cdef object proceed(self, Job* job, object result, object error):
        """Take what came of that: a result, or else an error. Gives as `start` does."""
        raise NotImplementedError

    cdef int emit_result(self, Job* job, object result, int row) except -1:
        """Emit what a function returned or yielded: a value, or a tuple with one for each port."""
        cdef int port, other, first = job.count
        awaited(result)
        if self.outputs == 1:
            if self.choice is None or result is SKIP or self.choice(result):
                emit_value(job, 0, result, row)
            return 0
        if result is SKIP or result is DROP:
            result = (result,) * self.outputs
        elif not isinstance(result, tuple) or len(result) != self.outputs:
            raise ValueError(
                f"it has {self.outputs} outputs but gave "
                + (f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__)
                + f"; give a tuple of {self.outputs}, or change num_returns"
            )
        try:
            for port in range(self.outputs):
                value = result[port]
                if self.choice is None or value is SKIP or self.choice(value):
                    emit_value(job, port, value, row)
        except BaseException:
            retract(job, first)
            raise
        for port in range(first, job.count):  # one object on two ports has several consumers
            for other in range(first, port):
                if job.emitted[port].object == job.emitted[other].object:
                    job.emitted[port].shared = job.emitted[other].shared = True
        return 0

    cdef int emit_failure(self, Job* job, object failure, int row) except -1:
        cdef int port
        job.failed += 1
        for port in range(self.outputs):
            emit(job, port, ERROR, NULL if failure is None else <PyObject*>failure, row)
        return 0

    cdef void emit_no_memory(self, Job* job, Token* token, int row) noexcept nogil:
        """As `emit_failure`, when not even the exception can be made."""
        cdef int i
        job.failed += 1
        self.forward(job, token, row)
        for i in range(job.count - self.outputs, job.count):
            job.emitted[i].kind = ERROR
            job.emitted[i].header.ret_code = NO_MEMORY_LEFT

    cdef int forward(self, Job* job, Token* token, int row) noexcept nogil:
        """Answer with an empty message under the token's header, without calling user code."""
        cdef Emission* emission
        cdef int port
        for port in range(self.outputs):
            emission = emit_blank(job, port, VALUE, row)
            emission.has_header = True
            emission.header = token.header
        return 0

    cdef int reject(self, Job* job, Token* token, str reason) except -1:
        """Log why a window or batch cannot use a message, and answer it with PARAM_INVALID."""
        cdef int code = FLOW_FUNC_ERR_PARAM_INVALID
        cause = DfException(reason, code)
        failure = Failure.of_node(self.name, token.header.transaction_id, cause, code)
        failure.log()
        job.failed += 1
        # As in CANN, a UDF downstream is called with a fed message and its code.
        cdef PyObject* payload = NULL if job.is_fed else <PyObject*>failure
        cdef Emission* emission = emit(job, 0, VALUE if job.is_fed else ERROR, payload, 0)
        emission.has_header = True
        emission.header = token.header
        emission.header.ret_code = code
        return 0

    cdef bint puts_off(self, Job* job, object error, Token* token) except -1:
        """Ask for another attempt at a message that has failed, if it is to have one."""
        if self.retry is None or job.reason != INPUT or job.lost == NODE_LOST:
            return False
        seconds = self.retry(token.attempts + 1, error)
        if seconds is not None:
            token.pause = 1 + <int64_t>(<double>seconds * 1e9)
        return seconds is not None

    cdef object failure(self, Job* job, object error, Token* token):
        failure = Failure.of_node(self.name, token.header.transaction_id, error)
        if isinstance(error, GraphClosed):  # closing has interrupted it
            failure.collect()
        elif token.caller.takes_codes:
            failure.log()
        return failure

    cdef object fail(self, Job* job, object error, bint in_caller):
        cdef Token* token = job.inputs
        cdef int row, port
        interrupt = None
        job.more = False
        if not job.expands:
            retract(job, 0)
        if isinstance(error, outcomes.InstanceLost):
            job.lost = NODE_LOST if error.whole_node else INSTANCE_LOST
            error = error.__cause__
        for row in range(job.rows):
            token.pause = 0
            try:
                if isinstance(error, DfAbortException):
                    for port in range(0 if job.expands else self.outputs):
                        emit(job, port, SKIPPED, NULL, row)
                elif in_caller and is_interrupt(error):
                    interrupt, failure = error, self.failure(job, error, token)
                    failure.collect()
                    self.emit_failure(job, failure, row)
                elif not self.puts_off(job, error, token):
                    self.emit_failure(job, self.failure(job, error, token), row)
            except MemoryError:
                self.emit_no_memory(job, token, row)
            except BaseException as late:
                interrupt, token.pause = late, 0
                self.emit_failure(job, None, row)
            token = token.next_row
        return interrupt
