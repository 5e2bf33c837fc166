from typing import final

from dflow._core.runner import Runner

__all__ = ["CountBatcher"]

@final
class CountBatcher(Runner):
    def __init__(
        self, name: str, *, size: int, stride: int, timeout: int, padding: bool
    ) -> None: ...
