"""A model's inputs, from a data file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dflow.cli.failures import Failed, WrongUse
from dflow.cli.reading import mapped_array, open_items
from dflow.errors import GraphError
from dflow.models.ports import Port, as_input, check_shape

Sample = dict[str, Any]


def read_samples(path: str, ports: Sequence[Port], *, finite: bool = False) -> Iterator[Sample]:
    """With `finite`, a line that holds NaN or an infinity is refused."""
    ending = os.path.splitext(path)[1].lower()
    if ending in (".jsonl", ".ndjson"):
        items = open_items(path, "jsonl", convert=partial(_from_json, ports, finite))
        if items.total == 0:
            raise Failed(f"{path} has no samples")
        return (sample for _, sample in items.each)
    if ending not in (".npy", ".npz"):
        raise WrongUse(f"a data file must end in .npy, .npz or .jsonl, not {path!r}")
    arrays = _archive(path) if ending == ".npz" else {"array": mapped_array(path)}
    try:
        columns = _by_port(ports, arrays)
        counts = {len(column) if column.ndim else 0 for column in columns}
        if len(counts) != 1:
            raise ValueError(f"its arrays have {sorted(counts)} rows; give all the same number")
        if not (count := counts.pop()):
            raise ValueError("it has no samples; put them along the first axis")
        _sample(ports, [column[0] for column in columns])
    except ValueError as error:
        raise Failed(f"{path}: {error}") from None
    return (_sample(ports, [column[row] for column in columns]) for row in range(count))


def _archive(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise Failed(f"{path} is not a .npz file; write it with numpy.savez")
    try:
        with np.load(path) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except Exception as error:  # from zipfile, zlib or NumPy
        raise Failed(f"{path} is damaged, or holds pickled objects: {error}") from None


def _by_port(ports: Sequence[Port], named: Mapping[str, Any]) -> list[Any]:
    names = [port.name for port in ports]
    if all(name in named for name in names):
        return [named[name] for name in names]
    if len(names) == len(named) == 1:
        return list(named.values())
    raise ValueError(
        f"it has {list(named)}, but the model's inputs are {names}; give one of each name, "
        "in a .npz or .jsonl file"
    )


def _from_json(ports: Sequence[Port], finite: bool, value: Any) -> Sample:
    values = _by_port(ports, value if isinstance(value, dict) else {"array": value})
    if _holds_null(values):
        raise ValueError("it holds null where a number should be; mend or drop the line")
    sample = _sample(ports, values)
    for name, array in sample.items():
        if finite and array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"input {name!r} holds NaN or an infinity; mend or drop the line")
    return sample


def _holds_null(value: Any) -> bool:
    return value is None or (isinstance(value, list) and any(map(_holds_null, value)))


def _sample(ports: Sequence[Port], values: Sequence[Any]) -> Sample:
    try:
        return {port.name: _fitted(port, v) for port, v in zip(ports, values, strict=True)}
    except GraphError as error:
        raise ValueError(str(error)) from None


def _fitted(port: Port, value: Any) -> Any:
    """Files hold whatever type NumPy chose, and often lack the batch axis."""
    if isinstance(value, np.ndarray) and value.dtype != port.dtype and value.dtype.kind in "biuf":
        value = value.astype(port.dtype) if port.dtype.kind == "f" else value.tolist()
    array = np.array(as_input("the model", port, value), order="C")
    if port.shape is not None and array.ndim == len(port.shape) - 1:
        array = array[None]
    check_shape("the model", port, array.shape)
    return array
