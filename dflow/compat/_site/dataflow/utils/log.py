"""The logger "DATAFLOW", which writes to standard output."""

from logging import DEBUG, ERROR, INFO, WARNING
from typing import Any

from dflow.flow_func._logs import get_logger

__all__ = [
    "DEBUG",
    "ERROR",
    "INFO",
    "WARN",
    "WARNING",
    "debug",
    "error",
    "get_log_level",
    "get_logger",
    "info",
    "log",
    "set_log_level",
    "warning",
]

WARN = WARNING


def log(level: int, msg: object, *args: object, **kwargs: Any) -> None:
    get_logger().log(level, msg, *args, **kwargs)


def debug(msg: object, *args: object, **kwargs: Any) -> None:
    log(DEBUG, msg, *args, **kwargs)


def info(msg: object, *args: object, **kwargs: Any) -> None:
    log(INFO, msg, *args, **kwargs)


def warning(msg: object, *args: object, **kwargs: Any) -> None:
    log(WARNING, msg, *args, **kwargs)


def error(msg: object, *args: object, **kwargs: Any) -> None:
    log(ERROR, msg, *args, **kwargs)


def set_log_level(level: int | str | None = None, *, log_level: int | str | None = None) -> None:
    given = [each for each in (level, log_level) if each is not None]
    if len(given) != 1:
        raise TypeError("set_log_level takes one level, as level or as log_level")
    get_logger().setLevel(given[0])


def get_log_level() -> int:
    return get_logger().getEffectiveLevel()
