"""Writes results one at a time. `add` raises ValueError for one that the format cannot hold."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from dflow._core.data import FlowMsg, Tensor
from dflow._core.engine.outcomes import SKIP
from dflow.cli.failures import Failed


class JsonLinesWriter:
    filler = "null"

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, result: object) -> None:
        try:
            text = json.dumps(_plain(result), ensure_ascii=False)
        except RecursionError:
            raise ValueError("the result contains itself, which JSON cannot hold") from None
        for separator in "\x85\u2028\u2029":  # some readers end a line at these
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        self._file.write(text.encode(errors="backslashreplace") + b"\n")

    def add_gap(self) -> None:
        self._file.write(b"null\n")

    def finish(self) -> None:
        self._file.flush()


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic | Tensor):
        kind = value.dtype.kind
        if kind in "biu" or (kind == "f" and value.dtype.itemsize <= 8 and _is_finite(value)):
            return value.tolist()
        if not isinstance(plain := value.tolist(), np.generic):
            return _plain(plain)
    elif isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    elif isinstance(value, Mapping):
        return {_key(key): _plain(each) for key, each in value.items()}
    elif isinstance(value, FlowMsg):
        return _plain(value.value)
    elif value is SKIP:
        return None
    elif isinstance(value, os.PathLike):
        return os.fsdecode(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    elif callable(getattr(value, "tolist", None)):
        return _plain(value.tolist())
    raise ValueError(
        f"JSON cannot hold a result of type {type(value).__name__}; "
        "return numbers, text, arrays, or lists and dicts of them"
    )


def _is_finite(value: Any) -> bool:
    return bool(np.isfinite(np.asarray(value)).all())


def _key(key: object) -> object:
    plain = _plain(key)
    if isinstance(plain, list | dict):
        raise ValueError(f"JSON cannot hold the key {key!r}; use text or numbers as keys")
    return plain


class NpyWriter:
    """The first result fixes the shape and type of the rows."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._gap: np.ndarray[Any, Any] | None = None
        self._rows = 0

    @property
    def filler(self) -> str:
        return "zeroes" if self._gap is not None and self._gap.dtype.kind in "biu" else "NaN"

    def add(self, result: object) -> None:
        try:
            row = np.asarray(result)
        except (ValueError, TypeError, RuntimeError):
            row = np.asarray(None)
        if row.dtype.kind not in "biufc":
            problem = f"a .npy file needs arrays of numbers, not this {type(result).__name__}"
            if self._gap is None:
                raise Failed(f"{problem}; write to a .jsonl file")
            raise ValueError(problem)
        if self._gap is None:
            self._begin(row)
        assert self._gap is not None
        if row.shape != self._gap.shape:
            raise ValueError(
                f"the result has shape {row.shape}, and the first had {self._gap.shape}; "
                "give all one shape, or write to a .jsonl file"
            )
        self._file.write(_exactly_as(row, self._gap.dtype).tobytes())
        self._rows += 1

    def add_gap(self) -> None:
        if self._gap is not None:
            self._file.write(self._gap.tobytes())
        self._rows += 1

    def finish(self) -> None:
        if self._gap is None:
            self._begin(np.zeros(()))
        self._file.seek(0)
        self._write_header()  # NumPy leaves room in a header for the first axis to grow

    def _begin(self, row: np.ndarray[Any, Any]) -> None:
        self._gap = np.full(row.shape, np.nan if row.dtype.kind in "fc" else 0, row.dtype)
        self._write_header()
        for _ in range(self._rows):
            self._file.write(self._gap.tobytes())

    def _write_header(self) -> None:
        assert self._gap is not None
        shape = (self._rows, *self._gap.shape)
        header = {"descr": self._gap.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)


def _exactly_as(row: np.ndarray[Any, Any], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if row.dtype == dtype:
        return row
    if row.dtype.kind != "c" or dtype.kind == "c":
        with np.errstate(all="ignore"):
            converted = row.astype(dtype)
        if np.array_equal(converted, row, equal_nan=True):
            return converted
    raise ValueError(
        f"the result is {row.dtype} and does not fit {dtype}, the type of the first; "
        "give all results one type"
    )
