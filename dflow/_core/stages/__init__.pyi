from collections.abc import Callable
from typing import final

from typing_extensions import disjoint_base

from dflow._core.data import FlowMsg
from dflow._core.engine import Crew, Runner, Scheduler, Stage
from dflow._core.engine.outcomes import Failure

__all__ = [
    "BatchStage",
    "BundleStage",
    "ExpandingStage",
    "Gather",
    "HoldingStage",
    "Join",
    "LooseStage",
    "Merge",
    "NodeStage",
    "OneToOneStage",
    "OrderedStage",
    "PullStage",
    "Puller",
    "QueueStage",
    "RowsStage",
    "Sink",
    "Source",
]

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

@disjoint_base
class OrderedStage(NodeStage): ...

@final
class OneToOneStage(OrderedStage):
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
        takes_turns: bool = False,
    ) -> None: ...
    def relay_to(self, follower: OneToOneStage) -> None: ...

@disjoint_base
class ExpandingStage(OrderedStage):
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
    ) -> None: ...

@final
class LooseStage(ExpandingStage): ...

@final
class HoldingStage(ExpandingStage):
    def __init__(
        self, name: str, runner: Runner, *, depth: int, on_full: str, timed: bool, aside: bool
    ) -> None: ...

@disjoint_base
class RowsStage(NodeStage): ...

@final
class BundleStage(RowsStage):
    def __init__(
        self, name: str, outputs: int, crew: Crew, runners: tuple[Runner, ...], *, depth: int
    ) -> None: ...

@final
class BatchStage(RowsStage):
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
    ) -> None: ...

@final
class PullStage(QueueStage):
    def __init__(
        self, name: str, inputs: int, outputs: int, *, instances: int, depth: int, on_full: str
    ) -> None: ...

@final
class Puller:
    def __new__(cls, scheduler: Scheduler, stage: PullStage, instance: int) -> Puller: ...
    def serve(self, identity: tuple[int, int, int], function: Callable[[], object]) -> None: ...
    def take(self, port: int, timeout: float | None) -> FlowMsg | None: ...
    def size(self, port: int) -> int: ...
    def put(self, port: int, msg: FlowMsg) -> None: ...
    def fail(self, failure: Failure, code: int, fatal: bool) -> None: ...

@final
class Join(Stage):
    keeps_boundaries: bool
    def __init__(
        self,
        name: str,
        inputs: int,
        *,
        depth: int,
        limit: int | None,
        latest: dict[int, object],
        same_rate: bool,
        align: tuple[int, float | None, bool] | None,
    ) -> None: ...

@final
class Merge(Stage):
    def __init__(self, name: str, inputs: int) -> None: ...

@final
class Gather(Stage):
    def __init__(self, name: str, depth: int) -> None: ...

@final
class Source(Stage):
    def __init__(self, width: int, n_mapping: bool) -> None: ...

@final
class Sink(Stage):
    def __init__(self, keeps: list[int]) -> None: ...
