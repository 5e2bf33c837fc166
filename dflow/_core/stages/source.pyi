from typing import final

from dflow._core.stage import Stage

__all__ = ["Source"]

@final
class Source(Stage):
    def __init__(self, width: int, n_mapping: bool) -> None: ...
