from typing import final

from dflow._core.runner import Runner
from dflow._core.stage import Crew
from dflow._core.stages.node import NodeStage

__all__ = ["CallStage"]

@final
class CallStage(NodeStage):
    def __init__(
        self,
        name: str,
        outputs: int,
        crew: Crew,
        runners: tuple[Runner, ...],
        *,
        depth: int,
        on_full: str,
        routing: str,
        rate: str,
        timed: bool = False,
        takes_turns: bool = False,
        aside: bool = False,
    ) -> None: ...
    def relay_to(self, follower: CallStage) -> None: ...
