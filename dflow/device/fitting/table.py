"""Reads a user's measurements, from a CSV file or from Python's values."""

import csv
import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dflow._suggestions import best_guess
from dflow.device.whole_model.precision import AS_IS, PRECISIONS
from dflow.models.source import Source

_NEEDED = ("model", "precision", "milliseconds")


class Measurement(NamedTuple):
    where: str  # for errors
    model: str | bytes
    precision: str
    seconds: float
    shapes: Sequence[str]
    family: object  # models that are left out together, when the fit is tested


def read_measurements(given: str | os.PathLike[str] | Iterable[Any]) -> list[Measurement]:
    """Those of one chip. Raises ValueError or TypeError, or OSError for a file."""
    by_chip = read_by_chip(given)
    if len(by_chip) > 1:
        raise ValueError(f"the measurements are of {', '.join(by_chip)}; give those of one chip")
    return next(iter(by_chip.values()))


def read_by_chip(
    given: str | os.PathLike[str] | Iterable[Any], only: str | None = None
) -> dict[str, list[Measurement]]:
    """With `only`, the other chips are listed, but their rows are not read."""
    rows: Iterable[tuple[str, Any]]
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        folder, rows = path.parent, _csv_rows(path)
    elif isinstance(given, Iterable) and not isinstance(given, Mapping | bytes):
        folder, rows = Path(), ((f"measurements[{i}]", row) for i, row in enumerate(given))
    else:
        raise TypeError(f"measurements are a CSV file or a list, not a {type(given).__name__}")
    by_chip: dict[str, list[Measurement]] = {}
    for where, row in rows:
        if isinstance(row, tuple | list) and len(row) == len(_NEEDED):
            row = dict(zip(_NEEDED, row, strict=True))
        chip = str(row.get("chip") or "") if isinstance(row, Mapping) else ""
        if by_chip and bool(chip) == ("" in by_chip):
            raise ValueError(f"{where}: some rows name a chip and some do not; name it in each")
        found = by_chip.setdefault(chip, [])
        if only not in (None, chip):
            continue
        if not isinstance(row, Mapping) or any(row.get(key) in (None, "") for key in _NEEDED):
            raise ValueError(f"{where} needs a model, a precision and milliseconds")
        found.append(_measurement(where, row, folder))
    if not by_chip:
        raise ValueError("there are no measurements; give a model, a precision and milliseconds")
    return {chip: _with_families(found) for chip, found in by_chip.items()}


def _with_families(rows: Sequence[Measurement]) -> list[Measurement]:
    """All rows of a model are left out together, though only one may name its family."""
    families: dict[object, object] = {}
    for row in rows:
        if row.family and families.setdefault(row.model, row.family) != row.family:
            raise ValueError(
                f"{row.where}: the model is in the family {row.family!r} here, and in "
                f"{families[row.model]!r} above; give it one"
            )
    return [row._replace(family=families.get(row.model, row.model)) for row in rows]


def _csv_rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text; save it as CSV in UTF-8") from None
    # Spreadsheets write semicolons where the comma is the decimal mark.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text.rstrip("\x1a"), newline=None), delimiter=delimiter)
    header: list[str] = []
    marks: set[str] = set()
    try:
        for cells in reader:
            where, cells = f"{path}, line {reader.line_num}", [cell.strip() for cell in cells]
            if not any(cells):
                continue
            if not header:
                header = [cell.lower() for cell in cells]
                for key in _NEEDED:
                    if header.count(key) != 1:
                        raise ValueError(
                            f"{where}: the header must name {', '.join(_NEEDED)} once each, "
                            f"but has {header}"
                        )
            elif any(cells[len(header) :]):
                raise ValueError(f"{where} has more cells than the header; quote one with a comma")
            else:
                row = dict(zip(header, cells, strict=False))
                if delimiter != ",":
                    time = row.get("milliseconds", "")
                    marks |= {",", "."}.intersection(time)
                    if len(marks) > 1:
                        raise ValueError(
                            f"{where}: with {time!r}, milliseconds has both commas and points; "
                            "use one as the decimal mark, and none between thousands"
                        )
                    row["milliseconds"] = time.replace(",", ".")
                yield where, row
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}") from None


def _measurement(where: str, row: Mapping[str, Any], folder: Path) -> Measurement:
    precision, time = str(row["precision"]).lower(), row["milliseconds"]
    if precision not in (*PRECISIONS, AS_IS):
        mend = best_guess(precision, [*PRECISIONS, AS_IS])
        raise ValueError(f"{where}: there is no precision {precision!r}; {mend}")
    try:
        seconds = float(time) / 1e3
    except (TypeError, ValueError):
        seconds = math.nan
    if not 1e-9 < seconds < 1e6:
        raise ValueError(f"{where}: milliseconds must be a positive number, as 1.25, not {time!r}")
    shapes = row.get("shape") or ""
    if isinstance(shapes, Mapping):
        shapes = [f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items()]
    else:
        shapes = str(shapes).replace(", ", ",").split()
    model = _find(where, row["model"], folder)
    family = str(row.get("family") or "").casefold()
    return Measurement(where, model, precision, seconds, shapes, family)


def _find(where: str, model: Source, folder: Path) -> str | bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"{where}: a model is a path or bytes, not a {type(model).__name__}")
    name = os.path.expanduser(model)
    for path in (
        base / f"{name}{end}" for base in (folder, folder / "models") for end in ("", ".onnx")
    ):
        if path.is_file():
            return os.path.abspath(path)
    raise ValueError(
        f"{where}: there is no model {name!r}, with or without .onnx, in {str(folder)!r} or its "
        "folder 'models'"
    )
