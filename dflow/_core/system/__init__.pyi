from typing import final

__all__ = [
    "Deadline",
    "Origin",
    "part_from_callers",
]

@final
class Deadline:
    def __new__(cls, timeout: float | None) -> Deadline: ...
    @staticmethod
    def in_milliseconds(timeout: float) -> Deadline: ...
    @property
    def moment(self) -> float: ...
    def left(self) -> float: ...

@final
class Origin:
    @property
    def is_forked(self) -> bool: ...

def part_from_callers(error: BaseException) -> None: ...
