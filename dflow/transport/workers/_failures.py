"""Exceptions on their way from one process to another."""

import pickle
from typing import Any

from dflow.errors import TransportError
from dflow.transport.workers._pickling import Pickler


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from another process: its traceback there, as text."""


class RemoteError(TransportError):
    """Stands in for an exception whose class could not be brought from the other process."""


def pack(error: BaseException, pickler: Pickler, place: str) -> tuple[Any, ...]:
    """Plain values that describe `error`, whether or not it can be pickled."""

    def attempt(value: object) -> bytes | None:
        try:
            return pickler.dumps_whole(value)
        except Exception:
            return None

    args = tuple(arg if attempt(arg) else _text(arg, repr) for arg in error.args)
    attributes = {name: value for name, value in vars(error).items() if attempt(value)}
    kind = type(error)
    return (
        attempt(error),
        attempt((kind, args, attributes)),
        f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."),
        _text(error, str),
        f"in {place}\n{_trace(error)}",
    )


def _trace(error: BaseException) -> str:
    """From the first frame that is not dflow's, if there is one."""
    import traceback

    start = error.__traceback__
    while start is not None and start.tb_frame.f_globals.get("__name__", "").startswith("dflow."):
        start = start.tb_next
    lines = traceback.format_exception(type(error), error, start or error.__traceback__)
    return "".join(lines).rstrip()


def unpack(packed: tuple[Any, ...]) -> BaseException:
    whole, parts, kind, text, trace = packed
    # Unpickling calls the constructor with `args`, which fails or garbles the message for many
    # classes that have a constructor of their own. Their parts are put together without it.
    candidates = []
    for data, build in (whole, _itself), (parts, _from_parts):
        try:
            candidates.append(build(pickle.loads(data)))
        except Exception:
            continue
    candidates.sort(key=lambda error: _text(error, str) != text)
    error = candidates[0] if candidates else RemoteError(f"{kind}: {text}")
    error.__cause__ = RemoteTraceback(trace)
    return error


def _itself(error: Any) -> BaseException:
    if not isinstance(error, BaseException):
        raise TypeError("not an exception")
    return error


def _from_parts(parts: Any) -> BaseException:
    kind, args, attributes = parts
    error = _itself(kind.__new__(kind))
    error.args = args
    vars(error).update(attributes)
    return error


def _text(value: object, convert: Any) -> str:
    try:
        return str(convert(value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"
