"""The program's levels and filters, as plain values, and word of when its levels change."""

import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from dflow.transport.workers._link import Notice

Settings = dict[str, Any]
ClassName = tuple[str, str]  # its module and name
HandlerName = tuple[str, str, str]  # its logger, its class, and where it writes if that is known


class _LevelChanges(dict[int, bool]):
    """`logging` announces no change of a level, but empties every logger's cache. This is one."""

    def __init__(self) -> None:
        self.count = 0
        self.notices: set[Notice] = set()  # each is told the count
        self.lock = threading.RLock()

    def clear(self) -> None:
        super().clear()
        with self.lock:
            self.count += 1
            for notice in self.notices.copy():
                notice.post(self.count)

    def forget_workers(self) -> None:
        self.notices, self.lock = set(), threading.RLock()


level_changes = _LevelChanges()
logging.getLogger(__name__)._cache = level_changes  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=level_changes.forget_workers)


class Follower:
    """Keeps track of what one other process has been told."""

    def __init__(self) -> None:
        self._told: object = None

    def news(self) -> Settings | None:
        """The settings, unless they are what this gave last. Takes about a microsecond if so."""
        state = level_changes.count, tuple(warnings.filters), tuple(logging.root.handlers)
        if state == self._told:
            return None
        self._told = state
        return {
            "changes": state[0],
            "root": int(logging.root.level),
            "disabled": int(logging.root.manager.disable),
            "levels": {str(each.name): int(each.level) for each in _loggers() if each.level},
            "handlers": {
                name_of_handler(each, handler)
                for each in (logging.root, *_loggers())
                for handler in each.handlers
            },
            "filters": [
                (action, _pattern(text), name_of_class(category), _pattern(module), line)
                for action, text, kinds, module, line in state[1]
                for category in (kinds if isinstance(kinds, tuple) else [kinds])
            ],
        }


def name_of_handler(logger: logging.Logger, handler: logging.Handler) -> HandlerName:
    """The same in two processes if the handlers do the same."""
    place = getattr(handler, "baseFilename", "")
    if not place and (stream := getattr(handler, "stream", None)) is not None:
        standard = {id(sys.stdout): "stdout", id(sys.stderr): "stderr"}
        place = standard.get(id(stream), f"{os.getpid()} {id(stream)}")
    return str(logger.name), type(handler).__name__, str(place)


def name_of_class(cls: type) -> ClassName:
    """A class crosses by name, since unpickling it would import its library."""
    return cls.__module__, cls.__name__


def _loggers() -> Iterator[logging.Logger]:
    known = logging.root.manager.loggerDict.copy().values()
    return (each for each in known if isinstance(each, logging.Logger))


def _pattern(pattern: re.Pattern[str] | str | None) -> tuple[str, int] | None:
    """The interpreter's own filters have text, which must match whole."""
    if pattern is None:
        return None
    if isinstance(pattern, re.Pattern):
        return pattern.pattern, pattern.flags
    return re.escape(str(pattern)) + r"\Z", 0
