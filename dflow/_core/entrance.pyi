from collections.abc import Callable
from typing import Protocol, final, type_check_only

from dflow._core.scheduler import Scheduler
from dflow._core.stage import Stage
from dflow.errors import NodeError

__all__ = ["Entrance"]

@type_check_only
class _Host(Protocol):
    def explain(self) -> str: ...
    def loss(self) -> NodeError: ...

@final
class Entrance:
    def __init__(
        self,
        scheduler: Scheduler,
        source: Stage,
        sink: Stage,
        *,
        input_names: tuple[str, ...],
        checks: tuple[Callable[[object], object] | None, ...] | None,
        host: _Host,
        exclusive: bool,
    ) -> None: ...
