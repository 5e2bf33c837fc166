from typing import final

from dflow._core.runner import Runner

__all__ = ["TimeBatcher"]

@final
class TimeBatcher(Runner):
    def __init__(self, name: str, *, window: int, axis: int, drop_remainder: bool) -> None: ...
