"""The rows of a Parquet file, through pyarrow."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from dflow.records.files import RecordError, arrow, seekable
from dflow.records.readers.blocks import WHOLE, Block, Columns, Request, find_column

_BLOCK_BYTES = 2**22
_BLOCK_ROWS = 1024


def open_parquet(path: str, name: str) -> Any:
    """Errors call the file `name`."""
    pa = arrow("A .parquet file")
    import pyarrow.parquet as pq

    try:  # pyarrow would take a name with a colon for a server's
        return pq.ParquetFile(pa.OSFile(path), pre_buffer=False, buffer_size=2**20)
    except (pa.ArrowException, OSError) as error:
        raise RecordError(f"{name} is cut short, damaged or not Parquet: {error}") from None


def batches(file: Any, group: int, columns: Sequence[str] | None = None) -> Iterator[Any]:
    """Those of one row group, small enough for memory however large a row is."""
    about = file.metadata.row_group(group)
    rows = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES * about.num_rows // max(1, about.total_byte_size)))
    yield from file.iter_batches(rows, [group], columns, use_threads=False)


def read_parquet(path: str, request: Request) -> Iterator[Block]:
    pa = arrow("A .parquet file")
    with seekable(path, b"PAR1") as unpacked, open_parquet(unpacked, path) as file:
        schema = file.schema_arrow
        wanted = {
            name: schema.names[find_column(path, name, schema.names)] for name in request.names
        }
        types = {name: schema.field(spelled).type for name, spelled in wanted.items()}
        whole = WHOLE in request.columns
        for name in schema.names if whole else ():
            find_column(path, name, schema.names)
        columns = None if whole else list(dict.fromkeys(wanted.values()))
        end = 0
        for group in range(file.num_row_groups):
            start, end = end, end + file.metadata.row_group(group).num_rows
            problem = None
            try:
                for batch in batches(file, group, columns) if end > request.unwanted else ():
                    load = partial(_load, batch, wanted, whole)
                    yield Block("row", range(start, start + len(batch)), {}, load, types=types)
                    start += len(batch)
            except (pa.ArrowException, OSError) as error:
                problem = f"row group {group} cannot be read: {error}"
            for first in range(start, end, _BLOCK_ROWS):
                rows = range(first, min(end, first + _BLOCK_ROWS))
                yield Block("row", rows, {}, None, problem, types)


def _load(batch: Any, wanted: dict[str, str], whole: bool, part: slice) -> Columns:
    batch = batch[part]
    columns: Columns = {name: _values(batch.column(spelled)) for name, spelled in wanted.items()}
    if whole:
        rows = zip(*map(_values, batch.columns), strict=True)
        columns[WHOLE] = list(map(dict, map(zip, repeat(batch.schema.names), rows)))
    return columns


def _values(array: Any) -> list[Any]:
    try:
        values: list[Any] = array.to_pylist()
    except OverflowError as error:
        raise ValueError(f"Python cannot hold its {array.type}: {error}") from None
    except ValueError:
        if getattr(array.type, "unit", None) != "ns":
            raise
        return [_nanoseconds(scalar, array[index:]) for index, scalar in enumerate(array)]
    return values


def _nanoseconds(scalar: Any, rest: Any) -> Any:
    """Python's own times end at microseconds, and NumPy's do not."""
    try:
        return scalar.as_py()
    except ValueError:
        return rest[:1].to_numpy(zero_copy_only=False)[0]
