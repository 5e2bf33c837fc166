from typing import final

from dflow._core.runner import Runner
from dflow._core.stage import Crew
from dflow._core.stages.node import NodeStage

__all__ = ["BatchStage"]

@final
class BatchStage(NodeStage):
    def __init__(
        self,
        name: str,
        outputs: int,
        crew: Crew,
        runners: tuple[Runner, ...],
        *,
        depth: int,
        on_full: str,
        size: int,
        window: int,
        seconds: float,
        padded: bool,
        converts: bool,
        bundles: bool = False,
    ) -> None: ...
