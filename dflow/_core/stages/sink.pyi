from typing import final

from dflow._core.stage import Stage

__all__ = ["Sink"]

@final
class Sink(Stage):
    def __init__(self, keeps: list[int]) -> None: ...
