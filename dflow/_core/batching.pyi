from collections.abc import Callable
from typing import Any, final

from dflow._core.runner import Runner

__all__ = ["BatchRunner"]

@final
class BatchRunner(Runner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[..., Any],
        *,
        pad: object,
        trim: object,
        rows: int,
        isolate_errors: bool,
        converters: tuple[Callable[[Any], Any], ...] | None,
    ) -> None: ...
