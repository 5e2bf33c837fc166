"""Reductions, and the other operators that work along an axis.

Each reduction takes `axes` (default: all) and `keep_dimensions`. With `axes=[]` nothing is
combined, but the rest of the function still applies.
"""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from dflow.device.operators._call import Family, Operand, OperatorCall, Shape
from dflow.device.operators._numerics import (
    Combine,
    fold,
    maximum,
    minimum,
    ordered,
    unordered,
    widen,
)
from dflow.device.operators._values import Value, constant, integers

_COMBINERS: dict[str, Combine] = {
    "Sum": operator.add,
    "Prod": operator.mul,
    "Max": maximum,
    "Min": minimum,
}


def _accumulator(x: Value) -> Value:
    return x.cast(np.float64) if x.is_float else widen(x)


class _Reducer:
    """Reduces values of one shape over fixed axes, which are left with size 1."""

    def __init__(self, shape: Shape, axes: Shape) -> None:
        self.axes = sorted(axes)
        self.others = [axis for axis in range(len(shape)) if axis not in axes]
        self.count = math.prod(shape[axis] for axis in axes)
        self.shape = [1 if axis in axes else size for axis, size in enumerate(shape)]

    def _reduce(self, kind: str, x: Value) -> Value:
        if self.count == 1:
            return x
        if x.is_float:
            return x.apply(f"Reduce{kind}", integers(self.axes))
        # ONNX Runtime's integer reductions neither wrap nor keep all 64 bits.
        rows = x.transpose(self.others + self.axes).reshape([-1, self.count])
        return fold(rows, self.count, _COMBINERS[kind]).reshape(self.shape)

    def sum(self, x: Value) -> Value:
        return self._reduce("Sum", _accumulator(x))

    def product(self, x: Value) -> Value:
        return self._reduce("Prod", _accumulator(x))

    def max(self, x: Value) -> Value:
        return unordered(self._reduce("Max", ordered(x)), x.dtype)

    def min(self, x: Value) -> Value:
        return unordered(self._reduce("Min", ordered(x)), x.dtype)

    def mean(self, x: Value) -> Value:
        return self.sum(x) / self.count

    def l1(self, x: Value) -> Value:
        return self.sum(x if x.dtype.kind == "u" else widen(x).apply("Abs"))

    def sum_square(self, x: Value) -> Value:
        x = _accumulator(x)
        return self.sum(x * x)

    def l2(self, x: Value) -> Value:
        return self.sum_square(x).apply("Sqrt")

    def log_sum(self, x: Value) -> Value:
        return self.sum(x).apply("Log")

    def log_sum_exp(self, x: Value) -> Value:
        # The shift prevents overflow. It must be finite, or infinite inputs would give NaN.
        largest = float(np.finfo(np.float32).max)
        shift = _accumulator(self.max(x).apply("Clip", -largest, largest))
        return self.log_sum((_accumulator(x) - shift).apply("Exp")) + shift


class Reduction(Family):
    def _reduction(
        self,
        name: str,
        function: Callable[[_Reducer, Value], Value],
        input: Operand,
        axes: Sequence[int] | None,
        keep_dimensions: bool,
        label: str,
    ) -> Operand:
        call = OperatorCall(self, name, label, input=input)
        rank = len(input.shape)
        reducer = _Reducer(input.shape, call.axes(range(rank) if axes is None else axes, rank))
        shape = reducer.shape
        if not call.flag("keep_dimensions", keep_dimensions):
            shape = [shape[axis] for axis in reducer.others]
        value = function(reducer, input._value).reshape(shape)
        return call.result(value, shape, operations=math.prod(input.shape))

    def reduce_l1(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The sum of absolute values over `axes`."""
        return self._reduction("reduce_l1", _Reducer.l1, input, axes, keep_dimensions, label)

    def reduce_l2(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The square root of the sum of squares over `axes`."""
        return self._reduction("reduce_l2", _Reducer.l2, input, axes, keep_dimensions, label)

    def reduce_log_sum(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The logarithm of the sum over `axes`."""
        return self._reduction(
            "reduce_log_sum", _Reducer.log_sum, input, axes, keep_dimensions, label
        )

    def reduce_log_sum_exp(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The logarithm of the sum of exponentials over `axes`."""
        return self._reduction(
            "reduce_log_sum_exp", _Reducer.log_sum_exp, input, axes, keep_dimensions, label
        )

    def reduce_max(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The greatest value over `axes`."""
        return self._reduction("reduce_max", _Reducer.max, input, axes, keep_dimensions, label)

    def reduce_mean(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The mean over `axes`."""
        return self._reduction("reduce_mean", _Reducer.mean, input, axes, keep_dimensions, label)

    def reduce_min(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The least value over `axes`."""
        return self._reduction("reduce_min", _Reducer.min, input, axes, keep_dimensions, label)

    def reduce_product(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The product over `axes`."""
        return self._reduction(
            "reduce_product", _Reducer.product, input, axes, keep_dimensions, label
        )

    def reduce_sum(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The sum over `axes`."""
        return self._reduction("reduce_sum", _Reducer.sum, input, axes, keep_dimensions, label)

    def reduce_sum_square(
        self,
        input: Operand,
        *,
        axes: Sequence[int] | None = None,
        keep_dimensions: bool = False,
        label: str = "",
    ) -> Operand:
        """The sum of squares over `axes`."""
        return self._reduction(
            "reduce_sum_square", _Reducer.sum_square, input, axes, keep_dimensions, label
        )

    def _position(
        self,
        name: str,
        op: str,
        input: Operand,
        axis: int,
        keep: bool,
        dtype: DTypeLike,
        label: str,
    ) -> Operand:
        call = OperatorCall(self, name, label, input=input)
        axis = call.axis(axis, len(input.shape))
        keep = call.flag("keep_dimensions", keep)
        shape = input.shape[:axis] + (1,) * keep + input.shape[axis + 1 :]
        index = Value(ordered(input._value).apply(op, axis=axis, keepdims=int(keep)).node, np.int64)
        dtype = call.describe(dtype, shape).data_type
        return call.result(index, shape, dtype, operations=math.prod(input.shape))

    def arg_max(
        self,
        input: Operand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: DTypeLike = "int32",
        label: str = "",
    ) -> Operand:
        """The index of the greatest value along `axis`; the first, if several are equal."""
        return self._position(
            "arg_max", "ArgMax", input, axis, keep_dimensions, output_data_type, label
        )

    def arg_min(
        self,
        input: Operand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: DTypeLike = "int32",
        label: str = "",
    ) -> Operand:
        """The index of the least value along `axis`; the first, if several are equal."""
        return self._position(
            "arg_min", "ArgMin", input, axis, keep_dimensions, output_data_type, label
        )

    def cumulative_sum(
        self,
        input: Operand,
        axis: int,
        *,
        exclusive: bool = False,
        reversed: bool = False,
        label: str = "",
    ) -> Operand:
        """Running sums along `axis`; `exclusive` leaves out each element itself."""
        call = OperatorCall(self, "cumulative_sum", label, input=input)
        sums = _accumulator(input._value).apply(
            "CumSum",
            constant(call.axis(axis, len(input.shape)), np.int64),
            exclusive=int(call.flag("exclusive", exclusive)),
            reverse=int(call.flag("reversed", reversed)),
        )
        return call.result(sums)
