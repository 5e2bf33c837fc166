"""Resizing. Sample positions are worked out in integers, so that ties fall as WebNN says."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._values import Value, constant


def sample(
    x: Value, axis: int, size: int, positions: NDArray[np.int64], unit: int, *, linear: bool
) -> Value:
    """An image's values at `positions / unit` along an axis. The nearest of two is the lower."""
    low, part = np.divmod(np.clip(positions, 0, (size - 1) * unit), unit)
    if not linear:
        return x.apply("Gather", constant(low + (2 * part > unit), np.int64), axis=axis)
    # An exact hit takes half of its element twice, since a weight of 0 would turn inf into NaN.
    weight = np.where(part > 0, part / unit, 0.5).reshape([-1] + [1] * (3 - axis))
    below = x.apply("Gather", constant(low, np.int64), axis=axis)
    above = x.apply("Gather", constant(low + (part > 0), np.int64), axis=axis)
    return below * constant(1 - weight, x.dtype) + above * constant(weight, x.dtype)


def centres(size: int, new_size: int) -> tuple[NDArray[np.int64], int]:
    """The positions and unit at which output o samples `(o + 0.5) * size / new_size - 0.5`."""
    return (2 * np.arange(new_size, dtype=np.int64) + 1) * size - new_size, 2 * new_size


class Resampling(Family):
    def resample2d(
        self,
        input: Operand,
        *,
        mode: Literal["nearest-neighbor", "linear"] = "nearest-neighbor",
        scales: Sequence[float] | None = None,
        sizes: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        label: str = "",
    ) -> Operand:
        """Resize two `axes` (default [2, 3]) to `sizes`, or else to `floor(size * scale)`."""
        call = OperatorCall(self, "resample2d", label, input=input)
        linear = call.choice("mode", mode, ("nearest-neighbor", "linear")) == "linear"
        axes = (2, 3) if axes is None else call.axes(axes, 4, 2)
        if sizes is None:
            given = (1, 1) if scales is None else call.items("scales", scales, 2)
            factors = [call.finite("scales", scale) for scale in given]
            if min(factors) <= 0:
                call.fail(f"scales {factors} must be positive")
            scaled = (input.shape[axis] * f for axis, f in zip(axes, factors, strict=True))
            sizes = [math.floor(min(size, 2**63)) for size in scaled]
        else:
            sizes = call.integers("sizes", sizes, 2, low=1)
        resized = dict(zip(axes, sizes, strict=True))
        shape = [resized.get(axis, size) for axis, size in enumerate(input.shape)]
        call.describe(input.dtype, shape)  # before any table of that size is made
        x = input._value.cast(np.float64) if linear else input._value
        for axis in sorted(axes, reverse=True):
            if (size := input.shape[axis]) != shape[axis]:
                x = sample(x, axis, size, *centres(size, shape[axis]), linear=linear)
        if linear and not input._value.is_float:
            x = x.apply("Round")
        return call.result(x, shape)
