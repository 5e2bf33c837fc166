"""What the runtime does for a UDF."""

from collections.abc import Callable
from typing import Protocol

from dflow._core.data import FlowMsg

SendLate = Callable[[int, FlowMsg], int]  # as `UdfServices.send`, between calls; gives a code


class UdfServices(Protocol):
    """What a function may ask of its graph, wherever it runs."""

    send: Callable[[int, FlowMsg], None]  # takes a position among the function's outputs

    def report(self, code: int, context_id: int) -> None:
        """Report an exception for the transaction in hand."""

    def next_report(self) -> tuple[int, int] | None:
        """The oldest exception that this function has not been told of."""

    def invoke(self, key: str, inputs: list[FlowMsg], timeout_ms: int) -> list[FlowMsg] | None:
        """Run a closure. None if that fails."""
