"""Tells what a signal's handler raised from what a node did."""

import sys
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, Final

_CO_VARARGS: Final = 4  # as in `inspect`, which is slow to import
_MOST_WRAPPERS: Final = 16  # `__wrapped__` may lead in a circle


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


def _finds_rebinding(code: CodeType) -> bool:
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


_rebinds_arguments: Callable[[CodeType], bool] = lru_cache(maxsize=256)(_finds_rebinding)


def _is_registered(code: CodeType) -> bool:
    # The functions of `signal` itself make an enum of each answer, which is slow.
    from _signal import NSIG, getsignal  # type: ignore[import-not-found]

    handlers = filter(callable, map(getsignal, range(1, NSIG)))
    return any(code in _codes(handler) for handler in handlers)


def _codes(handler: Any) -> Iterator[CodeType]:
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
