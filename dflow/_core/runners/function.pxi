# Runners for Python code: functions and generators of values, and UDFs of messages.

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF

from dflow._core.data cimport DF_FLAG_EOS, FlowMsg, Tensor
from dflow._core.engine cimport (
    ABORT, INPUT, NOTICE, Core, Job, Runner, Token, coded_input, lock, may_relay, publish, relay,
    this_thread, throw_away, trash_count, unlock,
)

from dflow._core.engine import outcomes
from dflow.errors import GraphError


cdef extern from *:
    """
    #define df_has_weakrefs(array) (((PyArrayObject_fields *)(array))->weakreflist != NULL)
    """
    bint has_weakrefs "df_has_weakrefs"(object array) noexcept

cdef enum:
    MAX_SPENT = 32  # values that a relay has done with, and that wait to be dropped

cdef object EXHAUSTED = object()
cdef object InnerError = outcomes.InnerError


cdef inline bint has_set_variables(Job* job) noexcept:
    """Whether the next function of a relay would see context variables that are not its own."""
    return job.written != NULL and job.written[0] != NULL


cdef inline bint is_inert(object value) noexcept:
    """Whether dropping the value is known to run no finaliser."""
    if type(value) is int or type(value) is float or type(value) is str or type(value) is bytes:
        return True
    if cnp.PyArray_CheckExact(value):
        if cnp.PyArray_BASE(value) != NULL or has_weakrefs(value):
            return False
        return cnp.PyArray_ISNUMBER(value)
    return value is None or type(value) is bool


cdef inline bint is_writable(object value) except -1:
    if type(value) is Tensor:
        return not (<Tensor>value).tensor.readonly
    return cnp.PyArray_Check(value) and cnp.PyArray_ISWRITEABLE(value)


cdef bint put_in_trash(Core* core, object value) noexcept:
    """A finaliser may call the graph, so it must wait for the job's end. False if many wait."""
    Py_INCREF(value)
    lock(core)
    throw_away(core, <PyObject*>value)
    cdef bint has_room = trash_count(core) < MAX_SPENT
    unlock(core)
    return has_room


@cython.final
cdef class FunctionRunner(NodeRunner):
    """Calls `function` with values. With `yields`, each item of its result is a result.

    With `passes_eos`, an empty end-of-stream message goes past it.
    """

    cdef bint yields, passes_eos
    cdef bint is_simple  # it has one output, and sends every result

    def __init__(
        self, name, outputs, identity, function, *, yields=False, choice=None, passes_eos=False
    ):
        super().__init__(name, outputs, identity, choice)
        self.function = function
        self.yields = yields
        self.is_simple = outputs == 1 and choice is None
        self.passes_eos = passes_eos

    cdef bint can_relay_to(self, Runner follower) noexcept:
        return type(follower) is FunctionRunner and not (<FunctionRunner>follower).passes_eos

    cdef int run(self, Job* job) except -1:
        cdef Token* token = job.inputs
        cdef Token* coded
        cdef void* runner = <void*>self
        if job.reason != INPUT:
            return self.resume(job)
        coded = coded_input(token)
        if coded != NULL:
            return self.forward(job, coded, 0)
        if self.passes_eos and token.header.flow_flags & DF_FLAG_EOS:
            if read_value(job.core, token, &job.copied) is None:
                return self.forward(job, token, 0)
        if self.retry is not None and not self.passes_eos:  # a model writes to no input
            result = self.function(*self.inputs_of(job))
        elif token.partner == NULL:
            result = call_one(self.function, read_value(job.core, token, &job.copied))
        else:
            result = self.function(*arguments(job, token, False))
        if self.yields:
            return self.step(job, iter(result))
        while may_relay(job) and is_plain_result(result) and not has_set_variables(job):
            runner = relay(job, runner)
            spent = result
            result = call_one((<NodeRunner>runner).function, spent)
            if not (spent is result or is_inert(spent) or put_in_trash(job.core, spent)):
                break
            spent = None
        cdef bint is_simple = (<FunctionRunner>runner).is_simple and not job.core.graph.by_value
        if is_simple and is_plain_result(result):
            return emit_plain(job, 0, result, 0)
        return (<NodeRunner>runner).emit_result(job, result, 0)

    cdef tuple inputs_of(self, Job* job):
        """An attempt that may be repeated gets copies of the arrays that it could write to."""
        cdef tuple values = arguments(job, job.inputs, False)
        cdef list safe = []
        if self.retry is None or job.core.graph.by_value:
            return values
        for value in values:
            safe.append(snapshot(value, &job.copied) if is_writable(value) else value)
        return tuple(safe)

    cdef object start(self, Job* job):
        cdef Token* coded = coded_input(job.inputs)
        if job.reason == ABORT:
            return (<object>job.generator).aclose()
        if job.reason == INPUT:
            if coded != NULL:
                self.forward(job, coded, 0)
                return None
            result = self.function(*self.inputs_of(job))
            if not self.yields:
                return result
            keep(&job.generator, result)
        return (<object>job.generator).__anext__()

    cdef object proceed(self, Job* job, object result, object error):
        if error is not None and not (self.yields and isinstance(error, StopAsyncIteration)):
            raise error
        if error is None and job.reason != ABORT:
            self.emit_result(job, result, 0)
            job.more = self.yields

    cdef int resume(self, Job* job) except -1:
        generator = <object>job.generator
        job.generator = NULL
        Py_DECREF(generator)
        if job.reason == ABORT:
            if hasattr(generator, "close"):
                generator.close()
            return 0
        return self.step(job, generator)

    cdef int step(self, Job* job, object generator) except -1:
        result = next(generator, EXHAUSTED)
        if result is EXHAUSTED:
            return 0
        if type(result) is InnerError:
            self.emit_failure(job, self.failure(job, result, job.inputs), 0)
        else:
            self.emit_result(job, result, 0)
        Py_INCREF(generator)
        job.generator = <PyObject*>generator
        job.more = True
        return 0


@cython.final
cdef class MessageRunner(NodeRunner):
    """Calls `function` with a list of messages, which is empty for a notice of an exception.

    The function sends its results through `send_message`.
    """

    def __init__(self, name, outputs, identity, function):
        super().__init__(name, outputs, identity)
        self.function = function

    cdef int run(self, Job* job) except -1:
        if job.reason == NOTICE:
            messages = []
        elif job.inputs.partner == NULL:
            messages = [read_message(job.core, job.inputs, &job.copied)]
        else:
            messages = list(arguments(job, job.inputs, True))
        call_one(self.function, messages)
        return 0


def send_message(int port, FlowMsg msg not None):
    """Send on a port of the UDF whose call this thread is in. Never blocks."""
    cdef Job* job = this_thread().job
    if job == NULL or job.runner == NULL or not (
        type(<object>job.runner) is MessageRunner or (<Runner>job.runner).is_native
    ):
        raise GraphError("set_output works only during a call, on the thread that runs it")
    if not 0 <= port < (<NodeRunner>job.runner).outputs:
        raise IndexError(f"the function has no output {port}")
    emit_message(job, port, msg, 0)
    # A long call's results go at once. Not to a map, which lines up the ports of a whole call.
    if job.is_long and job.is_fed:
        publish(job)
