from collections.abc import Iterable
from typing import final

from typing_extensions import disjoint_base

__all__ = ["Crew", "Stage"]

@final
class Crew:
    def __new__(cls, size: int, functions: int, pinned: bool) -> Crew: ...

@disjoint_base
class Stage:
    @property
    def trace_id(self) -> int: ...
    def __init__(self, name: str, inputs: int, outputs: int) -> None: ...
    @property
    def name(self) -> str: ...
    def connect(
        self, port: int, edges: list[tuple[Stage, int, bool]], counter: int, gathered: bool
    ) -> None: ...
    def place(self, reaches: Iterable[int], in_order: bool) -> None: ...
