"""A UDF's line to the graph that it runs in."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from dflow._core.function import send_message
from dflow._core.message import FlowMsg
from dflow._core.outcomes import InstanceLost, logger
from dflow._core.runner import current_info, current_is_fed
from dflow.errors import USER_EXCEPTION, DfException
from dflow.plan.nodes import Function, Node

if TYPE_CHECKING:
    from dflow.runtime.engine import Runtime
    from dflow.runtime.nested import Closure


class GraphLink:
    """One function of one instance. Its methods are called on the thread that runs it."""

    def __init__(
        self, runtime: "Runtime", node: Node, function: Function, closures: Mapping[str, "Closure"]
    ) -> None:
        self.send: Callable[[int, FlowMsg], None] = send_message
        self.reported: DfException | None = None  # what the call in progress must end with
        self.node, self.function = node, function
        self.reports: deque[tuple[int, int]] = deque()
        self._runtime, self._closures = runtime, closures

    def report(self, code: int, context_id: int) -> None:
        if self.reported is not None:  # only the first report counts
            return
        info, runtime = current_info(), self._runtime
        catches = runtime.plan.catches and not self.function.stream_input
        if not (catches and current_is_fed()):
            self.reported = DfException(
                f"it raised exception {code} with context {context_id}"
                + ("" if catches else ", and the graph does not catch exceptions"),
                USER_EXCEPTION,
            )
        if catches and info is not None and (self.reported or runtime.feeding.catch(info)):
            runtime.tell_other_functions(self, code, context_id)

    def end_call(self) -> BaseException:
        """What a call that has `reported` must raise."""
        error, self.reported = self.reported, None
        assert error is not None
        return error if self._runtime.plan.catches else self.lose(error)

    def lose(self, error: BaseException) -> InstanceLost:
        """The exception with which to end a call that was fatal to its instance."""
        self.reported = None
        return self._runtime.losses.lose(self.node, error, restarts_feed=True)

    def next_report(self) -> tuple[int, int] | None:
        return self.reports.popleft() if self.reports else None

    def invoke(self, key: str, inputs: list[FlowMsg], timeout_ms: int) -> list[FlowMsg] | None:
        try:
            if key not in self._closures:
                raise DfException(f"the node's closures are {sorted(self._closures)}")
            return self._closures[key].invoke(inputs, timeout_ms)
        except DfException as error:
            logger().error("node %r, closure %r: %s", self.node.name, key, error.message)
            return None
