from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import final

__all__ = ["GilSampler", "set_hook"]

@final
class GilSampler:
    def run(self) -> None: ...
    def stop(self) -> None: ...

def set_hook(
    module: str, factory: Callable[[], AbstractContextManager[object] | None] | None
) -> None: ...
