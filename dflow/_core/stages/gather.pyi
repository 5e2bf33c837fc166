from typing import final

from dflow._core.stage import Stage

__all__ = ["Gather"]

@final
class Gather(Stage):
    def __init__(self, name: str, depth: int) -> None: ...
