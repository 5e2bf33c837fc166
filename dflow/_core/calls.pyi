from collections.abc import Callable
from typing import Any, final

from dflow._core.entrance import Entrance

__all__ = ["Ticket", "call", "call_in_turn"]

def call(entrance: Entrance, values: tuple[object, ...], timeout: float | None) -> Any: ...
def call_in_turn(entrance: Entrance, values: tuple[object, ...]) -> Any: ...

@final
class Ticket:
    def __init__(self, entrance: Entrance) -> None: ...
    def start(
        self,
        values: tuple[object, ...],
        listener: Callable[[], object],
        timeout: float | None,
        blocks: bool,
    ) -> None: ...
    def cancel(self) -> None: ...
    def outcome(self) -> tuple[Any, BaseException | None]: ...
