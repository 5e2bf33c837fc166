"""Checks the values of calls and maps against their inputs' schemas."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dflow._core.data import Tensor
from dflow.dtypes import DT_STRING, DType, TensorDesc
from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID, DfException
from dflow.plan.nodes import Input


def schema_checks(inputs: Sequence[Input]) -> tuple[Callable[[object], object] | None, ...] | None:
    checks = tuple(partial(_check, each.schema) if each.schema else None for each in inputs)
    return checks if any(checks) else None


def _check(schema: TensorDesc, value: Any) -> object:
    """Lists and numbers become arrays of the schema's type; an array must have it already."""
    if not isinstance(value, np.ndarray | Tensor):
        value = _as_array(value, schema.dtype)
    dtype = value.desc.dtype if isinstance(value, Tensor) else DType.from_numpy(value.dtype)
    if dtype != schema.dtype:
        raise DfException(
            f"it has dtype {value.dtype}, but the schema says {schema.dtype}; convert it with "
            f".astype({str(schema.dtype.to_numpy())!r})",
            DATATYPE_INVALID,
        )
    shape, expected = value.shape, tuple(schema.shape)
    if len(shape) != len(expected) or any(
        wanted not in (size, -1) for size, wanted in zip(shape, expected, strict=True)
    ):
        raise DfException(
            f"it has shape {shape}, but the schema says {expected}; reshape it, or declare an axis "
            "that varies as -1",
            SHAPE_INVALID,
        )
    return value


def _as_array(value: object, dtype: DType) -> np.ndarray[Any, Any]:
    """Numbers are rounded to a floating type, and take another type only if it holds them all."""
    array = np.asarray(Tensor(value))
    if dtype == DT_STRING or array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype.to_numpy())
    return cast if cast.dtype.kind not in "biu" or np.array_equal(cast, array) else array
