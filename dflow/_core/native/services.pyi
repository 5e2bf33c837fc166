from collections.abc import Callable

__all__ = ["set_log"]

def set_log(enabled: Callable[[int], bool], write: Callable[[int, str], None]) -> None: ...
