from collections.abc import Callable
from typing import final

from dflow._core.message import FlowMsg
from dflow._core.outcomes import Failure
from dflow._core.stages.node import QueueStage

__all__ = ["StreamStage"]

@final
class StreamStage(QueueStage):
    def __init__(
        self, name: str, inputs: int, outputs: int, *, instances: int, depth: int, on_full: str
    ) -> None: ...
    def serve(
        self, instance: int, identity: tuple[int, int, int], function: Callable[[], object]
    ) -> None: ...
    def take(self, instance: int, port: int, timeout: float | None) -> FlowMsg | None: ...
    def size(self, instance: int, port: int) -> int: ...
    def put(self, instance: int, port: int, msg: FlowMsg) -> None: ...
    def fail(self, instance: int, failure: Failure, code: int, fatal: bool) -> None: ...
