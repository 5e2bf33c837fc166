from typing_extensions import disjoint_base

from dflow._core.runner import Runner
from dflow._core.stage import Crew, Stage

__all__ = ["NodeStage", "QueueStage"]

@disjoint_base
class QueueStage(Stage):
    keeps_boundaries: bool
    def __init__(self, name: str, inputs: int, outputs: int, depth: int, on_full: str) -> None: ...

@disjoint_base
class NodeStage(QueueStage):
    def __init__(
        self,
        name: str,
        outputs: int,
        crew: Crew,
        runners: tuple[Runner, ...],
        depth: int,
        on_full: str,
        routing: str,
    ) -> None: ...
