"""Turns a job's outcomes into rows of its output and lines about its failures, and counts them."""

import dataclasses
import io
import re
from collections.abc import Sequence
from typing import Any

from dflow.cli.outcomes import BadRecord, Outcomes
from dflow.cli.tally import Tally
from dflow.errors import NodeError, NoResult
from dflow.records.checkpoints import Progress
from dflow.records.files import write_whole
from dflow.records.writers.base import Rows, Unfit, Writer, cut, encoded
from dflow.records.writers.to_json import JsonLinesWriter

OWN_COLUMNS = ("result", "error")

_NO_VALUE = (NodeError, NoResult, BadRecord)
_OF_THIS_RUN = re.compile(r" on transaction \d+| \(pid \d+\)")  # a resumed run would differ in them


class Recorder:
    """With `keep`, even if it is empty, each row is a record and not a bare result.

    `progress` counts all that is written, and `safe` what was when an item last ended.
    """

    def __init__(
        self,
        writer: Writer,
        results: io.RawIOBase,
        failures: Sequence[io.RawIOBase],
        keep: Sequence[str] | None,
        progress: Progress,
        tally: Tally,
        names_files: bool,
    ) -> None:
        self.progress, self.safe = dataclasses.replace(progress), progress
        self._writer, self._results, self._failures = writer, results, failures
        self._keep, self._tally, self._names_files = keep, tally, names_files
        if keep is not None:
            self._append(writer.encode({name: [] for name in (*keep, *OWN_COLUMNS)}))

    def record(self, outcomes: Outcomes, *, ends_an_item: bool = True) -> None:
        values, progress = outcomes.values, self.progress
        errors: list[str | None] = [None] * len(values)
        problems: dict[int, str] = {}
        absences = list(outcomes.absences)
        if any(issubclass(kind, _NO_VALUE) for kind in set(map(type, values))):
            for row, value in enumerate(values):
                if isinstance(value, NoResult):
                    absences.append(value.reason)
                elif isinstance(value, _NO_VALUE):
                    errors[row] = problems[row] = _OF_THIS_RUN.sub("", str(value))
                else:
                    continue
                values[row] = self._writer.gap
        rows: Rows = values
        if self._keep is not None:
            rows = outcomes.kept | {"result": values, "error": errors}
        parts, gaps = [], len(absences) - len(outcomes.absences)
        for row, data in encoded(self._writer, rows, range(len(values))) if values else ():
            if isinstance(data, Unfit):
                problems.setdefault(row, str(data))
                data = self._gap(cut(rows, slice(row, row + 1)), problems[row])
            parts.append(data)
        self._append(b"".join(parts))
        if problems:
            self._report(outcomes, problems)
        progress.rows += len(values)
        progress.succeeded += len(values) - len(problems) - gaps
        progress.failed += len(problems)
        progress.skipped += absences.count("skipped")
        progress.dropped += absences.count("dropped")
        progress.items += outcomes.items
        if ends_an_item and outcomes.items:
            self.safe = dataclasses.replace(progress)

    def _append(self, data: bytes) -> None:
        write_whole(self._results, data)
        self.progress.results_bytes += len(data)

    def _gap(self, row: Rows, problem: str) -> bytes:
        """With those of its kept values that the output can hold."""
        if not isinstance(row, dict):
            return self._writer.encode([self._writer.gap])
        try:
            return self._writer.encode(row | {"result": [None], "error": [problem]})
        except Unfit:
            gap: dict[str, list[Any]] = {name: [None] for name in row}
            return self._writer.encode(gap | {"error": [problem.replace("\0", "")[:10_000]]})

    def _report(self, outcomes: Outcomes, problems: dict[int, str]) -> None:
        lines = []
        for row, problem in sorted(problems.items()):
            entry: dict[str, Any] = {"item": None, "input": None}
            place = entry["place"] = f"result {self.progress.rows + row + 1}"
            if origin := outcomes.origin(row):
                part, offset = origin
                place = part.place(offset)
                entry = {"item": part.first + offset, "input": part.path, "place": place}
                place = f"{part.path}, {place}" if self._names_files else place
            self._tally.say_unless_repeated(problem, place)
            kept = {name: column[row] for name, column in outcomes.kept.items()}
            lines.append(_line(entry | {"error": problem}, kept))
        data = b"".join(lines)
        for file in self._failures:
            write_whole(file, data)
        self.progress.failures_bytes += len(data)


def _line(entry: dict[str, Any], kept: dict[str, Any]) -> bytes:
    try:
        return JsonLinesWriter().encode([entry | {"kept": kept} if kept else entry])
    except Unfit:  # as bytes are
        return JsonLinesWriter().encode([entry])
