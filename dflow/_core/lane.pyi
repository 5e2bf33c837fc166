from collections.abc import Hashable, Mapping
from typing import Any, Final, final

from dflow._core.entrance import Entrance
from dflow._core.message import FlowInfo, FlowMsg
from dflow.dtypes import TensorDesc

__all__ = ["ALERTED", "Lane", "code_of", "present", "refuse"]

ALERTED: Final[int]

def refuse(code: int, reason: object) -> int: ...
def code_of(ret_code: int) -> int: ...
def present(values: list[Any], code: int, as_tensors: bool) -> tuple[list[Any], int]: ...

@final
class Lane:
    def __init__(
        self,
        entrance: Entrance,
        inputs: tuple[Hashable, ...],
        schemas: tuple[TensorDesc | None, ...],
    ) -> None: ...
    def feed(
        self,
        feed_dict: Mapping[Any, object],
        info: FlowInfo | None,
        timeout: int,
        partial: bool,
        copy: bool,
        as_tensors: bool,
    ) -> int: ...
    def fetch(self, outputs: tuple[int, ...], timeout: int, as_tensors: bool) -> Any: ...
    def fetch_messages(
        self, outputs: tuple[int, ...], timeout: int
    ) -> tuple[list[FlowMsg], int]: ...
    def take(
        self, outputs: tuple[int, ...], timeout: int
    ) -> tuple[int | None, FlowMsg | None, int]: ...
    def alert(self, change: int) -> None: ...
    def restart(self) -> None: ...
