"""The rows of a .npy file."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dflow.records.files import RecordError, seekable
from dflow.records.readers.blocks import Block, Columns, Request, find_column

_MAGIC = b"\x93NUMPY"
_BLOCK_BYTES = 2**18
_BLOCK_ROWS = 1024


def mapped_array(path: str, name: str | None = None) -> "np.memmap[Any, Any]":
    """Errors call the file `name`, if one is given."""
    name = name or path
    with open(path, "rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise RecordError(f"{name} is not a .npy file; write it with numpy.save")
    try:
        array: np.memmap[Any, Any] = np.load(path, mmap_mode="r")
    except Exception as error:  # NumPy's header parser raises several kinds
        if "Python objects" in str(error):
            problem = "holds pickled objects; save numbers, or use JSON Lines"
        else:
            problem = f"is damaged or cut short: {error}"
        raise RecordError(f"{name} {problem}") from None
    if array.ndim == 0:
        raise RecordError(f"{name} holds one number and no rows; save an array with an axis")
    return array


def slices(array: "np.memmap[Any, Any]") -> Iterator[range]:
    size = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES * len(array) // max(1, array.nbytes)))
    return (range(len(array))[start : start + size] for start in range(0, len(array), size))


def rows_of(array: "np.memmap[Any, Any]", rows: range) -> "np.ndarray[Any, Any]":
    """Reads rather than maps where it can, since mapped pages stay in the process's memory."""
    if not (array.flags.c_contiguous and array.nbytes):
        return array[rows.start : rows.stop]
    assert array.filename is not None
    offset = array.offset + rows.start * (array.nbytes // len(array))
    count = len(rows) * (array.size // len(array))
    data = np.fromfile(array.filename, array.dtype, count, offset=offset)
    return data.reshape(len(rows), *array.shape[1:])


def read_array(path: str, request: Request) -> Iterator[Block]:
    with seekable(path, _MAGIC) as unpacked:
        array = mapped_array(unpacked, path)
        known = array.dtype.names or ()
        fields = {n: n and known[find_column(path, n, known)] for n in request.columns}
        for rows in slices(array):
            yield Block("row", rows, {}, partial(_load, array, rows, fields))


def _load(
    array: "np.memmap[Any, Any]", rows: range, fields: dict[str | None, str | None], part: slice
) -> Columns:
    """Each row is an array of its own."""
    data = rows_of(array, rows[part])
    columns: Columns = {}
    for name, field in fields.items():
        column = data if field is None else data[field]
        native = column.dtype.newbyteorder("=")
        columns[name] = [np.array(row, native, order="C")[()] for row in column]
    return columns
