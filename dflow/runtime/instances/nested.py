"""A graph as a node of another."""

from collections.abc import Iterator
from typing import Any

from dflow._core.data import FlowMsg
from dflow._core.engine import current_info, current_stream
from dflow._core.engine.outcomes import DROP, SKIP, InnerError
from dflow._core.readers import Entrance, OrderedMap, call_from_node
from dflow.errors import NodeError, NoResult
from dflow.plan.arguments import Arguments
from dflow.runtime.instances.base import Instance


class GraphInstance(Instance):
    """One place in a nested graph, which its node's instances share and enter in order.

    A graph that gives several results is the exception: each instance has its own, since one that
    is paused with results unread would otherwise hold up the others.
    """

    def __init__(self, entrance: Entrance, arguments: Arguments, *, yields: bool) -> None:
        self._entrance = entrance
        super().__init__([arguments.bind(self._results if yields else self._result)])

    def _result(self, *values: object) -> Any:
        try:
            return call_from_node(self._entrance, _with_header(values))
        except NodeError as error:
            raise InnerError(error) from None
        except NoResult as absence:
            return _marker(absence)

    def _results(self, *values: object) -> Iterator[Any]:
        messages = _with_header(values)
        inputs = iter([messages if len(messages) > 1 else messages[0]])
        results = OrderedMap(
            self._entrance, inputs, on_error="return", read_ahead=1, name=current_stream()
        )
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
