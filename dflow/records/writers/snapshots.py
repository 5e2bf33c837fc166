"""Copies of values that wait to be written, since their maker may fill the same object anew."""

import copy
import dataclasses
from typing import Any

import numpy as np

from dflow._core.data import Tensor

UNCHANGING = frozenset({type(None), bool, int, float, str, bytes})

_are_unchanging = UNCHANGING.issuperset


def snapshot(value: Any) -> Any:
    """Arrays, containers and dataclasses are copied all through, and other objects are not."""
    try:
        return _copied(value)
    except RecursionError:  # if it cannot be written either, the writer says so
        return value


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        twin = dict(value)
        for key, each in value.items():
            if type(each) not in UNCHANGING:
                twin[key] = _copied(each)
        return twin
    if isinstance(value, list):
        return value[:] if _are_unchanging(map(type, value)) else list(map(_copied, value))
    if type(value) in UNCHANGING:
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(_copied(list(value)))
    if type(value) is Tensor:
        return value.numpy(copy=True)
    if hasattr(value, "__array__") and hasattr(value, "clone"):  # as PyTorch's tensors have
        return value.clone()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, _copied(getattr(value, field.name)))
        return record
    return value
