from collections.abc import Callable
from typing import Any, final

from dflow._core.runner import Runner

__all__ = ["BatchRunner", "Batcher"]

@final
class BatchRunner(Runner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[..., Any],
        *,
        isolate_errors: bool,
    ) -> None: ...

@final
class Batcher:
    def __init__(
        self,
        function: Callable[..., Any],
        outputs: int,
        batch: object,
        converters: tuple[Callable[[Any], Any], ...] | None,
    ) -> None: ...
    def __call__(self, items: list[tuple[Any, ...]]) -> list[Any]: ...
