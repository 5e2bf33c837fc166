"""`record_range` as a decorator."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def ranged(
    function: Callable[..., Any], new_range: Callable[[], AbstractContextManager[None]]
) -> Callable[..., Any]:
    """A function of the same sort as `function`, with a range around each run of it."""
    if isinstance(function, type) or inspect.isasyncgenfunction(function) or not callable(function):
        raise TypeError(f"record_range cannot decorate {function!r}; use it in a `with` block")

    def call(*args: Any, **kwargs: Any) -> Any:
        with new_range():
            return function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        with new_range():
            return (yield from function(*args, **kwargs))

    async def wait(*args: Any, **kwargs: Any) -> Any:
        with new_range():
            return await function(*args, **kwargs)

    if hasattr(function, "fnode"):
        raise TypeError("put @record_range below @pyflow, so that it decorates the plain function")
    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(wait)
    return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
