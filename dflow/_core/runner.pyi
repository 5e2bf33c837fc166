from collections.abc import Callable
from typing import Any, TypeVar

from typing_extensions import disjoint_base

from dflow._core.message import FlowInfo

__all__ = ["Runner", "call_as", "current_identity", "current_info", "current_is_fed"]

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
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int] | None = None,
        choice: Callable[[Any], object] | None = None,
    ) -> None: ...
    @property
    def name(self) -> str: ...
    def release(self) -> None: ...
