"""Results as the plain values that a file can hold."""

import dataclasses
import datetime
import decimal
import enum
import math
import os
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np

from dflow._core.data import FlowMsg, Tensor
from dflow._core.engine.outcomes import SKIP
from dflow.records.writers.base import Unfit

TOO_DEEP = "the result contains itself or is nested too deeply, so it cannot be written"


def simpler(value: Any) -> Any:
    """What an object of a type that no format knows stands for. Raises Unfit."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, FlowMsg):
        return value.value
    if value is SKIP:
        return None
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    is_listable = callable(getattr(value, "tolist", None)) and not isinstance(value, type)
    if is_listable and not isinstance(listed := value.tolist(), np.generic):
        return listed
    raise Unfit(
        f"the output cannot hold a result of type {type(value).__name__}; "
        "return numbers, text, dates, arrays, or lists and dicts of them"
    )


def as_json(value: Any) -> Any:
    """Of JSON's types all through. What is not a finite number becomes None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic | Tensor):
        kind = value.dtype.kind
        if kind in "biu" or (kind == "f" and value.dtype.itemsize <= 8 and _is_finite(value)):
            return value.tolist()
        if kind == "M":
            times: Any = np.asarray(value)
            return np.where(np.isnat(times), np.array(None), np.datetime_as_string(times)).tolist()
    elif isinstance(value, list | tuple):
        return list(map(as_json, value))
    elif isinstance(value, dict):
        return dict(zip(map(_key, value), map(as_json, value.values()), strict=True))
    elif isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    elif isinstance(value, datetime.timedelta):
        return value.total_seconds()
    elif isinstance(value, decimal.Decimal):
        return format(value, "f") if value.is_finite() else None  # a float would lose digits
    return as_json(simpler(value))


def _is_finite(value: Any) -> bool:
    return bool(np.isfinite(np.asarray(value)).all())


def _key(key: object) -> object:
    plain = as_json(key)
    if isinstance(plain, list | dict):
        raise Unfit(f"JSON cannot hold the key {key!r}; use text or numbers as keys")
    return plain
