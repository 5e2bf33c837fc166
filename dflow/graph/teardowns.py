"""`teardown`: marks the methods that end a class's objects."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from dflow.errors import OptionError
from dflow.graph.signatures import is_generator, name_of, signature_of

F = TypeVar("F", bound=Callable[..., Any])


@overload
def teardown(method: F, /) -> F: ...
@overload
def teardown() -> Callable[[F], F]: ...
def teardown(method: Any = None, /) -> Any:
    """Mark a method of a `pyflow` class that is called once for each object, where that lives.

    That is when its stream ends or the graph closes, also after errors. A draining `close` waits
    for it, and raises NodeError if it raised. In an async class, it may be async too.
    """
    if method is None:
        return teardown
    signature = signature_of(method) if inspect.isfunction(method) else None
    try:
        if signature is None or is_generator(method):
            raise TypeError
        signature.bind("self")
    except TypeError:
        raise OptionError(
            f"@df.teardown is for a method that needs only self, and does not yield, which "
            f"{name_of(method)} is not"
        ) from None
    method._dflow_teardown = True
    return method


def teardowns_of(cls: type) -> tuple[str, ...]:
    """A class's own come before those of its bases. An override needs no mark of its own."""
    members = (member for base in cls.__mro__ for member in vars(base).items())
    methods = ((name, each) for name, each in members if inspect.isfunction(each))
    return tuple(dict.fromkeys(name for name, each in methods if hasattr(each, "_dflow_teardown")))


def refuse_teardowns(cls: type, instead: str) -> None:
    """For a class whose objects dflow does not own, or ends in another way."""
    for name in teardowns_of(cls):
        raise OptionError(f"{cls.__name__}.{name} is a teardown, which would never run; {instead}")
