from collections.abc import Callable, Generator
from typing import Any, TypeVar, final

from typing_extensions import disjoint_base

from dflow._core.data import FlowInfo, FlowMsg
from dflow._core.engine import Doorbell, Runner, Scheduler, Stage
from dflow._core.native import NativeFunction

__all__ = [
    "BatchRunner",
    "Batcher",
    "BundleRunner",
    "Chunker",
    "CountBatcher",
    "Dispatcher",
    "Driver",
    "FunctionRunner",
    "MessageRunner",
    "ModelBatcher",
    "NativeRunner",
    "NodeRunner",
    "PerStream",
    "PipelineRunner",
    "Station",
    "StreamMethod",
    "TeardownRunner",
    "TimeBatcher",
    "TimeWindower",
    "UdfRunner",
    "Windower",
    "awaited",
    "copy_message",
    "retire_instance",
    "send_message",
    "set_current_info",
]

@disjoint_base
class NodeRunner(Runner):
    retry: Callable[[int, BaseException], float | None] | None
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int] | None = None,
        choice: Callable[[Any], object] | None = None,
    ) -> None: ...

@final
class Station:
    def __init__(
        self,
        scheduler: Scheduler,
        doorbell: Doorbell,
        limits: dict[Stage, float | None],
        host: Any,
    ) -> None: ...
    def open(self) -> int: ...
    def answer(self) -> None: ...
    def abort(self, stage: Stage, instance: int) -> None: ...
    def wake_callers(self) -> None: ...
    def close(self) -> None: ...

@final
class Driver:
    def __await__(self) -> Generator[Any]: ...
    def __iter__(self) -> Driver: ...
    def __next__(self) -> Any: ...
    def send(self, value: None) -> Any: ...
    def throw(self, kind: Any, error: Any = None, traceback: Any = None) -> Any: ...
    def close(self) -> None: ...
    def ended(self, task: object) -> None: ...
    def expire(self, limit: float) -> None: ...
    def abandon(self) -> None: ...

_T = TypeVar("_T")

def awaited(result: _T) -> _T: ...
def copy_message(msg: FlowMsg) -> FlowMsg: ...

@final
class FunctionRunner(NodeRunner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[..., Any],
        *,
        yields: bool = False,
        choice: Callable[[Any], object] | None = None,
        passes_eos: bool = False,
    ) -> None: ...

@final
class MessageRunner(NodeRunner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[[list[FlowMsg]], object],
    ) -> None: ...

def send_message(port: int, msg: FlowMsg) -> None: ...
def retire_instance() -> None: ...
def set_current_info(info: FlowInfo | None) -> None: ...

@disjoint_base
class BundleRunner(NodeRunner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[[list[Any]], list[tuple[BaseException | None, Any]]],
        *,
        passes_eos: bool,
    ) -> None: ...

@final
class PipelineRunner(BundleRunner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[..., Any],
        pipeline: object,
        *,
        passes_eos: bool,
    ) -> None: ...

@final
class Dispatcher:
    def __init__(
        self,
        identity: tuple[int, int, int],
        functions: list[Callable[..., Any] | None],
        otherwise: Callable[..., Any],
    ) -> None: ...
    def serve(self, op: int, info: FlowInfo | None, args: tuple[Any, ...], /) -> Any: ...

@final
class BatchRunner(NodeRunner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[..., Any],
        *,
        isolate_errors: bool = False,
        initial: tuple[object, ...] = (),
        length_axes: tuple[int, ...] = (),
        cost: Callable[[Any], float] | None = None,
        max_cost: float = 0,
    ) -> None: ...

@disjoint_base
class Batcher:
    def __init__(
        self,
        function: Callable[..., Any],
        doubts: object,
        outputs: int,
        batch: object,
        pads: tuple[object, ...],
        length_axes: tuple[int, ...],
    ) -> None: ...
    def __call__(self, items: list[tuple[Any, ...]]) -> list[Any]: ...
    def rows_with_first(self, items: list[tuple[Any, ...]]) -> list[int] | None: ...

@final
class ModelBatcher(Batcher):
    def __init__(
        self,
        *args: Any,
        axes: object,
        converters: tuple[Callable[[Any], Any], ...] | None,
        state_axes: tuple[int | None, ...],
        tries_padding: bool,
    ) -> None: ...

@final
class PerStream(NodeRunner):
    def __init__(self, name: str, function: Callable[[], Runner]) -> None: ...

@final
class StreamMethod:
    def __init__(self, new_object: Callable[[], object], position: int) -> None: ...
    def __call__(self, *arguments: object) -> Any: ...

@final
class TeardownRunner(NodeRunner):
    def __init__(
        self,
        name: str,
        identity: tuple[int, int, int],
        report: Callable[[BaseException], BaseException],
    ) -> None: ...

@final
class Windower(NodeRunner):
    def __init__(
        self, name: str, *, size: int, hop: int, tail: str, rate: float | None
    ) -> None: ...

@final
class TimeWindower(NodeRunner):
    def __init__(self, name: str, *, length: int, hop: int, most: int) -> None: ...

@final
class Chunker(NodeRunner):
    def __init__(self, name: str, *, size: int, drop_last: bool) -> None: ...

@final
class CountBatcher(NodeRunner):
    def __init__(
        self, name: str, *, size: int, stride: int, timeout: int, padding: bool
    ) -> None: ...

@final
class TimeBatcher(NodeRunner):
    def __init__(self, name: str, *, window: int, axis: int, drop_remainder: bool) -> None: ...

@disjoint_base
class NativeRunner(NodeRunner):
    def __init__(
        self, name: str, outputs: int, identity: tuple[int, int, int], function: NativeFunction
    ) -> None: ...

@final
class UdfRunner(NativeRunner):
    def __init__(
        self, name: str, outputs: int, identity: tuple[int, int, int], udf: object
    ) -> None: ...
