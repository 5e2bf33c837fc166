from collections.abc import Iterator
from typing import Any, final

from dflow._core.entrance import Entrance

__all__ = ["MapIterator"]

@final
class MapIterator:
    def __init__(
        self,
        entrance: Entrance,
        inputs: Iterator[object],
        *,
        on_error: str,
        read_ahead: int,
        owner: object,
    ) -> None: ...
    def __iter__(self) -> MapIterator: ...
    def __next__(self) -> Any: ...
    @property
    def finished(self) -> int: ...
    def close(self) -> None: ...
