"""Graphs inside graphs: as a node, and as a UDF's closure."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from dflow._core import calls
from dflow._core.mapping import MapIterator
from dflow._core.message import FlowMsg
from dflow._core.outcomes import DROP, SKIP, InnerError
from dflow._core.runner import current_info
from dflow._core.values import copy_message
from dflow.errors import FLOW_FUNC_FAILED, TIMEOUT, DfException, NodeError, NoResult
from dflow.plan.bodies import Arguments
from dflow.runtime.instances import Instance

if TYPE_CHECKING:
    from dflow.runtime.engine import Runtime

LOOK_MS = 50  # a closure that is slow to answer is checked this often for having skipped


class GraphInstance(Instance):
    """One place in a nested graph, which its node's instances share and enter in order.

    A graph that gives several results is the exception: each instance has its own, since one that
    is paused with results unread would otherwise hold up the others.
    """

    def __init__(self, runtime: "Runtime", arguments: Arguments, *, yields: bool) -> None:
        self._entrance = runtime.entrance
        super().__init__([arguments.bind(self._results if yields else self._result)])

    def _result(self, *values: object) -> Any:
        try:
            return calls.call_in_turn(self._entrance, _with_header(values))
        except NodeError as error:
            raise InnerError(error) from None
        except NoResult as absence:
            return _marker(absence)

    def _results(self, *values: object) -> Iterator[Any]:
        messages = _with_header(values)
        inputs = iter([messages if len(messages) > 1 else messages[0]])
        results = MapIterator(self._entrance, inputs, on_error="return", read_ahead=1, owner=None)
        try:
            for result in results:
                if isinstance(result, NodeError):
                    yield InnerError(result)
                else:
                    yield _marker(result) if isinstance(result, NoResult) else result
        finally:
            results.close()


def _with_header(values: tuple[object, ...]) -> tuple[FlowMsg, ...]:
    info = current_info()
    return tuple(FlowMsg(value, info) for value in values)


def _marker(absence: NoResult) -> object:
    return DROP if absence.reason == "dropped" else SKIP


class Closure:
    """Feeds a graph one message for each input, and waits for one from each output."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime, self._feeding = runtime, runtime.feeding
        self._inputs, self._outputs = len(runtime.plan.inputs), len(runtime.plan.outputs)
        self._lock = threading.Lock()  # a stream-input function may share it with another

    def invoke(self, inputs: list[FlowMsg], timeout_ms: int) -> list[FlowMsg]:
        """Raises DfException, which says why, if the closure gives no outputs."""
        if len(inputs) != self._inputs:
            raise DfException(f"it takes {self._inputs} input(s), not {len(inputs)}")
        deadline = time.monotonic() + timeout_ms / 1000

        def left() -> int:
            return -1 if timeout_ms < 0 else max(0, round((deadline - time.monotonic()) * 1000))

        with self._lock:
            lane = self._feeding.lane
            messages = {port: _renumbered(msg, 0) for port, msg in enumerate(inputs)}
            code = lane.feed(messages, None, left(), False, False, False)
            outputs = []
            for port in range(0 if code else self._outputs):
                msg, code = self._take(port, left)
                if msg is None or msg.get_ret_code() in (FLOW_FUNC_FAILED, -1):
                    code = code or FLOW_FUNC_FAILED
                    break
                outputs.append(_renumbered(msg, inputs[0].get_transaction_id()))
            if len(outputs) == self._outputs:
                return outputs
            self._feeding.forget()  # or the next call would get this one's late results
        raise DfException(f"it gave no result (code {code})")

    def _take(self, port: int, left: Callable[[], int]) -> tuple[FlowMsg | None, int]:
        """Gives up early if the transaction has ended with nothing on this output."""
        is_over = False
        while True:
            wait = left()
            is_last = is_over or 0 <= wait <= LOOK_MS or self._runtime.layout.exclusive
            wait = 0 if is_over else wait if is_last else LOOK_MS
            _, msg, code = self._feeding.lane.take((port,), wait)
            if is_last or code != TIMEOUT:
                return msg, code
            is_over = self._runtime.snapshot().stats().in_flight == 0


def _renumbered(msg: FlowMsg, transaction_id: int) -> FlowMsg:
    twin = copy_message(msg)
    twin.set_transaction_id(transaction_id)
    return twin
