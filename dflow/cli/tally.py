"""What a job says while it runs: its failures, with repeats summed up, and its progress."""

import contextlib
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dflow._extras import require
from dflow.cli.failures import line
from dflow.errors import logger
from dflow.profiler.text import shortened

PROGRAM = "dflow map"
MOST_ALIKE = 3
MOST_SHOWN = 20

_MOST_KINDS = 1000
_MOST_SUMMED = 5
_WIDEST = 1000  # columns; an error may quote a whole record
_PARTICULARS = re.compile(r"""(?<!node )(?<!\w)('[^']*'|"[^"]*")|\S*[\d/]\S*""")


class Tally:
    """Messages that differ only in their numbers, paths and quoted values are alike."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._shown = 0
        self._seen = Counter[str]()
        self._hidden = Counter[str]()
        self._examples: dict[str, str] = {}

    def say(self, message: str) -> None:
        (print if self._bar is None else self._bar.write)(line(PROGRAM, message), file=sys.stderr)

    def say_unless_repeated(self, message: str, place: str = "") -> None:
        message = message if len(message) < _WIDEST else shortened(message, _WIDEST)
        if self._is_new(message):
            self.say(f"{place}: {message}" if place else message)

    def _is_new(self, message: str) -> bool:
        kind = _PARTICULARS.sub("", message[:_WIDEST])
        if kind not in self._seen and len(self._seen) >= _MOST_KINDS:
            kind = ""
        self._seen[kind] += 1
        if self._seen[kind] <= MOST_ALIKE and self._shown < MOST_SHOWN:
            self._shown += 1
            return True
        self._hidden[kind] += 1
        self._examples.setdefault(kind, message)
        return False

    def sum_up(self) -> None:
        """Say what was not shown, and begin anew."""
        others = self._hidden.pop("", 0) + sum(self._hidden.values())
        for kind, count in self._hidden.most_common(_MOST_SUMMED):
            self.say(f"{count:,} more like this: {self._examples[kind]}")
            others -= count
        if others:
            self.say(f"{others:,} more of other kinds")
        self._shown, self._seen, self._hidden, self._examples = 0, Counter(), Counter(), {}

    def advance(self, items: int) -> None:
        """So many are done in all."""
        if self._bar is not None:
            self._bar.update(items - self._bar.n)

    @contextlib.contextmanager
    def running(self, has_bar: bool | None, done: int, total: int | None) -> Iterator[None]:
        """What dflow logs meanwhile, such as each restart of a worker, is summed up too."""

        def is_new(record: logging.LogRecord) -> bool:
            return record.levelno < logging.WARNING or self._is_new(record.getMessage())

        if has_bar or (has_bar is None and sys.stderr.isatty()):
            try:
                tqdm = require("tqdm", "progress", "A progress bar").tqdm
                self._bar = tqdm(total=total, initial=done, unit=" items")
            except ImportError as error:
                if has_bar:
                    raise
                self.say(str(error))
        logger().addFilter(is_new)
        try:
            yield
        finally:
            logger().removeFilter(is_new)
            if self._bar is not None:
                self._bar.close()
                self._bar = None
            self.sum_up()
