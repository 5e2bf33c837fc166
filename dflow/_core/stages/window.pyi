from typing import final

from dflow._core.runner import Runner

__all__ = ["Windower"]

@final
class Windower(Runner):
    def __init__(self, name: str, *, size: int, hop: int, tail: str) -> None: ...
