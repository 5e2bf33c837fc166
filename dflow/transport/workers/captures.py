"""Pickles code for another process, and says what stands in the way when that fails."""

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from dflow.errors import TransportError
from dflow.transport.workers._pickling import Pickler

_MAX_DEPTH = 12


def dumps(value: object, what: str, pickle: Callable[[Any], bytes] | None = None) -> bytes:
    """`value`, cloudpickled. Raises a TransportError that names `what` and the part at fault."""
    if pickle is None:
        pickle = Pickler(in_worker=False).dumps_whole
    try:
        return pickle(value)
    except Exception as error:
        path, culprit = _culprit(value, pickle)
        kind = f"{type(culprit).__module__}.{type(culprit).__qualname__}".removeprefix("builtins.")
        where = f"it captures a {kind} through {' -> '.join(path)}" if path else f"it is a {kind}"
        raise TransportError(
            f"{what} cannot be sent to another process: {where} ({error}); create that object "
            "inside the function, or in the class's constructor"
        ) from error


def _culprit(value: object, pickle: Callable[[Any], bytes]) -> tuple[list[str], object]:
    """The innermost part of `value` that cannot be pickled, and the way to it."""
    visited: dict[int, object] = {}

    def search(value: object, depth: int) -> tuple[list[str], object] | None:
        if id(value) in visited:
            return None
        visited[id(value)] = value
        try:
            pickle(value)
        except Exception:
            in_a_cycle = False
            for label, part in _parts(value) if depth < _MAX_DEPTH else ():
                in_a_cycle |= id(part) in ancestors
                ancestors.add(id(value))
                found = search(part, depth + 1)
                ancestors.discard(id(value))
                if found:
                    return [label, *found[0]], found[1]
            return None if in_a_cycle else ([], value)
        return None

    ancestors: set[int] = set()
    return search(value, 0) or ([], value)


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, types.FunctionType):
        owner = value.__qualname__
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            try:
                yield f"variable {name!r} of {owner}", cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        for name in _global_names(value.__code__):
            if name in value.__globals__:
                yield f"global {name!r} of {owner}", value.__globals__[name]
        for default in (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()):
            yield f"a default argument of {owner}", default
    elif isinstance(value, types.MethodType):
        yield "its object", value.__self__
        yield "its function", value.__func__
    elif isinstance(value, staticmethod | classmethod):
        yield "its function", value.__func__
    elif isinstance(value, functools.partial):
        yield "its function", value.func
        yield from ((f"argument {key!r}", item) for key, item in enumerate(value.args))
        yield from ((f"argument {key!r}", item) for key, item in value.keywords.items())
    elif isinstance(value, dict):
        yield from ((f"item {key!r}", item) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"item {index}", item) for index, item in enumerate(value))
    else:
        owner = value.__name__ if isinstance(value, type) else type(value).__name__
        names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        for name in names:
            if name not in ("__dict__", "__weakref__", "_abc_impl"):
                yield f"attribute {name!r} of {owner}", getattr(value, name, None)
        if not isinstance(value, type):
            yield "its class", type(value)


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
