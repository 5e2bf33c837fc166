from typing import final

from dflow._core.stage import Stage

__all__ = ["Merge"]

@final
class Merge(Stage):
    def __init__(self, name: str, inputs: int) -> None: ...
