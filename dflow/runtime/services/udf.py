"""What a UDF may ask of the graph that it runs in."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from dflow._core.data import FlowInfo, FlowMsg
from dflow._core.engine import current_info, current_is_fed
from dflow._core.engine.outcomes import InstanceLost
from dflow._core.runners import send_message
from dflow.errors import USER_EXCEPTION, DfException, logger
from dflow.plan.nodes import Function, Node
from dflow.runtime.services.losses import Losses

Invoke = Callable[[list[FlowMsg], int], list[FlowMsg]]  # runs a closure, within so many ms


class Catcher(NamedTuple):
    """What a graph that catches exceptions does with one that a function reports."""

    catch: Callable[[FlowInfo], bool]  # removes the transaction; False if that was done before
    tell_others: Callable[[Node, Function, int, int], None]  # the reporter, code and context id


class GraphServices:
    """For one function of one instance. Its methods are called on the thread that runs it.

    `catcher` is None unless the graph catches exceptions.
    """

    def __init__(
        self,
        node: Node,
        function: Function,
        losses: Losses,
        catcher: Catcher | None,
        closures: Mapping[str, Invoke],
    ) -> None:
        self.send: Callable[[int, FlowMsg], None] = send_message
        self.reported: DfException | None = None  # what the call in progress must end with
        self.node, self.function = node, function
        self.reports: deque[tuple[int, int]] = deque()
        self._losses, self._catcher, self._closures = losses, catcher, closures

    def report(self, code: int, context_id: int) -> None:
        if self.reported is not None:  # only the first report counts
            return
        info = current_info()
        catcher = None if self.function.stream_input else self._catcher
        if not (catcher and current_is_fed()):
            self.reported = DfException(
                f"it raised exception {code} with context {context_id}"
                + ("" if catcher else ", and the graph does not catch exceptions"),
                USER_EXCEPTION,
            )
        if catcher and info is not None and (self.reported or catcher.catch(info)):
            catcher.tell_others(self.node, self.function, code, context_id)

    def end_call(self) -> BaseException:
        """What a call that has `reported` must raise."""
        error, self.reported = self.reported, None
        assert error is not None
        return error if self._catcher else self.lose(error)

    def lose(self, error: BaseException) -> InstanceLost:
        """The exception with which to end a call that was fatal to its instance."""
        self.reported = None
        return self._losses.lose(self.node, error, restarts_feed=True)

    def next_report(self) -> tuple[int, int] | None:
        return self.reports.popleft() if self.reports else None

    def invoke(self, key: str, inputs: list[FlowMsg], timeout_ms: int) -> list[FlowMsg] | None:
        try:
            if key not in self._closures:
                raise DfException(f"the node's closures are {sorted(self._closures)}")
            return self._closures[key](inputs, timeout_ms)
        except DfException as error:
            logger().error("node %r, closure %r: %s", self.node.name, key, error.message)
            return None
