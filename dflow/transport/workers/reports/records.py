"""A log record or a warning as plain values, and its delivery in the program."""

import contextlib
import logging
import pickle
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from dflow.transport.workers.reports.settings import ClassName, name_of_class

Report = tuple[Any, ...]

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_formatter = logging.Formatter()
_registries: dict[str, dict[Any, Any]] = {}  # of the warnings shown, for modules that are not here
_stand_ins: dict[ClassName, type[Warning]] = {}


def of_record(record: logging.LogRecord, last: str | None, was_handled: bool) -> Report:
    """`last` is the logger at which it stopped propagating. Raises if it cannot be formatted."""
    fields, args = dict(vars(record)), record.args
    if args and not (type(args) is tuple and _PLAIN.issuperset(map(type, args))):
        fields.update(msg=record.getMessage(), args=())
    elif not isinstance(record.msg, str | dict):  # formatters of JSON take a dict apart
        fields["msg"] = str(record.msg)
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = _formatter.formatException(record.exc_info)
    fields["exc_info"] = None
    others = {
        str(name): (_pickled(fields.pop(name)), str(value))
        for name, value in fields.copy().items()
        if name != "args" and type(value) not in _PLAIN
    }
    return "record", fields, others, last, was_handled


def of_warning(message: Warning | str, category: type[Warning], file: str, line: int) -> Report:
    names = [name_of_class(each) for each in category.__mro__]
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_filename != file:
        frame = frame.f_back
    module = (frame and frame.f_globals.get("__name__")) or file.removesuffix(".py")
    return "warning", str(message), names, file, line, str(module)


def logger_of(report: Report) -> str:
    return str(report[1]["name"]) if report[0] == "record" else "py.warnings"


def deliver(report: Report) -> bool:
    """False for a warning that the program's filters make an error. Shows other failures."""
    try:
        (_deliver_record if report[0] == "record" else _deliver_warning)(*report[1:])
    except BaseException as error:
        if report[0] == "warning" and isinstance(error, Warning):
            return False
        if not isinstance(error, Exception | SystemExit):
            raise
        sys.excepthook(*sys.exc_info())
    return True


def loggers_from(logger: logging.Logger | None) -> Iterator[logging.Logger]:
    """Those whose handlers get its records."""
    while logger is not None:
        yield logger
        logger = logger.parent if logger.propagate else None


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:
        return b""


def _deliver_record(
    fields: dict[str, Any],
    others: dict[str, tuple[bytes, str]],
    last: str | None,
    was_handled: bool,
) -> None:
    for name, (pickled, text) in others.items():
        fields[name] = text
        with contextlib.suppress(Exception):
            fields[name] = pickle.loads(pickled)
    record = logging.makeLogRecord(fields)
    logger = _nearest_logger(record.name)
    if logger.name == record.name and (logger.disabled or not logger.filter(record)):
        return
    handlers: list[logging.Handler] = []
    for each in loggers_from(logger):
        if last is None or f"{each.name}.".startswith(f"{last}."):
            handlers += each.handlers
    if not (handlers or was_handled) and logging.lastResort is not None:
        handlers = [logging.lastResort]
    for handler in handlers:
        if record.levelno >= handler.level:
            handler.handle(record)


def _nearest_logger(name: str) -> logging.Logger:
    """Makes none, since a library that is imported later may want a class of its own for it."""
    while name:
        if isinstance(found := logging.root.manager.loggerDict.get(name), logging.Logger):
            return found
        name = name.rpartition(".")[0]
    return logging.root


def _deliver_warning(text: str, names: list[ClassName], file: str, line: int, module: str) -> None:
    space = getattr(sys.modules.get(module), "__dict__", None)
    if space is None:
        registry = _registries.setdefault(module, {})
    else:
        registry = space.setdefault("__warningregistry__", {})
    warning = _warning(text, names)
    warnings.warn_explicit(warning, type(warning), file, line, module, registry)


def _warning(text: str, names: list[ClassName]) -> Warning:
    """Of its own class if that is here and takes a text, or else of a namesake."""
    known = {name_of_class(each): each for each in _categories(Warning)}
    nearest = next(known[name] for name in names if name in known)
    if name_of_class(nearest) == names[0]:
        with contextlib.suppress(Exception):
            if str(warning := nearest(text)) == text:
                return warning
    if names[0] not in _stand_ins:
        body = {"__module__": names[0][0], "__init__": Warning.__init__, "__str__": Warning.__str__}
        _stand_ins[names[0]] = type(names[0][1], (nearest,), body)
    return _stand_ins[names[0]](text)


def _categories(base: type[Warning]) -> Iterator[type[Warning]]:
    if base not in _stand_ins.values():
        yield base
        for each in base.__subclasses__():
            yield from _categories(each)
