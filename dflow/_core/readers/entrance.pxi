# What every way of calling a graph shares: values become tokens, and tokens become a result.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t

from dflow._core.data cimport (
    FlowMsg, Msg, copy_array, new_msg, release_msg, stands_for, try_native, value_from_native,
)
from dflow._core.engine cimport (
    DROPPED, ERROR, NO_MEMORY_LEFT, THE_CALLERS_COPIED, VALUE, Caller, Core, Item, Lane, Reader,
    Scheduler, Stage, Stream, Token, discard, discard_all, is_cut_short, leave, lock, new_payload,
    new_token, output_bit, pop, remove_item, settle,
)
from dflow._core.runners cimport is_plain, is_sole_native, read_value, snapshot, unwrap, weigh
from dflow._core.stages cimport BROKEN, SECOND_STREAM, WEIGHTS, Admission, Request, Source
from dflow._core.system cimport clear_record, list_append, list_clear

from dflow._core.engine import outcomes
from dflow._core.engine.signals import is_interrupt
from dflow.errors import FAILED, GraphClosed, GraphError, NodeError, NoResult

cdef object SKIP = outcomes.SKIP
cdef object Failure = outcomes.Failure


@cython.final
@cython.internal
cdef class Nobody(Reader):
    """Gets what the end of the calls' stream flushes, for which no call waits."""

    cdef void deliver(self, Core* core, Lane* lane, Token* token) noexcept nogil:
        discard(core, token)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class NativeInput:
    """Carries a value and its native form to `add_input`, which takes the latter over."""

    cdef Msg* msg
    cdef object value

    def __dealloc__(self):
        release_msg(self.msg)


@cython.final
@cython.no_gc_clear
cdef class Entrance:
    """The way into a scheduler's graph, and out of it.

    `checks` is None, or has for each input None or a function that vets a value and returns it.
    `host` has `explain`, `timeout_error`, and `loss`: the error that cost a node its last instance.
    `most_unread` is how many results may wait for a reader before generators pause.
    With `serves_one_map`, some node cannot keep streams apart, so a map needs the graph to itself.
    `course` is None, or how a transaction can sprint.
    """

    def __init__(
        self, Scheduler scheduler not None, Source source not None, *, tuple input_names not None,
        tuple checks, host, int64_t most_unread, bint serves_one_map, bint independent_calls,
        Course course,
    ):
        self.scheduler, self.source = scheduler, source
        self.core = &scheduler.core
        self.calls = scheduler.open_for_good(Nobody(), True).stream
        self.input_names, self.checks, self.host = input_names, checks, host
        self.most_unread = most_unread
        self.serves_one_map, self.independent_calls = serves_one_map, independent_calls
        self.is_direct = checks is None and not (
            self.core.graph.by_value
            or self.core.graph.contexts == THE_CALLERS_COPIED
            or source.native_ports
        )
        self.course = course if self.is_direct else None

    cdef tuple prepare(self, tuple values):
        """Do what needs Python before the lock is taken. A value that is refused fails alone."""
        if len(values) != self.source.width:
            raise GraphError(
                f"the graph takes {self.source.width} input(s), {', '.join(self.input_names)}, "
                f"but got {len(values)}; give one for each FlowData, in the order they were made"
            )
        for value in values:
            if not self.takes_as_is(value):
                break
        else:
            return values
        cdef int port
        if len(values) == 1:
            return (self.make_native(0, prepare_one(self, 0, values[0])),)
        return tuple([
            self.make_native(port, prepare_one(self, port, values[port]))
            for port in range(len(values))
        ])

    cdef object make_native(self, int port, object value):
        """A prepared value, made native if a native node reads the input."""
        cdef NativeInput native
        if not self.source.native_ports & output_bit(port):
            return value
        payload = (<FlowMsg>value).payload if type(value) is FlowMsg else value
        cdef Msg* msg = try_native(payload)
        if msg == NULL:
            return value
        native = NativeInput.__new__(NativeInput)
        native.msg, native.value = msg, payload
        if payload is value:
            return native
        (<FlowMsg>value).payload = native
        return value

    cdef object native_copy(self, object array):
        """What `make_native` makes of Tensor(array), for an ndarray of numbers, less the Tensor."""
        cdef NativeInput native = NativeInput.__new__(NativeInput)
        native.msg = new_msg(NULL)
        native.msg.as_tensor = True
        copy_array(array, &native.msg.tensor)
        return native

    cdef void add_input(self, Request* request, int port, object value) noexcept:
        """With the lock. A FlowMsg here is private, and its payload is what `unwrap` gave."""
        cdef Token* token = new_token(self.core)
        cdef PyObject* payload = <PyObject*>value
        cdef Msg* msg
        token.port = port
        token.kind = VALUE
        if type(value) is FlowMsg:
            token.header = (<FlowMsg>value).header
            payload = <PyObject*>(<FlowMsg>value).payload
        else:
            clear_record(&token.header, sizeof(token.header))
            if type(value) is Failure:
                token.kind = ERROR
        token.payload = new_payload(self.core, NULL)
        list_append(&request.tokens, token)
        if type(<object>payload) is NativeInput:
            msg, (<NativeInput>payload).msg = (<NativeInput>payload).msg, NULL
            token.payload.native = msg
            payload = <PyObject*>(<NativeInput>payload).value
            if msg != NULL and stands_for(msg, <object>payload):
                return
        Py_INCREF(<object>payload)
        token.payload.object = payload
        token.payload.wrapped = type(<object>payload) is FlowMsg

    cdef void offer(self, Request* request, Caller* caller, tuple values, object context) noexcept:
        """With the lock. `values` are prepared; with None the request has its tokens already."""
        cdef int port
        request.caller = caller
        if values is not None:
            list_clear(&request.tokens)
            for port in range(len(values)):
                self.add_input(request, port, values[port])
        if context is not None:
            give_context(self.core, request.tokens.first, context)
        if self.tenant != NULL and self.tenant != caller.stream and not is_cut_short(self.tenant):
            while request.tokens.first != NULL:
                discard(self.core, pop(&request.tokens))
            request.state = SECOND_STREAM
            return
        self.source.offer(request)
        settle(self.core)

    cdef bint take_over(self, Stream* stream) noexcept:
        """With the lock. False if a map must have the graph to itself, and cannot."""
        cdef Stream* other = self.core.ledger.streams.first
        if not self.serves_one_map:
            return True
        while other != NULL and not has_live_work(other):
            other = other.next
        if (self.tenant != NULL and not is_cut_short(self.tenant)) or other != NULL:
            return False
        self.tenant = stream
        return True

    cdef void part_with(self, Stream* stream) noexcept:
        if self.tenant == stream:
            self.tenant = NULL

    cdef object refusal(self, Admission state):
        if state == BROKEN:
            return self.host.loss()
        if state == SECOND_STREAM:
            return GraphError(
                "this graph has a stream input, whose function would mix the data of two streams, "
                "so it serves one stream at a time, and another is open; finish or close that one, "
                "wait for what was fed, or build a second graph"
            )
        return GraphClosed("the graph is closed; build a new FlowGraph to run it again")

    cdef object timeout_error(self, object seconds):
        return self.host.timeout_error(f"no result within {seconds} s")

    cdef object error_of(self, Token* token):
        """The NodeError for an error marker, or for a value that carries a return code."""
        cdef int code = token.header.ret_code
        if token.kind == ERROR and token.payload != NULL:
            return (<object>token.payload.object).collect()
        node = (<Stage>self.core.graph.stages[token.origin]).name or self.input_names[0]
        identifier = token.header.transaction_id
        if token.kind == ERROR and code == NO_MEMORY_LEFT:
            return Failure.of_node(node, identifier, MemoryError()).collect()
        if token.kind == ERROR and code < 0:
            return self.host.loss()
        return NodeError(
            f"node {node!r} marked transaction {identifier} with return code {code}",
            node,
            identifier,
            code if 0 < code <= 9999999 else FAILED,
        )

    cdef object collect(self, Item* item, bint* is_error):
        """Take a finished item's results. Called with the lock, which it releases.

        Gives a value, or a tuple for several outputs; or, with `is_error`, the exception to raise.
        """
        cdef Token* results = item.results.first
        cdef Msg* msg
        cdef object result
        list_clear(&item.results)
        is_error[0] = False
        cdef bint is_one_value = self.core.graph.outputs == 1 and results != NULL and (
            results.next == NULL and results.kind == VALUE and results.header.ret_code == 0
        )
        if is_one_value and is_plain(results):
            result = <object>results.payload.object
            Py_DECREF(result)  # it was not shared, so the payload's reference becomes ours
            results.payload.object = NULL
            discard(self.core, results)
            remove_item(self.core, item)
            leave(self.core, False)
            return result
        if is_one_value and is_sole_native(results):
            msg, results.payload.native = <Msg*>results.payload.native, NULL
            discard(self.core, results)
            remove_item(self.core, item)
            leave(self.core, False)
            try:
                return value_from_native(msg)
            finally:
                release_msg(msg)
        remove_item(self.core, item)
        leave(self.core, False)
        try:
            return read_results(self, results, is_error)
        finally:
            lock(self.core)
            discard_all(self.core, results)
            leave(self.core, False)


cdef inline int weigh_inputs(Request* request, tuple values) except -1:
    """Before the lock is taken, for a stream that is metered."""
    cdef int port
    request.weights[WEIGHTS - 1] = 0
    for port in range(len(values)):
        if port < WEIGHTS:
            request.weights[port] = weigh(values[port])
        else:
            request.weights[WEIGHTS - 1] += weigh(values[port])
    return 0


cdef inline void give_name(Stream* stream, object name) noexcept:
    if name is not None:
        Py_INCREF(name)
        stream.name = <PyObject*>name


cdef void give_context(Core* core, Token* token, object context) noexcept:
    while token != NULL:
        Py_INCREF(context)
        token.context = new_payload(core, <PyObject*>context)
        token = token.next


cdef bint has_live_work(Stream* stream) noexcept nogil:
    cdef Caller* caller = stream.callers.first
    while caller != NULL and (caller.cancelled or caller.top.live == 0):
        caller = caller.next
    return caller != NULL


cdef object prepare_one(Entrance entrance, int port, object value):
    cdef int64_t copied = 0
    cdef bint by_value = entrance.core.graph.by_value
    cdef FlowMsg private
    check = None if entrance.checks is None else entrance.checks[port]
    try:
        if type(value) is not FlowMsg:
            value = value if check is None else check(value)
            return snapshot(value, &copied) if by_value else value
        if check is not None and value.value is not None:
            check(value.value)
        private = FlowMsg.__new__(FlowMsg)
        private.header = (<FlowMsg>value).header
        private.payload = unwrap(<FlowMsg>value, by_value, &copied)
        return private
    except Exception as error:
        if is_interrupt(error):
            raise
        return Failure.of_input(entrance.input_names[port], error)


cdef object read_results(Entrance entrance, Token* results, bint* is_error):
    cdef Token* token = results
    cdef Token* error = NULL
    cdef Token* absence = NULL
    cdef bint has_value = False
    cdef int64_t copied = 0
    while token != NULL:
        if token.kind == ERROR or (token.kind == VALUE and token.header.ret_code):
            if error == NULL or token.port <= error.port:
                error = token
        elif token.kind == VALUE:
            has_value = True
        elif absence == NULL or token.kind >= absence.kind:
            absence = token
        token = token.next
    is_error[0] = error != NULL or not has_value
    if error != NULL:
        return entrance.error_of(error)
    if absence == NULL and not has_value:
        return NoResult("", "skipped")
    if not has_value:
        node = (<Stage>entrance.core.graph.stages[absence.origin]).name
        return NoResult(node, "dropped" if absence.kind == DROPPED else "skipped")
    values = [SKIP] * entrance.core.graph.outputs
    token = results
    while token != NULL:
        if token.kind == VALUE:
            values[token.port] = read_value(entrance.core, token, &copied)
        token = token.next
    return values[0] if entrance.core.graph.outputs == 1 else tuple(values)
