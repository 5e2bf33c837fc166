from collections.abc import Callable, Collection
from typing import Any, TypeVar, final

from typing_extensions import disjoint_base

from dflow._core.data import FlowInfo

__all__ = [
    "Crew",
    "Reader",
    "Runner",
    "Scheduler",
    "Stage",
    "call_as",
    "current_identity",
    "current_info",
    "current_is_fed",
    "live_records",
    "serve_instance",
    "serve_pool",
    "staff_for_native",
]

@final
class Crew:
    def __new__(cls, size: int, functions: int, pinned: bool) -> Crew: ...

@disjoint_base
class Stage:
    @property
    def trace_id(self) -> int: ...
    def __init__(self, name: str, inputs: int, outputs: int) -> None: ...
    @property
    def name(self) -> str: ...
    def connect(
        self, port: int, edges: list[tuple[Stage, int, bool, bool]], counter: int, gathered: bool
    ) -> None: ...
    def send_natively(self, port: int) -> None: ...
    def place(
        self,
        reaches: Collection[int],
        *,
        in_order: bool,
        aside: bool,
        is_last: bool,
        feeds_only_outputs: bool,
    ) -> None: ...

@disjoint_base
class Reader: ...

_T = TypeVar("_T")

def current_info() -> FlowInfo | None: ...
def current_identity() -> tuple[int, int, int] | None: ...
def current_is_fed() -> bool: ...
def call_as(
    identity: tuple[int, int, int] | None,
    info: FlowInfo | None,
    function: Callable[..., _T],
    *args: object,
) -> _T: ...

@disjoint_base
class Runner:
    def __init__(self, name: str, identity: tuple[int, int, int] | None = None) -> None: ...
    @property
    def name(self) -> str: ...
    def release(self) -> None: ...

@final
class Scheduler:
    def __init__(
        self,
        stages: tuple[Stage, ...],
        *,
        outputs: int,
        counters: int,
        cap: int,
        capacity: int,
        by_value: bool,
        copy_context: bool,
        spawn: Callable[[], object],
    ) -> None: ...
    def check(self) -> None: ...
    def nest_in(self, outer: list[Scheduler]) -> None: ...
    def drain(self, timeout: float | None) -> bool: ...
    def cancel(self) -> None: ...
    def wait_until_idle(self, timeout: float | None) -> bool: ...
    def stop(self) -> None: ...
    def notify(self, stage: Stage) -> None: ...
    def set_clock(self, seconds: float) -> None: ...
    def snapshot(self) -> tuple[dict[str, int], list[dict[str, Any]]]: ...

def live_records() -> dict[str, int] | None: ...
def serve_pool(scheduler: Scheduler) -> None: ...
def serve_instance(scheduler: Scheduler, crew: Crew, index: int) -> None: ...
def staff_for_native(scheduler: Scheduler, threads: int) -> None: ...
