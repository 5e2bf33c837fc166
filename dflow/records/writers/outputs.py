"""Chooses a file's writer, and makes the file of a spool."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import IO, Any

from dflow.profiler.files import replacing
from dflow.records.files import RecordError, arrow, endings, packing
from dflow.records.writers.base import Piece, Unfit, Writer, encoded, next_batch_size
from dflow.records.writers.snapshots import snapshot
from dflow.records.writers.to_csv import CsvWriter
from dflow.records.writers.to_json import JsonLinesWriter
from dflow.records.writers.to_npy import NpyWriter

ENDINGS = ".jsonl, .csv, .tsv, .parquet or .npy"
TABLES = (".csv", ".tsv", ".parquet")


def _parquet(types: Mapping[str, Any]) -> Writer:
    arrow("A .parquet file")
    from dflow.records.writers.to_parquet import ParquetWriter

    return ParquetWriter(types)


WRITERS: dict[str, Callable[[Mapping[str, Any]], Writer]] = {  # given the columns' known types
    ".jsonl": lambda types: JsonLinesWriter(),
    ".ndjson": lambda types: JsonLinesWriter(),
    ".csv": lambda types: CsvWriter(","),
    ".tsv": lambda types: CsvWriter("\t"),
    ".parquet": _parquet,
    ".npy": lambda types: NpyWriter(),
}


def writer_for(path: str, types: Mapping[str, Any]) -> Writer:
    ending, compression = endings(path)
    if ending not in WRITERS:
        raise RecordError(f"the output must end in {ENDINGS}, not {path!r}")
    if compression == ".zst":
        arrow("A .zst file")
    return WRITERS[ending](types)


def write_out(writer: Writer, spool: IO[bytes], count: int, file: IO[bytes], path: str) -> None:
    """Write the `count` rows of a spool to `file`, which is to be `path`."""
    spool.seek(0)
    with packing(file, endings(path)[1]) as packed:
        if writer.spools_the_output:
            shutil.copyfileobj(spool, packed)
        else:
            writer.write(writer.spooled(spool), packed, count)


def spliced(old: Iterable[Piece], new: Iterable[Piece], rows: Iterable[int]) -> Iterator[Piece]:
    """The old rows, with the new in place of those whose numbers are `rows`, which ascend."""
    singles = (piece[index : index + 1] for piece in new for index in range(len(piece)))
    numbers = iter(rows)
    number, start = next(numbers, None), 0
    for piece in old:
        done = 0
        while number is not None and number < start + len(piece):
            if done < number - start:
                yield piece[done : number - start]
            yield next(singles)
            done, number = number - start + 1, next(numbers, None)
        if done < len(piece):
            yield piece[done:]
        start += len(piece)


def write_all(rows: Iterable[Any], path: str) -> int:
    """`df.write`."""
    if isinstance(rows, str | bytes | Mapping):
        raise TypeError(
            f"write takes the rows and then the path, not a {type(rows).__name__} first"
        )
    writer = writer_for(path, {})
    remaining, count, size = map(snapshot, rows), 0, 1
    with replacing(path) as file, contextlib.ExitStack() as stack:
        spool = file
        if not writer.spools_the_output or endings(path)[1]:
            spool = stack.enter_context(tempfile.TemporaryFile(dir=_beside(file)))
        while batch := list(islice(remaining, size)):
            written = 0
            for index, data in encoded(writer, batch, range(len(batch))):
                if isinstance(data, Unfit):
                    raise RecordError(f"{path}, row {count + index}: {data}")
                written += spool.write(data)
            count, size = count + len(batch), next_batch_size(size, len(batch), written)
        if spool is not file:
            write_out(writer, spool, count, file, path)
    return count


def _beside(file: IO[bytes]) -> str | None:
    """On the output's disk, since the folder for temporary files is often memory."""
    return os.path.dirname(file.name) if os.path.isfile(file.name) else None
