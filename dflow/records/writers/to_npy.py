"""A .npy file. Its spool is a run of .npy arrays whose records have a `gap` flag and a `row`."""

import io
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeAlias

import numpy as np

from dflow.records.files import RecordError
from dflow.records.readers import from_npy
from dflow.records.writers.base import Rows, Unfit, Writer

Array: TypeAlias = "np.ndarray[Any, Any]"

_GAP = object()
_EXACT_IN_A_FLOAT = 2**53


class NpyWriter(Writer):
    """The first row fixes the shape. Its type is widened when a later row needs that."""

    gap = _GAP

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._dtype: np.dtype[Any] | None = None
        self._has_large_integers = False

    @property
    def filler(self) -> str:
        return "zeroes" if self._dtype is not None and self._dtype.kind in "biu" else "NaN"

    def encode(self, rows: Rows) -> bytes:
        assert isinstance(rows, list)
        shape, dtype = self._shape, self._dtype
        arrays: list[Array] = []
        for result in rows:
            if result is _GAP:
                continue
            row = _numbers(result, is_first=dtype is None)
            if dtype is None:
                shape, dtype = row.shape, row.dtype
            if row.shape != shape:
                raise Unfit(
                    f"the result has shape {row.shape}, and the first had {shape}; "
                    "give all one shape, or write to a .jsonl file"
                )
            if row.dtype != dtype and not _fits(row, dtype):
                dtype = self._widened(dtype, row, arrays)
            arrays.append(row)
        gaps = np.array([result is _GAP for result in rows], bool)
        piece = _piece(len(rows), shape, dtype)
        piece["gap"] = gaps
        if arrays:
            piece["row"][~gaps] = [row if row.dtype == dtype else _as(row, dtype) for row in arrays]
        self.admit(piece)
        data = io.BytesIO()
        np.lib.format.write_array(data, piece, allow_pickle=False)
        return data.getvalue()

    def _widened(self, dtype: "np.dtype[Any]", row: Array, before: list[Array]) -> "np.dtype[Any]":
        wider = np.result_type(dtype, row.dtype)
        is_lossy = wider.kind in "fc" and (self._has_large_integers or any(map(_is_large, before)))
        if is_lossy or not _fits(row, wider):
            raise Unfit(
                f"the result is {row.dtype} and those before it {dtype}, and no type holds all "
                "their values exactly; give all results one type"
            )
        return wider

    def admit(self, piece: Array) -> None:
        if "row" in piece.dtype.names:
            self._shape, self._dtype = piece["row"].shape[1:], piece["row"].dtype
            self._has_large_integers = self._has_large_integers or _is_large(piece["row"])

    def spooled(self, spool: IO[bytes]) -> Iterator[Array]:
        while spool.read(1):
            spool.seek(-1, io.SEEK_CUR)
            yield np.lib.format.read_array(spool, allow_pickle=False)

    def stored(self, path: str) -> Iterator[Array]:
        array = from_npy.mapped_array(path)
        for rows in from_npy.slices(array):
            piece = _piece(len(rows), array.shape[1:], array.dtype)
            piece["row"] = from_npy.rows_of(array, rows)
            yield piece

    def stored_gaps(self, path: str) -> Iterator[Array]:
        for rows in from_npy.slices(from_npy.mapped_array(path)):
            piece = _piece(len(rows), (), None)
            piece["gap"] = True
            yield piece

    def write(self, pieces: Iterable[Array], file: IO[bytes], count: int) -> None:
        dtype = np.dtype(float) if self._dtype is None else self._dtype
        header = {"descr": dtype.str, "fortran_order": False, "shape": (count, *self._shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for piece in pieces:
            rows = np.zeros((len(piece), *self._shape), dtype)
            if "row" in piece.dtype.names:
                rows[:] = piece["row"]
            rows[piece["gap"]] = np.nan if dtype.kind in "fc" else 0
            file.write(rows.tobytes())


def _piece(count: int, shape: tuple[int, ...], dtype: "np.dtype[Any] | None") -> Array:
    """Gaps that come before any row have no field `row`."""
    return np.zeros(count, [("gap", bool)] + ([] if dtype is None else [("row", dtype, shape)]))


def _numbers(result: object, is_first: bool) -> Array:
    try:
        row = np.asarray(result)
    except (ValueError, TypeError, RuntimeError):
        row = np.asarray(None)
    if row.dtype.kind not in "biufc":
        problem = f"a .npy file needs arrays of numbers, not this {type(result).__name__}"
        raise RecordError(f"{problem}; write to a .jsonl file") if is_first else Unfit(problem)
    return row


def _as(row: Array, dtype: Any) -> Array:
    with np.errstate(all="ignore"):
        return (row if dtype.kind == "c" else row.real).astype(dtype)


def _fits(row: Array, dtype: "np.dtype[Any]") -> bool:
    if row.dtype.kind == "c" and dtype.kind != "c":
        return False
    converted = _as(row, dtype)
    back = _as(converted, row.dtype)  # a comparison alone would round a large integer
    return all(np.array_equal(each, row, equal_nan=True) for each in (converted, back))


def _is_large(rows: Array) -> bool:
    if rows.dtype.kind not in "iu" or not rows.size:
        return False
    return max(int(rows.max()), -int(rows.min())) > _EXACT_IN_A_FLOAT
