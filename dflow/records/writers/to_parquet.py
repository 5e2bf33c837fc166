"""A Parquet file. Its spool is a run of Arrow IPC streams, each with the types of its own rows."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dflow.records.readers import from_parquet
from dflow.records.writers.arrow_values import as_array, is_list, widest
from dflow.records.writers.base import Rows, Unfit, Writer, as_columns

_GROUP_BYTES = 2**24
_GROUP_ROWS = 2**17
# An older pyarrow cannot read a file in which a fixed-size list is null, though it writes one.
_READS_NULL_VECTORS = int(pa.__version__.partition(".")[0]) >= 27


class ParquetWriter(Writer):
    """A column's type is widened when a later row needs that. `types` are those known already."""

    def __init__(self, types: Mapping[str, Any]) -> None:
        self._given = {name: _plain(kind) for name, kind in types.items() if kind is not None}
        self._types: dict[str, Any] = {}
        self._has_nulls: set[str] = set()
        self._far_times: dict[str, Any] = {}  # rows that a finer unit could not hold

    def encode(self, rows: Rows) -> bytes:
        arrays = {}
        for name, values in as_columns(rows).items():
            try:
                given = self._given.get(name)
                array = as_array(values) if given is None else _as_given(values, given)
                arrays[name] = array.cast(self._widened(name, array.type))
            except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
                raise Unfit(f"the column {name!r} cannot hold it: {error}") from None
        if not arrays and isinstance(rows, list) and rows:
            arrays = {name: pa.nulls(len(rows)) for name in self._types or ["result"]}
        piece = pa.record_batch(arrays)
        self.admit(piece)
        data = io.BytesIO()
        with pa.ipc.new_stream(data, piece.schema) as stream:
            stream.write_batch(piece)
        return data.getvalue()

    def _widened(self, name: str, kind: Any) -> Any:
        before = self._types.get(name, kind)
        wide = widest([before, kind])
        if wide != before and name in self._far_times:
            self._far_times[name].cast(wide)  # raises now, while only the new row need fail
        return wide

    def admit(self, piece: Any) -> None:
        if self._types:
            self._has_nulls |= self._types.keys() ^ set(piece.schema.names)
        for name, array in zip(piece.schema.names, piece.columns, strict=True):
            before, self._types[name] = self._types.get(name), self._widened(name, array.type)
            if name not in self._far_times and _is_beyond_nanoseconds(array):
                self._far_times[name] = array
            if not _READS_NULL_VECTORS and (_has_nulls(array) or _gains_fields(before, array.type)):
                self._has_nulls.add(name)

    def spooled(self, spool: IO[bytes]) -> Iterator[Any]:
        while spool.read(1):
            spool.seek(-1, io.SEEK_CUR)
            yield from pa.ipc.open_stream(spool)

    def stored(self, path: str) -> Iterator[Any]:
        with from_parquet.open_parquet(path, path) as file:
            for group in range(file.num_row_groups):
                yield from from_parquet.batches(file, group)

    def write(self, pieces: Iterable[Any], file: IO[bytes], count: int) -> None:
        is_fixed = {n: _READS_NULL_VECTORS or n not in self._has_nulls for n in self._types}
        schema = pa.schema({n: _storable(kind, is_fixed[n]) for n, kind in self._types.items()})
        # Floats seldom repeat, and the search for those that do is most of the time of writing.
        repeating = [field.name for field in schema if not pa.types.is_nested(field.type)]
        with pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer:
            group, size, rows = [], 0, 0
            for piece in pieces:
                group.append(pa.record_batch([_column(piece, f) for f in schema], schema=schema))
                size, rows = size + group[-1].nbytes, rows + len(piece)
                if size >= _GROUP_BYTES or rows >= _GROUP_ROWS:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size, rows = [], 0, 0
            if rows:
                writer.write_table(pa.Table.from_batches(group))


def _plain(kind: Any) -> Any:
    if isinstance(kind, str):
        return pa.type_for_alias(kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _as_given(values: list[Any], kind: Any) -> Any:
    if getattr(kind, "unit", None) == "ns":  # pyarrow takes none of NumPy's times for a zone's
        values = [int(v.astype("i8")) if isinstance(v, np.generic) else v for v in values]
    elif getattr(kind, "extension_name", None) == "arrow.uuid":  # an older one takes only bytes
        values = [value and value.bytes for value in values]
    return pa.array(values, kind)


def _is_beyond_nanoseconds(array: Any) -> bool:
    """Whether it has a time that would overflow in those, as one after the year 2262 does."""
    kind = array.type
    if pa.types.is_struct(kind):
        return any(map(_is_beyond_nanoseconds, array.flatten()))
    if is_list(kind):
        return _is_beyond_nanoseconds(array.flatten())
    try:
        if pa.types.is_timestamp(kind):
            array.cast(pa.timestamp("ns", kind.tz))
        elif pa.types.is_duration(kind):
            array.cast(pa.duration("ns"))
    except pa.ArrowInvalid:
        return True
    return False


def _has_nulls(array: Any) -> bool:
    if pa.types.is_struct(array.type) and any(map(_has_nulls, array.flatten())):
        return True
    return array.null_count > 0 or (is_list(array.type) and _has_nulls(array.flatten()))


def _gains_fields(before: Any, kind: Any) -> bool:
    """Whether earlier rows may have become null in a part of a nested type."""
    return before is not None and before != kind and "struct" in str(before)


def _storable(kind: Any, is_fixed: bool) -> Any:
    """Parquet has no struct without fields, so dicts that were all empty get one that is null."""
    if pa.types.is_struct(kind):
        fields = {field.name: _storable(field.type, is_fixed) for field in kind}
        return pa.struct(fields or {"_": pa.null()})
    if is_list(kind):
        size = kind.list_size if is_fixed and pa.types.is_fixed_size_list(kind) else -1
        return pa.list_(_storable(kind.value_type, is_fixed), size)
    return kind


def _column(piece: Any, field: Any) -> Any:
    """An integer over 2**53 is rounded if floats came after it, rather than lose the whole job."""
    if field.name not in piece.schema.names:
        return pa.nulls(len(piece), field.type)
    array = piece.column(field.name).cast(field.type, safe=False)
    if pa.types.is_nested(field.type) and _has_nulls(array):
        return array.take(np.arange(len(array)))  # a cast leaves items in null lists, and this none
    return array
