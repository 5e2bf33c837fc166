"""CSV and TSV with a header. `csv` parses the rows, and every value is text."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from dflow.profiler.text import counted
from dflow.records.files import RecordError
from dflow.records.readers import text
from dflow.records.readers.blocks import (
    WHOLE,
    Block,
    Columns,
    Request,
    find_column,
    listed,
    matches,
    no_column,
    runs,
)

MAX_FIELD = 2**24  # characters; a quote that is never closed costs so many

_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r"sep=(.)\s*", re.IGNORECASE)
_NEAR_THE_TOP = 30  # rows


class Rows(NamedTuple):
    numbers: Sequence[int]  # of their first lines
    rows: list[list[str]]
    problems: dict[int, str]  # by index

    def after_first(self) -> "Rows":
        problems = {index - 1: problem for index, problem in self.problems.items() if index}
        return Rows(self.numbers[1:], self.rows[1:], problems)


def allow_long_fields() -> None:
    """The limit belongs to the whole process, so it is never lowered."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD))


class _Table:
    """The rows of a file that are not blank."""

    def __init__(self, path: str, request: Request, separator: str) -> None:
        allow_long_fields()
        self.blanks = text.Blanks()
        self.spanning = 0  # the first line on which a row begins that ends on another
        self.doubtful = 0  # the same, where each of the lines could be a row of its own
        self._file = text.Text(path, request.encoding)
        self._texts = self._file.whole_lines()
        self._lines: list[str] = []  # read, and not yet parsed
        self._first = 1  # the number of the first of them
        self._is_flawed = False
        self._width = 0  # of the first row
        self._separator, self._skips_spaces = separator, False
        self._find_separator(request.names)

    def _read_more(self) -> bool:
        more = next(self._texts, None)
        if more is not None:
            self._is_flawed = text.is_flawed(more) or (self._is_flawed and bool(self._lines))
            self._lines += io.StringIO(more, newline="")
        return more is not None

    def _find_separator(self, wanted: list[str]) -> None:
        """The one that gives the header the wanted names, or else the next line as many fields.

        Then the one that gives the most, and ours wins a tie.
        A first line that has none may be a title, and then the lines below it decide.
        """
        while not any(map(str.strip, self._lines)):
            if not self._read_more():
                return
        header, *following = islice(filter(str.strip, self._lines), 2)
        if hint := _EXCEL_HINT.fullmatch(self._lines[0]):
            self._separator, self._first, self._lines = hint[1], 2, self._lines[1:]
            return

        def merit(separator: str) -> tuple[int, bool, int]:
            try:
                names = next(csv.reader([header], delimiter=separator))
            except csv.Error:
                return 0, False, 0
            agrees = False
            with contextlib.suppress(csv.Error):
                agrees = len(next(csv.reader(following, delimiter=separator), ())) == len(names) > 1
            return sum(bool(matches(name, names)) for name in wanted), agrees, len(names)

        self._separator = max(self._separator + _SEPARATORS, key=merit)
        if not wanted and merit(self._separator)[2] == 1:
            below = [line for line in self._lines[:_NEAR_THE_TOP] if line.strip()][1:]
            everywhere = (s for s in _SEPARATORS if below[1:] and all(s in line for line in below))
            self._separator = next(everywhere, self._separator)
        self._skips_spaces = (
            0 < header.count(self._separator) == header.count(f"{self._separator} ")
        )

    def _reader(self, lines: Any) -> Any:
        options = {"delimiter": self._separator, "skipinitialspace": self._skips_spaces}
        return csv.reader(lines, strict=True, **options)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Rows]:
        while self._lines or self._read_more():
            rows, used = self._all_at_once() or self._one_by_one()
            self._lines, self._first = self._lines[used:], self._first + used
            if rows.rows:
                self._width = self._width or len(rows.rows[0])
                yield rows

    def _all_at_once(self) -> tuple[Rows, int] | None:
        """If each line is a row."""
        lines = self._lines
        if self._is_flawed or not all(map(str.strip, lines, repeat(f"{self._separator} \t\r\n"))):
            return None
        try:
            rows = list(self._reader(lines))
        except csv.Error:
            return None
        numbers = range(self._first, self._first + len(lines))
        return (Rows(numbers, rows, {}), len(lines)) if len(rows) == len(lines) else None

    def _from(self, index: int) -> Iterator[str]:
        while index < len(self._lines) or self._read_more():
            if index < len(self._lines):
                yield self._lines[index]
                index += 1

    def _one_by_one(self) -> tuple[Rows, int]:
        """A row that cannot be parsed costs its first line, so a stray quote swallows no others."""
        lines, end, blank = self._lines, len(self._lines), f"{self._separator} \t\r\n"
        numbers: list[int] = []
        rows: list[list[str]] = []
        problems: dict[int, str] = {}
        at = base = 0
        reader = self._reader(self._from(0))
        while at < end:
            start, problem = at, None
            try:
                row = next(reader)
                at = base + reader.line_num
            except csv.Error as error:
                row, problem = self._unquoted(lines[start], error, rows)
                at = base = start + 1
                reader = self._reader(self._from(at))
            if not lines[start].strip(blank):
                self.blanks.add(self._first + start)
                continue
            if at > start + 1:
                self.spanning = self.spanning or self._first + start
                if all(line.count("\t") == len(row) - 1 > 0 for line in lines[start:at]):
                    self.doubtful = self.doubtful or self._first + start
            if self._is_flawed:
                problem = next(filter(None, map(self._file.flaw, lines[start:at])), problem)
            if problem:
                problems[len(rows)] = problem
            numbers.append(self._first + start)
            rows.append(row)
        return Rows(numbers, rows, problems), at

    def _unquoted(
        self, line: str, error: csv.Error, before: list[list[str]]
    ) -> tuple[list[str], str | None]:
        """Most programs that write tabs quote nothing, so there a quote may be plain text."""
        fields = line.rstrip("\r\n").split("\t")
        width = self._width or (len(before[0]) if before else 0)
        if self._separator == "\t" and len(fields) == width and len(line) <= MAX_FIELD:
            return fields, None
        if "field limit" in str(error):
            limit = f"the limit of {csv.field_size_limit():,} characters"
            return [], f"a field is longer than {limit}, or its quote is never closed"
        return [], (
            f"a quote is not closed at the end of its field ({error}); "
            'inside a quoted field, write a quote as ""'
        )


def first_spanning_row(path: str, request: Request) -> int:
    """The line on which a quoted field that spans lines begins, or 0."""
    if not any('"' in piece for piece in text.Text(path, request.encoding).pieces()):
        return 0
    table = _Table(path, request, ",")
    return next((table.spanning for _ in table if table.spanning), 0)


def read_table(path: str, request: Request, separator: str) -> Iterator[Block]:
    table = _Table(path, request, separator)
    batches = iter(table)
    if (top := next(batches, None)) is None:
        return
    names = _header(path, request, top)
    header, width = top.rows[0], len(names)
    wanted = {name: find_column(path, name, names) for name in request.names}
    whole = names if WHOLE in request.columns else None
    for numbers, rows, problems in chain([top.after_first()], batches):
        if set(map(len, rows)) != {width} or header in rows:
            for index, row in enumerate(rows):
                if index not in problems and (misfit := _misfit(row, header, width)):
                    problems[index] = misfit
        for part, problem in runs(len(rows), problems):
            yield Block(
                "line", numbers[part], {}, partial(_load, rows[part], wanted, whole), problem
            )
    table.blanks.tell(path, request)
    if table.doubtful:
        request.notify(
            f"{path}, line {table.doubtful}: quotes make one row of several lines that each look "
            'like a row; if a quote is plain text, quote its field and write it as ""'
        )


def _load(
    rows: list[list[str]], wanted: dict[str, int], whole: list[str] | None, part: slice
) -> Columns:
    rows = rows[part]
    columns: Columns = {name: list(map(itemgetter(index), rows)) for name, index in wanted.items()}
    if whole is not None:
        columns[WHOLE] = list(map(dict, map(zip, repeat(whole), rows)))
    return columns


def _filled(row: list[str]) -> list[str]:
    """Without the empty fields at its end, which spreadsheets add."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def _misfit(row: list[str], header: list[str], width: int) -> str | None:
    if row == header and width > 1:
        return "it repeats the header, as when files were joined; give them as several inputs"
    if len(_filled(row)) > width:
        mend = "; put a field that holds the separator in quotes"
    elif len(row) < width:
        mend = ""
    else:
        return None
    return f"the row has {counted(len(row), 'field')}, but the header has {width}{mend}"


def _header(path: str, request: Request, top: Rows) -> list[str]:
    """The names in the first row, if that can be the header."""
    here = f"{path}, line {top.numbers[0]}"
    if 0 in top.problems:
        raise RecordError(f"{here}: {top.problems[0]}")
    names = [name.strip() for name in _filled(top.rows[0])]
    below = list(zip(top.numbers[1:_NEAR_THE_TOP], top.rows[1:], strict=False))
    if_title = "the header must be the first row, so remove any title above it"
    for name in request.names:
        if not matches(name, names):
            lower = next((number for number, row in below if _mentions(row, name)), None)
            hint = f"; line {lower} has that name, but {if_title}" if lower else ""
            raise RecordError(f"{path} has {no_column(name, names)}{hint}")
    if (
        not request.names
        and sum(len(_filled(row)) > len(names) for _, row in below) > len(below) / 2
    ):
        raise RecordError(
            f"{here}: it names {counted(len(names), 'column')} ({listed(names)}), but most rows "
            f"below have more; {if_title}, and put a field that holds the separator in quotes"
        )
    if WHOLE in request.columns:
        if "" in names[1:]:  # pandas leaves the first, its index, without one
            raise RecordError(f"{here}: column {names.index('', 1) + 1} has no name; {if_title}")
        for name in names:
            find_column(path, name, names)
    return names


def _mentions(row: list[str], name: str) -> bool:
    """A title has no separator, so the rows may have been split at the wrong one."""
    parts = [part.strip(' "') for field in row for part in re.split(f"[{_SEPARATORS}]", field)]
    return bool(matches(name, parts))
