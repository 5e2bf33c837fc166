"""CSV and TSV that a spreadsheet opens without running anything."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np

from dflow.records.readers.blocks import listed
from dflow.records.readers.from_csv import MAX_FIELD, allow_long_fields
from dflow.records.writers.base import MOST_ROWS, Rows, Unfit, Writer, as_columns, kinds
from dflow.records.writers.to_json import json_text
from dflow.records.writers.values import TOO_DEEP, as_json

_SIGNS = "=+\\-@＝＋－＠"
_FORMULA = re.compile(rf"[\t\r]|\s*[{_SIGNS}]")
_MAYBE_FORMULA = re.compile(rf"\n[\s{_SIGNS}]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


class CsvWriter(Writer):
    """The first row fixes the columns."""

    spools_the_output = True

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._names: list[str] | None = None
        self._has_header = False

    @property
    def filler(self) -> str:
        return "empty cells"

    def encode(self, rows: Rows) -> bytes:
        columns = as_columns(rows)
        names = self._names
        if names is None:
            names = list(columns if isinstance(rows, dict) else as_columns(rows[:1]))
        if new := [name for name in columns if name not in names]:
            raise Unfit(
                f"it has the columns {listed(new)}, which the first row lacks; give all rows the "
                "same keys, or write to a .jsonl or .parquet file"
            )
        count = len(next(iter(columns.values()), ())) if isinstance(rows, dict) else len(rows)
        try:
            cells = [_cells(columns.get(name, [None] * count)) for name in names]
        except RecursionError:
            raise Unfit(TOO_DEEP) from None
        header = b"" if self._has_header else self._encoded([_cells(names)])
        data = header + self._encoded(zip(*cells, strict=True))
        self._names, self._has_header = names, True
        return data

    def _encoded(self, rows: Iterable[Sequence[Any]]) -> bytes:
        text = io.StringIO()
        try:
            csv.writer(text, delimiter=self._separator).writerows(rows)
        except (csv.Error, ValueError) as error:
            raise Unfit(f"CSV cannot hold it: {error}") from None
        return text.getvalue().encode(errors="backslashreplace")

    def restore(self, spool: IO[bytes]) -> None:
        """Only for rows that come as columns, which are then the header's."""
        self._has_header = bool(spool.read(1))

    def spooled(self, spool: IO[bytes]) -> Iterator[list[list[str]]]:
        allow_long_fields()
        rows = csv.reader(map(bytes.decode, spool), delimiter=self._separator)
        next(rows, None)
        return iter(lambda: list(islice(rows, MOST_ROWS)), [])

    def write(self, pieces: Iterable[list[list[str]]], file: IO[bytes], count: int) -> None:
        file.write(self._encoded([_cells(self._names or [])]))
        for rows in pieces:
            file.write(self._encoded(rows))


def _cells(values: list[Any]) -> list[Any]:
    found = kinds(values)
    if found <= {int} or (found == {float} and all(map(math.isfinite, filter(None, values)))):
        return values
    if found == {str}:
        joined = "\n" + "\n".join(filter(None, values))
        if len(joined) <= MAX_FIELD and not _MAYBE_FORMULA.search(joined):
            return values
    return list(map(_cell, values))


def _cell(value: Any) -> Any:
    if isinstance(value, np.floating) and np.isfinite(value):
        return str(value)  # with no more digits than it has
    value = as_json(value)
    if isinstance(value, list | dict | bool):
        value = json_text(value)
    if not isinstance(value, str):
        return value
    if len(value) >= MAX_FIELD:
        raise Unfit(f"a field is longer than CSV's limit of {MAX_FIELD:,} characters")
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
