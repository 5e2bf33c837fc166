"""In the other process: applies the program's settings, and catches what is to be reported.

It replaces methods of `Logger`, where a handler on the root would miss loggers that do not
propagate. And setting their levels would make loggers before their libraries do.
"""

import builtins
import contextlib
import logging
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

from dflow.transport.workers._link import Notice
from dflow.transport.workers.reports import records
from dflow.transport.workers.reports.records import Report
from dflow.transport.workers.reports.settings import (
    ClassName,
    Settings,
    name_of_class,
    name_of_handler,
)

# Gives whether the report is a warning that must be raised. None only asks for the settings.
# Raises OSError if the program cannot be reached.
Send = Callable[[Report | None], bool]


class _NamedCategory(type):
    """In a filter, stands for a class that need not have been imported here."""

    def __subclasscheck__(cls, other: type) -> bool:
        return name_of_class(cls) in map(name_of_class, other.__mro__)


class Catcher:
    """One for a process. `level_changes` has the program's count of them, where it can be seen."""

    def __init__(self, send: Send, settings: Settings, level_changes: Notice | None = None) -> None:
        self._send, self._level_changes = send, level_changes
        self._settings: Settings = {"root": None, "disabled": None}
        self._filters: Any = warnings.filters  # the outermost: `catch_warnings` works on a copy
        self._programs_filters: list[Any] = list(self._filters)
        # As in the program, `basicConfig` and `logging.info` add no handler if the root has one.
        self._placeholder = logging.NullHandler()
        self.apply(settings)

        self._is_enabled_for = logging.Logger.isEnabledFor
        self._show = warnings.showwarning
        self._replaced = {
            name: self._replace(name, method)
            for name, method in (
                ("isEnabledFor", lambda logger, level: self._is_wanted(logger, level)),
                ("getEffectiveLevel", lambda logger: self._level_of(logger)),
                ("callHandlers", lambda logger, record: self._handle(logger, record)),
            )
        }
        warnings.showwarning = self._warn
        os.register_at_fork(after_in_child=self._withdraw)

    def apply(self, settings: Settings) -> None:
        """What this process has set for itself stays, unless the program has changed the same."""
        before, self._settings = self._settings, settings
        root = logging.root
        if settings["disabled"] != before["disabled"]:
            logging.disable(settings["disabled"])
        root.setLevel(root.level if settings["root"] == before["root"] else settings["root"])
        if any(name[0] == root.name for name in settings["handlers"]):
            root.addHandler(self._placeholder)
        else:
            root.removeHandler(self._placeholder)
        if settings["filters"] != before.get("filters"):
            own = [each for each in self._filters if each not in self._programs_filters]
            self._programs_filters = [
                (action, text and re.compile(*text), _category(name), at and re.compile(*at), line)
                for action, text, name, at, line in settings["filters"]
            ]
            self._filters[:] = own + self._programs_filters
            with warnings.catch_warnings():  # makes it forget which warnings it has shown
                pass

    @staticmethod
    def _replace(name: str, method: object) -> object:
        original = getattr(logging.Logger, name)
        setattr(logging.Logger, name, method)
        return original

    def _withdraw(self) -> None:
        """A fork of this process has no way to the program."""
        for name, original in self._replaced.items():
            setattr(logging.Logger, name, original)
        logging.root.removeHandler(self._placeholder)
        if warnings.showwarning == self._warn:
            warnings.showwarning = self._show

    def _is_wanted(self, logger: logging.Logger, level: int) -> bool:
        changes = self._level_changes
        if changes is not None and changes.number > self._settings["changes"]:
            with contextlib.suppress(OSError):
                self._send(None)
        return self._is_enabled_for(logger, level)

    def _level_of(self, logger: logging.Logger) -> int:
        levels, name = self._settings["levels"], logger.name
        while name:
            own = logger if name == logger.name else logging.root.manager.loggerDict.get(name)
            level: int = levels.get(name) or getattr(own, "level", logging.NOTSET)
            if level:
                return level
            name = name.rpartition(".")[0]
        return logging.root.level

    def _handle(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        """A module that adds a handler on import has done so twice. Only the program's is used."""
        loggers, theirs = list(records.loggers_from(logger)), self._settings["handlers"]
        own = [
            handler
            for each in loggers
            for handler in each.handlers
            if handler is not self._placeholder and name_of_handler(each, handler) not in theirs
        ]
        last = None if loggers[-1] is logging.root else loggers[-1].name
        try:
            self._send(records.of_record(record, last, bool(own)))
        except OSError:
            own = own or [each for each in [logging.lastResort] if each is not None]
        except Exception:
            self._placeholder.handleError(record)
        for handler in own:
            if record.levelno >= handler.level:
                handler.handle(record)

    def _warn(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: Any = None,
        line: str | None = None,
    ) -> None:
        """`catch_warnings(record=True)` puts this aside while it records."""
        try:
            is_error = self._send(records.of_warning(message, category, filename, lineno))
        except OSError:
            self._show(message, category, filename, lineno, file, line)
            return
        if is_error:
            raise message if isinstance(message, Warning) else category(message)


def _category(name: ClassName) -> Any:
    if name[0] == "builtins" and hasattr(builtins, name[1]):
        return getattr(builtins, name[1])
    return _NamedCategory(name[1], (Warning,), {"__module__": name[0]})
