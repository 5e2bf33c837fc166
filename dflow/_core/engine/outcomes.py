"""What a node can give in place of a value."""

import enum
import sys
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Final

from dflow.errors import FLOW_FUNC_FAILED, PARAM_INVALID, DfException, NodeError, logger

_CO_VARARGS: Final = 4  # as in `inspect`, which is slow to import
_MOST_WRAPPERS: Final = 16  # `__wrapped__` may lead in a circle


class Marker(enum.Enum):
    SKIP = "SKIP"
    DROP = "DROP"

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


SKIP: Final = Marker.SKIP
"""Returned by a node in place of a result: nothing for this transaction on that port."""

DROP: Final = Marker.DROP
"""Passes on a drop that happened inside a nested graph."""


class InstanceLost(Exception):
    """Raised by a host, from the real error: this instance can run nothing more.

    With `whole_node`, neither can the other instances.
    """

    def __init__(self, *, whole_node: bool) -> None:
        self.whole_node = whole_node


class InnerError(Exception):
    """Raised or yielded by a nested graph's node, for a message that failed inside the graph."""

    def __init__(self, error: NodeError) -> None:
        self.error = error


def summary(error: BaseException) -> str:
    """An exception in a line or so, as a traceback's last line would give it."""
    if isinstance(error, DfException):
        return error.message
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


class Failure:
    """The error that a marker carries. It is logged if it ends with nobody having collected it."""

    __slots__ = ("_error", "_seen")

    def __init__(self, error: NodeError, cause: BaseException | None) -> None:
        self._error = error
        self._seen = False
        error.__cause__ = cause

    @classmethod
    def of_node(
        cls, node: str, transaction_id: int, cause: BaseException, code: int = FLOW_FUNC_FAILED
    ) -> "Failure":
        if isinstance(cause, InnerError):
            inner = cause.error
            error = NodeError(f"in {node!r}: {inner}", inner.node, transaction_id, inner.error_code)
            return cls(error, inner.__cause__)
        message = f"node {node!r} failed on transaction {transaction_id}: {summary(cause)}"
        return cls(NodeError(message, node, transaction_id, code), cause)

    @classmethod
    def of_input(cls, name: str, cause: BaseException) -> "Failure":
        """A value that the graph's input refused, before its transaction had an id."""
        code = getattr(cause, "error_code", PARAM_INVALID)
        return cls(NodeError(f"input {name!r}: {summary(cause)}", name, 0, code), cause)

    def collect(self) -> NodeError:
        self._seen = True
        return self._error

    def log(self) -> None:
        if not self._seen:
            logger().error("%s", self.collect(), exc_info=self._error.__cause__)

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.log()


def is_interrupt(error: BaseException) -> bool:
    """Whether a signal raised `error`. It is then meant for the thread, not for the message."""
    if isinstance(error, KeyboardInterrupt):
        return True
    entry = error.__traceback__ if _gets_signals() else None
    while entry is not None and not _runs_handler(entry.tb_frame):
        entry = entry.tb_next
    return entry is not None


def in_signal_handler() -> bool:
    frame = sys._getframe() if _gets_signals() else None
    while frame is not None and not _runs_handler(frame):
        frame = frame.f_back
    return frame is not None


def _gets_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _runs_handler(frame: FrameType) -> bool:
    """Python calls a handler with a signal's number and the frame that it interrupted.

    That frame is also the handler's caller, which marks a handler of any kind, registered or not.
    One that has deleted or replaced those arguments is known by its code, while it is registered.
    """
    code = frame.f_code
    has_rest = code.co_flags & _CO_VARARGS
    if code.co_argcount < 2 and not has_rest:
        return False
    variables, names, caller = frame.f_locals, code.co_varnames, frame.f_back
    arguments = [variables.get(name) for name in names[: code.co_argcount]]
    rest = variables.get(names[code.co_argcount + code.co_kwonlyargcount]) if has_rest else None
    if type(rest) is tuple:
        arguments += rest
    for number, interrupted in pairwise(arguments):
        if interrupted is caller and caller is not None:
            return type(number) is int or _rebinds_arguments(code)
    return _rebinds_arguments(code) and _is_registered(code)


@lru_cache(maxsize=256)
def _rebinds_arguments(code: CodeType) -> bool:
    import dis

    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & _CO_VARARGS)
    for step in dis.get_instructions(code):
        if step.opname.startswith(("STORE_FAST", "STORE_DEREF", "DELETE_FAST", "DELETE_DEREF")):
            # From Python 3.13, one instruction may store two names, or store one and load another.
            names = step.argval if type(step.argval) is tuple else (step.argval,)
            stored = names[:1] if "LOAD" in step.opname else names
            if any(name in code.co_varnames[:count] for name in stored):
                return True
    return False


def _is_registered(code: CodeType) -> bool:
    # The functions of `signal` itself make an enum of each answer, which is slow.
    from _signal import NSIG, getsignal  # type: ignore[import-not-found]

    handlers = filter(callable, map(getsignal, range(1, NSIG)))
    return any(code in _codes(handler) for handler in handlers)


def _codes(handler: object) -> Iterator[CodeType]:
    """The code that a call of `handler` enters first, and that of the functions which it wraps."""
    for _ in range(_MOST_WRAPPERS):
        if isinstance(handler, partial):
            handler = handler.func
        elif isinstance(handler, MethodType):
            handler = handler.__func__
        elif isinstance(handler, FunctionType):
            yield handler.__code__
            handler = getattr(handler, "__wrapped__", None)
        elif callable(handler) and isinstance(type(handler).__call__, FunctionType):
            handler = type(handler).__call__
        else:
            return


def breathe() -> None:
    """Entering Python code lets signal handlers run and other threads have the GIL."""
