"""What every writer does.

Rows are encoded a batch at a time, and the bytes are added to a *spool*, a file that only grows
and can be cut back to the end of any batch. For JSON Lines and CSV the spool is the output. The
other formats must know all their rows' types first, so they are written from the spool at the end.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

Rows = list[Any] | dict[str, list[Any]]  # whole rows, or columns by name
Piece = Any  # encoded rows, which have a length and can be sliced

MOST_ROWS = 1024
BATCH_BYTES = 2**20


class Unfit(ValueError):
    """The format cannot hold one of the rows."""


class Writer:
    spools_the_output = False
    gap: object = None  # in place of a result

    @property
    def filler(self) -> str:
        """What a gap is written as, in words."""
        return "null"

    def encode(self, rows: Rows) -> bytes:
        """Raises Unfit, and then has changed nothing."""
        raise NotImplementedError

    def restore(self, spool: IO[bytes]) -> None:
        """Be as if this writer had made the spool."""
        for piece in self.spooled(spool):
            self.admit(piece)

    def admit(self, piece: Piece) -> None:
        """Have later rows, and the output, agree with these."""

    def spooled(self, spool: IO[bytes]) -> Iterator[Piece]:
        """The rows of a spool, from its start."""
        raise NotImplementedError

    def stored(self, path: str) -> Iterator[Piece]:
        """The rows of an unpacked output."""
        with open(path, "rb") as file:
            yield from self.spooled(file)

    def stored_gaps(self, path: str) -> Iterator[Piece]:
        """As `stored`, for an output with no result, which must not decide the type of any."""
        return self.stored(path)

    def write(self, pieces: Iterable[Piece], file: IO[bytes], count: int) -> None:
        """A whole output, of `count` rows that it has encoded or admitted."""
        raise NotImplementedError


def as_columns(rows: Rows) -> dict[str, list[Any]]:
    """A row that lacks a key has None there."""
    if isinstance(rows, dict):
        return rows
    records = [row if type(row) is dict else _as_record(row) for row in rows]
    names: dict[Any, Any] = {}
    for record in records:
        names.update(record)
    if len(set(map(str, names))) < len(names):
        raise Unfit("two columns have the same name as text")
    return {str(name): [record.get(name) for record in records] for name in names}


def _as_record(row: Any) -> Mapping[Any, Any]:
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    if isinstance(row, tuple) and hasattr(row, "_fields"):
        return dict(zip(row._fields, row, strict=True))
    return row if isinstance(row, Mapping) else {"result": row}


def cut(rows: Rows, part: slice) -> Rows:
    return {n: column[part] for n, column in rows.items()} if isinstance(rows, dict) else rows[part]


def encoded(writer: Writer, rows: Rows, indexes: range) -> Iterator[tuple[int, bytes | Unfit]]:
    """The bytes of those rows in order, or for one that does not fit, why; with the first index."""
    try:
        data = writer.encode(cut(rows, slice(indexes.start, indexes.stop)))
    except Unfit as error:
        problem = Unfit(str(error))  # without the frames, which hold the rows
    else:
        yield indexes.start, data
        return
    if len(indexes) <= 1:
        yield indexes.start, problem
    else:
        yield from encoded(writer, rows, indexes[: len(indexes) // 2])
        yield from encoded(writer, rows, indexes[len(indexes) // 2 :])


def next_batch_size(size: int, rows: int, written: int) -> int:
    """Small rows are encoded many at a time, and large ones do not pile up in memory."""
    return max(1, min(2 * size, MOST_ROWS, BATCH_BYTES * rows // max(1, written)))


def kinds(values: Sequence[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}
