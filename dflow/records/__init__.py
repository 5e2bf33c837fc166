"""Files of records: what batch jobs read and write, and the checkpoints that let them resume."""

import os
from collections.abc import Iterable, Iterator
from typing import Any


def read(
    source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    columns: str | Iterable[str] | None = None,
    *,
    encoding: str | None = None,
) -> Iterator[Any]:
    """Lazily give the records of a file, a folder or a list of them, each read by its ending.

    A table's row is a dict. With a list of `columns` each record is a dict of those, and with one
    name it is that column's value. Raises ValueError, naming the place, at a record that cannot be
    read, and at once OSError for a missing file.
    """
    from dflow.records.readers.sources import records

    return records(source, columns, encoding)


def write(rows: Iterable[Any], path: str | os.PathLike[str]) -> int:
    """Write rows to a .jsonl, .csv, .tsv, .parquet or .npy file as they come, and give their count.

    In a table the keys of a dict, or the fields of a dataclass or named tuple, are the columns; any
    other value goes under `result`. The file appears under its name only when it is complete.
    Raises ValueError for a row that does not fit.
    """
    from dflow.records.writers.outputs import write_all

    return write_all(rows, os.fsdecode(path))
