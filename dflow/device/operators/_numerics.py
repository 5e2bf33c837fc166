"""Exact arithmetic on every data type, from the few kernels that ONNX Runtime has for all uses.

Those are float32, float64, int32 and int64. Narrower types are widened and wrap or round on the
way back; uint64 travels as the int64 with the same bits.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dflow.device.operators._values import Value, concatenate

Combine = Callable[[Value, Value], Value]

_CARRIERS = {
    "float16": "float32",
    "int8": "int32",
    "uint8": "int32",
    "uint32": "int64",
    "uint64": "int64",
}
_SIGN_BIT = -(2**63)


def widen(value: Value) -> Value:
    """`value` in a type that every kernel takes. Casting back restores it."""
    return value.cast(_CARRIERS.get(value.dtype.name, value.dtype.name))


def ordered(value: Value) -> Value:
    """As `widen`, but keeping the order of uint64 values too. `unordered` undoes it."""
    wide = widen(value)
    return wide.apply("BitwiseXor", _SIGN_BIT) if value.dtype == np.uint64 else wide


def unordered(value: Value, dtype: np.dtype[Any]) -> Value:
    return value.apply("BitwiseXor", _SIGN_BIT) if dtype == np.uint64 else value


# Some releases of ONNX Runtime compare only the low halves of int64 in Max, Min and Clip.
def maximum(a: Value, b: Value | float) -> Value:
    return (a > b).select(a, b) if a.dtype == np.int64 else a.apply("Max", b)


def minimum(a: Value, b: Value | float) -> Value:
    return (a < b).select(a, b) if a.dtype == np.int64 else a.apply("Min", b)


def sigmoid(x: Value) -> Value:
    """ONNX Runtime's own Sigmoid loses all relative accuracy below about -10."""
    return ((-x).apply("Exp") + 1).apply("Reciprocal")


def fold(rows: Value, length: int, combine: Combine) -> Value:
    """Reduce the `length` columns of a matrix to one, by halves."""
    while length > 1:
        half, odd = divmod(length, 2)
        paired = combine(rows.slice(1, 0, half), rows.slice(1, half, 2 * half))
        rows = concatenate([paired, rows.slice(1, 2 * half, length)], 1) if odd else paired
        length = half + odd
    return rows


def saturate(number: float, dtype: np.dtype[Any]) -> float:
    """A scalar argument as WebNN casts it: to the nearest value of the type, ties to even."""
    if dtype.kind == "f":
        return number
    if isinstance(number, float) and math.isnan(number):
        return 0
    limits = np.iinfo(dtype)
    return round(min(max(number, limits.min), limits.max))
