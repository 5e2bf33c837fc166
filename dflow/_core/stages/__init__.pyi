from collections.abc import Callable, Collection
from typing import Any, Final, final

from typing_extensions import disjoint_base

from dflow._core.data import FlowMsg
from dflow._core.engine import Crew, Runner, Scheduler, Stage
from dflow._core.engine.outcomes import Failure

__all__ = [
    "MOST_TIMED_VALUES",
    "BatchStage",
    "BundleStage",
    "DuringInput",
    "ExpandingStage",
    "Gather",
    "HoldingStage",
    "Join",
    "LateSender",
    "LatestInput",
    "LineStage",
    "LooseStage",
    "Merge",
    "NearestInput",
    "NodeStage",
    "OneToOneStage",
    "PipelineStage",
    "PreviousInput",
    "PullStage",
    "Puller",
    "QueueStage",
    "Rivals",
    "RowsStage",
    "SideInput",
    "SidedJoin",
    "Sink",
    "Source",
    "TeardownStage",
    "TimedInput",
]

@disjoint_base
class QueueStage(Stage):
    def __init__(self, name: str, inputs: int, outputs: int, depth: int, on_full: str) -> None: ...

@disjoint_base
class LineStage(QueueStage):
    keeps_boundaries: bool
    def __init__(self, name: str, outputs: int, depth: int, on_full: str) -> None: ...

@disjoint_base
class NodeStage(LineStage):
    def __init__(
        self,
        name: str,
        outputs: int,
        crew: Crew,
        runners: tuple[Runner, ...],
        *,
        depth: int,
        on_full: str,
        ahead: int,
        routing: str,
        is_serial: bool = False,
    ) -> None: ...
    def supervise(self, *, retries: bool, max_age: float | None, keeps_state: bool) -> None: ...
    def abort_with(self, aborts: list[Callable[[Callable[[], bool]], None]]) -> None: ...

@final
class TeardownStage(NodeStage):
    def __init__(
        self,
        name: str,
        crew: Crew,
        runners: tuple[Runner, ...],
        methods: list[Stage],
        *,
        binds: bool,
        gets_end: bool,
    ) -> None: ...

@final
class OneToOneStage(NodeStage):
    def __init__(self, *args: Any, enters_in_order: bool = False, **keywords: Any) -> None: ...
    def relay_to(self, follower: OneToOneStage) -> None: ...
    @property
    def plain_runner(self) -> Runner | None: ...

@final
class Rivals:
    def __new__(cls, instances: int, zipped: bool) -> Rivals: ...

@disjoint_base
class ExpandingStage(NodeStage):
    def __init__(
        self,
        *args: Any,
        shares: bool = False,
        shares_for_streams: bool = False,
        rivals: Rivals | None = None,
        **keywords: Any,
    ) -> None: ...

@final
class LooseStage(ExpandingStage): ...

@final
class HoldingStage(ExpandingStage):
    def __init__(
        self, name: str, runner: Runner, *, depth: int, on_full: str, timed: bool, ends_feed: bool
    ) -> None: ...

@disjoint_base
class RowsStage(NodeStage):
    def __init__(self, *args: Any, **keywords: Any) -> None: ...

@final
class BundleStage(RowsStage): ...

@final
class PipelineStage(RowsStage): ...

@final
class BatchStage(RowsStage):
    def __init__(
        self,
        *args: Any,
        size: int,
        window: int,
        seconds: float,
        length_axes: tuple[int, ...],
        converts: bool,
        filled: int,
        max_cost: float | None,
        max_padding: float | None,
        learns: bool,
        **keywords: Any,
    ) -> None: ...

@final
class PullStage(QueueStage):
    def __init__(
        self, name: str, inputs: int, outputs: int, *, instances: int, depth: int, on_full: str
    ) -> None: ...

@final
class LateSender:
    def __new__(
        cls, scheduler: Scheduler, stage: LooseStage, instance: int, most_unfetched: int
    ) -> LateSender: ...
    def send(self, port: int, msg: FlowMsg) -> int: ...
    def wait_for_room(self) -> bool: ...

@final
class Puller:
    def __new__(cls, scheduler: Scheduler, stage: PullStage, instance: int) -> Puller: ...
    def serve(self, identity: tuple[int, int, int], function: Callable[[], object]) -> None: ...
    def take(self, port: int, timeout: float | None) -> FlowMsg | None: ...
    def size(self, port: int) -> int: ...
    def put(self, port: int, msg: FlowMsg) -> None: ...
    def fail(self, failure: Failure, code: int, fatal: bool) -> None: ...

@disjoint_base
class Join(Stage):
    keeps_boundaries: bool
    def __init__(
        self,
        name: str,
        inputs: int,
        *,
        depth: int,
        limit: int | None,
        same_rate: bool,
        align: tuple[int, float | None, bool] | None,
        sides: Collection[int] = (),
    ) -> None: ...

MOST_TIMED_VALUES: Final[int]

@disjoint_base
class SideInput: ...

@final
class LatestInput(SideInput):
    def __init__(self, default: object, shared: bool) -> None: ...

@disjoint_base
class TimedInput(SideInput):
    def __init__(self, max_wait: float | None, lags: bool) -> None: ...

@final
class NearestInput(TimedInput):
    def __init__(
        self, tolerance: int, default: object, *, skips: bool, max_wait: float | None, lags: bool
    ) -> None: ...

@final
class DuringInput(TimedInput): ...

@final
class PreviousInput(SideInput):
    def __init__(self, initial: object) -> None: ...

@final
class SidedJoin(Join):
    def __init__(
        self,
        name: str,
        inputs: int,
        sides: dict[int, SideInput],
        *,
        most_timed: int,
        on_full: str | None,
        lags: bool,
        **keywords: Any,
    ) -> None: ...

@final
class Merge(Stage):
    def __init__(self, name: str, inputs: int) -> None: ...

@final
class Gather(Stage):
    def __init__(self, name: str, depth: int, *, keep_skips: bool) -> None: ...

@final
class Source(Stage):
    def __init__(self, width: int, n_mapping: bool, sides: Collection[int]) -> None: ...

@final
class Sink(Stage):
    def __init__(self, outputs: int) -> None: ...
