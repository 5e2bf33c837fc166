"""Turns what a user passes as a constant into an array of a WebNN type."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflow.device.descriptor import Descriptor
from dflow.device.operators._call import integer_range
from dflow.device.operators._numerics import saturate

_PYTHON_TYPES = {"f": "float32", "i": "int32", "b": "uint8"}


def convert(data: Any, dtype: Any) -> tuple[Descriptor, NDArray[Any]]:
    """A private copy of `data` as `dtype`. Raises TypeError where an integer would change."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise TypeError(f"the data is not a regular array: {error}") from None
    saturating = dtype is not None
    if dtype is None:
        typed = hasattr(data, "dtype") or isinstance(data, memoryview)
        dtype = array.dtype if typed else _PYTHON_TYPES.get(array.dtype.kind, array.dtype)
    descriptor = Descriptor(dtype, array.shape)
    target = descriptor.dtype
    is_scalar = isinstance(data, int | float | np.integer | np.floating)
    if not is_scalar and not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(f"the data must be real numbers, not {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        if target.kind == "f":
            return descriptor, array.astype(target, order="C")
        low, high = integer_range(descriptor.data_type)
        if is_scalar and saturating:
            return descriptor, np.array(min(max(saturate(array.item(), target), low), high), target)
        if array.dtype.kind == "f" and isinstance(data, list | tuple):
            array = np.array(data, object)  # NumPy makes floats of a list such as [2**63, 1]
        if low <= array.min(keepdims=True).item() and array.max(keepdims=True).item() <= high:
            converted = array.astype(target, order="C")
            if (converted == array).all():
                return descriptor, converted
    raise TypeError(
        f"{descriptor.data_type} holds whole numbers from {low} to {high}, and the data has "
        "others; round or clip it first"
    )
