"""CANN's feed and fetch: all or nothing, under one deadline in milliseconds, with return codes."""

cimport cython
cimport numpy as cnp
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t
from libc.string cimport memset

from dflow._core.dispatch cimport (
    Wait, begin_wait, end_wait, keep_waiting, leave, lock, run_all,
)
from dflow._core.entrance cimport Entrance
from dflow._core.ledger cimport discard_all
from dflow._core.message cimport DF_FLAG_EOS, FlowInfo, FlowMsg, make_info
from dflow._core.park cimport df_now_ns
from dflow._core.stage cimport purge_stages
from dflow._core.stages.source cimport (
    ADMITTED, BAD_ID, SECOND_STREAM, WAITING, WITHDRAWN, Request,
)
from dflow._core.state cimport (
    ERROR, NEVER, ON_ADMISSION, ON_RESULT, Core, Token, Tokens, append, is_idle, wake_callers,
)
from dflow._core.tensor cimport Tensor, as_tensor, tensor_from
from dflow._core.values cimport copy_array, read_message, read_value, snapshot, unwrap

from collections.abc import Mapping

import numpy as np

from dflow import errors
from dflow._core.outcomes import logger, summary

__all__ = ["ALERTED", "Lane", "code_of", "present", "refuse"]

cnp.import_array()

cdef object MISSING = object()
cdef object SUCCESS = errors.SUCCESS

ALERTED = -1  # what `take` gives in place of a code while an alert is unanswered


def refuse(code, reason):
    """Log why a call gives this code, since the code alone does not say."""
    logger().error("%s", reason)
    return code


cdef inline int64_t deadline_in(int64_t milliseconds) noexcept:
    if milliseconds < 0:
        return NEVER
    return df_now_ns() + min(milliseconds, <int64_t>10**12) * 1000000


@cython.final
cdef class Lane:
    """`inputs` are the keys of a feed's dict, and `schemas` their TensorDescs or None."""

    def __init__(self, Entrance entrance not None, tuple inputs not None, tuple schemas not None):
        self.entrance, self.inputs, self.schemas = entrance, inputs, schemas

    cpdef object feed(
        self, feed_dict, info, int64_t timeout, bint partial, bint copy, bint as_tensors
    ):
        """`feed_data` with `as_tensors`, else `feed`."""
        cdef tuple values
        cdef int port, given = 0
        self.entrance.scheduler.check_caller()
        if timeout < -1:
            return refuse(errors.FAILED, f"timeout must be -1 or more, not {timeout}")
        if info is not None and type(info) is not FlowInfo:
            return refuse(errors.PARAM_INVALID, f"flow_info is a {type(info).__name__}")
        if type(feed_dict) is not dict and not isinstance(feed_dict, Mapping):
            return refuse(errors.PARAM_INVALID, "feed a dict from each FlowData to its value")
        if len(feed_dict) == 0:
            if info is None or not (<FlowInfo>info).header.flow_flags & DF_FLAG_EOS:
                return refuse(errors.PARAM_INVALID, "an empty feed needs the EOS flag")
            return self.send((private(None, info),) * len(self.inputs), timeout)
        cdef dict by_input = feed_dict if type(feed_dict) is dict else dict(feed_dict)
        values = PyTuple_New(len(self.inputs))
        for port in range(len(self.inputs)):
            value = by_input.get(self.inputs[port], MISSING)
            name = self.entrance.input_names[port]
            if value is not MISSING:
                given += 1
                try:
                    value = self.prepare(value, self.schemas[port], info, copy, as_tensors)
                    value = self.entrance.lower(port, value)
                except Exception as error:
                    code = getattr(error, "error_code", errors.PARAM_INVALID)
                    return refuse(code, f"input {name!r}: {summary(error)}")
            elif not partial:
                return refuse(errors.PARAM_INVALID, f"no value for input {name!r}")
            Py_INCREF(value)
            PyTuple_SET_ITEM(values, port, value)
        if given == 0:
            return refuse(errors.PARAM_INVALID, "no key of the dict is an input of this graph")
        return self.send(values, timeout)

    cdef object prepare(self, object value, object schema, object info, bint copy, bint as_tensors):
        cdef bint by_value = self.entrance.core.by_value
        cdef int64_t copied = 0
        if type(value) is FlowMsg:
            header = value.info if info is None else info
            return private(unwrap(<FlowMsg>value, by_value, &copied), header)
        if type(value) is Tensor and (schema is None or value.desc == schema):
            value = snapshot(value, &copied) if by_value else value
        elif as_tensors:
            if schema is not None:
                shared = None if copy or by_value else as_tensor(value)
                value = shared if shared is not None and shared.desc == schema else (
                    Tensor(value, tensor_desc=schema)
                )
            else:
                value = tensor_from(value) if copy or by_value else as_tensor(value)
        elif type(value) is Tensor:
            raise errors.DfException(f"it is {value.desc}, but the schema is {schema}")
        elif by_value:
            value = snapshot(value, &copied)
        elif copy and cnp.PyArray_Check(value):
            value = copy_array(<cnp.ndarray>value)
        return value if info is None else private(value, info)

    cdef object send(self, tuple values, int64_t timeout):
        cdef Core* core = self.entrance.core
        cdef Request request
        cdef Wait wait
        cdef int port
        begin_wait(core, &wait, core.feed, ON_ADMISSION, deadline_in(timeout))
        memset(&request, 0, sizeof(Request))
        lock(core)
        if core.feed.thread == 0:  # until somebody fetches, the feeder is expected to
            core.feed.thread = PyThread_get_thread_ident()
        for port in range(len(values)):
            if values[port] is not MISSING:
                self.entrance.add_input(&request, port, values[port])
        self.entrance.offer(&request, core.feed, None)
        while request.state == WAITING:
            if not keep_waiting(core, &wait):
                self.entrance.source.withdraw(&request, WITHDRAWN)
        run_all(core, &wait)
        cdef bint degraded = core.degraded and not core.broken
        leave(core, False)
        end_wait(&wait)
        if request.state == ADMITTED:
            return errors.SUBHEALTHY if degraded else SUCCESS
        if request.state == WITHDRAWN:
            return errors.QUEUE_FULL
        if request.state == BAD_ID:
            return refuse(errors.FAILED, "a transaction id may repeat, but not fall or be 2**64-1")
        if request.state == SECOND_STREAM:
            raise self.entrance.refusal(request.state)
        return refuse(errors.FAILED, self.entrance.refusal(request.state))

    def alert(self, int change):
        """Count the things that a fetch must report ahead of waiting data."""
        cdef Core* core = self.entrance.core
        lock(core)
        self.alerts += change
        wake_callers(core, core.feed, ON_RESULT)
        leave(core, False)

    def restart(self):
        """Drop what was fed and is in flight, and count transaction ids from 1 again."""
        cdef Core* core = self.entrance.core
        lock(core)
        core.voided = core.serial
        core.caught_count = 0
        memset(core.feed.counters, 0, core.counter_count * sizeof(core.feed.counters[0]))
        self.entrance.source.restart_ids()
        purge_stages(core)
        leave(core, True)

    cdef object wait_for(self, tuple outputs, bint all_of_them, int64_t timeout, Tokens* taken):
        """Take the oldest result of each of `outputs`, or of the one that has the lowest id."""
        cdef Core* core = self.entrance.core
        cdef Py_ssize_t i, count = len(outputs), there = 0
        cdef Token* head
        cdef Token* lowest = NULL
        cdef bint is_over = False, is_alerted = False
        cdef Wait wait
        self.entrance.scheduler.check_caller()
        begin_wait(core, &wait, core.feed, ON_RESULT, deadline_in(timeout))
        lock(core)
        core.feed.thread = PyThread_get_thread_ident()
        run_all(core, &wait)
        while wait.interrupt == NULL:
            is_alerted = self.alerts > 0
            there, lowest = 0, NULL
            for i in range(count):
                head = self.entrance.sink.lanes[<Py_ssize_t>outputs[i]].head
                there += head != NULL
                if head != NULL and (
                    lowest == NULL or head.header.transaction_id < lowest.header.transaction_id
                ):
                    lowest = head
            if is_alerted or there == count or (there and not all_of_them):
                break
            is_over = core.feed.cancelled or (core.broken and is_idle(core))
            if is_over or not keep_waiting(core, &wait):
                break
        if wait.interrupt == NULL and not is_alerted:
            if not all_of_them and there:
                append(taken, self.entrance.sink.take(lowest.port))
            elif there == count:
                for i in range(count):
                    append(taken, self.entrance.sink.take(<Py_ssize_t>outputs[i]))
        cdef bint degraded = core.degraded and not core.broken
        leave(core, False)
        end_wait(&wait)
        if taken.head != NULL:
            return errors.SUBHEALTHY if degraded else SUCCESS
        if is_alerted:
            return ALERTED
        if is_over:
            return errors.FAILED
        return errors.QUEUE_EMPTY if timeout == 0 else errors.TIMEOUT

    cdef void release(self, Tokens* taken) noexcept:
        lock(self.entrance.core)
        discard_all(self.entrance.core, taken.head)
        leave(self.entrance.core, False)

    cpdef tuple fetch(self, tuple outputs, int64_t timeout, bint as_tensors):
        """(values, FlowInfo, code) with `as_tensors`, else (values, code)."""
        cdef Tokens taken = Tokens(NULL, NULL, 0)
        cdef list values = []
        cdef int64_t copied = 0
        code = self.wait_for(outputs, True, timeout, &taken)
        if taken.head == NULL:
            return (values, make_info(NULL), code) if as_tensors else (values, code)
        cdef Token* token = taken.head
        try:
            while token != NULL and token.header.ret_code == 0:
                values.append(read_value(self.entrance.core, token, &copied))
                token = token.next
            if token != NULL:
                values, code = [], code_of(token.header.ret_code)
            else:
                token = taken.head
                values, code = present(values, code, as_tensors)
            return (values, make_info(&token.header), code) if as_tensors else (values, code)
        finally:
            self.release(&taken)

    def fetch_messages(self, tuple outputs not None, int64_t timeout):
        """As `fetch`, giving (messages, code)."""
        cdef Tokens taken = Tokens(NULL, NULL, 0)
        cdef list messages = []
        cdef int64_t copied = 0
        code = self.wait_for(outputs, True, timeout, &taken)
        cdef Token* token = taken.head
        try:
            while token != NULL:
                if token.header.ret_code != 0:
                    return [], code_of(token.header.ret_code)
                messages.append(read_message(self.entrance.core, token, &copied))
                token = token.next
            return messages, code
        finally:
            self.release(&taken)

    def take(self, tuple outputs not None, int64_t timeout):
        """(output, message, code) from any one of `outputs`; the first two are None on failure."""
        cdef Tokens taken = Tokens(NULL, NULL, 0)
        cdef int64_t copied = 0
        code = self.wait_for(outputs, False, timeout, &taken)
        if taken.head == NULL:
            return None, None, code
        try:
            if taken.head.kind == ERROR:
                return taken.head.port, FlowMsg(None, make_info(&taken.head.header)), code
            return taken.head.port, read_message(self.entrance.core, taken.head, &copied), code
        finally:
            self.release(&taken)


cdef FlowMsg private(object payload, FlowInfo info):
    """The form in which Entrance.add_input takes a value with a header."""
    cdef FlowMsg msg = FlowMsg.__new__(FlowMsg)
    msg.payload = payload
    msg.header = info.header
    return msg


cpdef object code_of(int ret_code):
    """What a fetch gives for a message that carries this code."""
    return ret_code if 0 <= ret_code <= 9999999 else errors.FAILED


cpdef tuple present(list values, object code, bint as_tensors):
    """Fetched values as CANN gives them, and the call's code."""
    cdef list tensors = [] if as_tensors else None
    for value in values:
        if not as_tensors:
            if type(value) is memoryview:
                return [], refuse(errors.PARAM_INVALID, "fetch met a raw or unregistered message")
        elif type(value) is Tensor:
            tensors.append(value)
        elif cnp.PyArray_Check(value) or isinstance(value, np.generic):
            try:
                tensors.append(as_tensor(value))
            except errors.DfException as error:
                return [], refuse(errors.PARAM_INVALID, f"fetch_data: {error.message}; use fetch")
        elif value is not None:
            return [], refuse(
                errors.PARAM_INVALID, f"fetch_data met a {type(value).__name__}; use fetch"
            )
    return (tensors if as_tensors else values), code
