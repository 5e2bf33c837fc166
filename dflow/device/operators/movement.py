"""Operators that move elements without changing them."""

import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import saturate, widen
from dflow.device.operators._values import Value, concatenate, constant, integers

_PAD_MODES = {"constant": "constant", "edge": "edge", "reflection": "reflect"}


def _moved(call: OperatorCall, value: Value, shape: Iterable[int] | None = None) -> Operand:
    return call.result(value, shape, operations=0)


def _slice(
    x: Value,
    starts: Iterable[int],
    stops: Iterable[int],
    axes: Sequence[int],
    strides: Iterable[int],
) -> Value:
    return x.apply("Slice", *map(integers, (starts, stops, axes, strides))) if axes else x


class Movement(Family):
    def concat(self, inputs: Sequence[Operand], axis: int, *, label: str = "") -> Operand:
        """Join operands along `axis`, the only one on which their shapes may differ."""
        call = OperatorCall(self, "concat", label)
        for operand in call.items("inputs", inputs):
            call.take("inputs", operand)
        if not call.operands:
            call.fail("inputs is empty")
        first = call.operands[0].shape
        axis = call.axis(axis, len(first))
        head, tail = first[:axis], first[axis + 1 :]
        for i, shape in enumerate(operand.shape for operand in call.operands):
            if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (head, tail):
                call.fail(
                    f"inputs[{i}] has shape {list(shape)} and inputs[0] {list(first)}, "
                    f"but they may differ only on axis {axis}"
                )
        length = sum(operand.shape[axis] for operand in call.operands)
        joined = concatenate([operand._value for operand in call.operands], axis)
        return _moved(call, joined, (*head, length, *tail))

    def split(
        self, input: Operand, splits: int | Sequence[int], *, axis: int = 0, label: str = ""
    ) -> list[Operand]:
        """Cut along `axis` into a number of equal parts, or into parts of the listed sizes."""
        call = OperatorCall(self, "split", label, input=input)
        axis = call.axis(axis, len(input.shape))
        length = input.shape[axis]
        if isinstance(splits, numbers.Number):
            count = call.integer("splits", splits, 1)
            if length % count:
                call.fail(f"axis {axis} has size {length}, which does not divide by {count}")
            sizes = (length // count,) * count
        else:
            sizes = call.integers("splits", splits, low=1)
            if sum(sizes) != length:
                call.fail(f"splits add up to {sum(sizes)}, but axis {axis} has size {length}")
        return [
            call.result(
                input._value.slice(axis, stop - size, stop),
                (*input.shape[:axis], size, *input.shape[axis + 1 :]),
                name="outputs",
                operations=0,
            )
            for size, stop in zip(sizes, itertools.accumulate(sizes), strict=True)
        ]

    def expand(self, input: Operand, new_shape: Sequence[int], *, label: str = "") -> Operand:
        """Broadcast to `new_shape`."""
        call = OperatorCall(self, "expand", label, input=input)
        shape = call.integers("new_shape", new_shape, low=1)
        call.expect_broadcast("input", input.shape, shape)
        return _moved(call, input._value.expand(shape), shape)

    def reshape(self, input: Operand, new_shape: Sequence[int], *, label: str = "") -> Operand:
        """The same elements in `new_shape`, which has no 0 or -1."""
        call = OperatorCall(self, "reshape", label, input=input)
        shape = call.integers("new_shape", new_shape, low=1)
        if math.prod(shape) != math.prod(input.shape):
            call.fail(
                f"new_shape {list(shape)} has {math.prod(shape)} elements, "
                f"but the input {list(input.shape)} has {math.prod(input.shape)}"
            )
        return _moved(call, input._value.reshape(shape), shape)

    def tile(self, input: Operand, repetitions: Sequence[int], *, label: str = "") -> Operand:
        """Repeat the whole input along each axis."""
        call = OperatorCall(self, "tile", label, input=input)
        counts = call.integers("repetitions", repetitions, len(input.shape), low=1)
        x = widen(input._value).apply("Tile", integers(counts)) if counts else input._value
        return _moved(call, x, map(math.prod, zip(input.shape, counts, strict=True)))

    def transpose(
        self, input: Operand, *, permutation: Sequence[int] | None = None, label: str = ""
    ) -> Operand:
        """Reorder the axes; by default, reverse their order."""
        call = OperatorCall(self, "transpose", label, input=input)
        rank = len(input.shape)
        given = range(rank)[::-1] if permutation is None else permutation
        order = call.axes(given, rank, rank, "permutation")
        return _moved(call, input._value.transpose(order), (input.shape[axis] for axis in order))

    def pad(
        self,
        input: Operand,
        beginning_padding: Sequence[int],
        ending_padding: Sequence[int],
        *,
        mode: Literal["constant", "edge", "reflection"] = "constant",
        value: float = 0,
        label: str = "",
    ) -> Operand:
        """Extend each axis with `value`, with its edge, or with its mirror image past the edge."""
        call = OperatorCall(self, "pad", label, input=input)
        before = call.integers("beginning_padding", beginning_padding, len(input.shape))
        after = call.integers("ending_padding", ending_padding, len(input.shape))
        call.choice("mode", mode, _PAD_MODES)
        extents = list(zip(input.shape, before, after, strict=True))
        for axis, (size, *amounts) in enumerate(extents):
            if mode == "reflection" and max(amounts) >= size:
                call.fail(f"axis {axis} has size {size}, too short to reflect {max(amounts)}")
        dtype = input._value.dtype
        fill = widen(constant(saturate(call.number("value", value), dtype), dtype))
        padded = widen(input._value).pad(before, after, fill, _PAD_MODES[mode])
        return _moved(call, padded, map(sum, extents))

    def slice(
        self,
        input: Operand,
        starts: Sequence[int],
        sizes: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        label: str = "",
    ) -> Operand:
        """`input[start : start + size : stride]` on every axis."""
        call = OperatorCall(self, "slice", label, input=input)
        rank = len(input.shape)
        starts = call.integers("starts", starts, rank)
        sizes = call.integers("sizes", sizes, rank, low=1)
        hops = (1,) * rank if strides is None else call.integers("strides", strides, rank, low=1)
        stops = [start + size for start, size in zip(starts, sizes, strict=True)]
        for axis, (stop, length) in enumerate(zip(stops, input.shape, strict=True)):
            if stop > length:
                call.fail(f"the slice ends at {stop} on axis {axis}, which has size {length}")
        shape = map(len, map(range, starts, stops, hops))
        return _moved(call, _slice(input._value, starts, stops, range(rank), hops), shape)

    def reverse(
        self, input: Operand, *, axes: Sequence[int] | None = None, label: str = ""
    ) -> Operand:
        """Reverse the elements along `axes` (default: all)."""
        call = OperatorCall(self, "reverse", label, input=input)
        rank = len(input.shape)
        axes = call.axes(range(rank) if axes is None else axes, rank)
        backward = [-1] * len(axes)
        stops = [-input.shape[axis] - 1 for axis in axes]
        return _moved(call, _slice(input._value, backward, stops, axes, backward))

    def triangular(
        self, input: Operand, *, upper: bool = True, diagonal: int = 0, label: str = ""
    ) -> Operand:
        """Zero each matrix below (`upper`) or above a diagonal, counted upward from the main."""
        call = OperatorCall(self, "triangular", label, input=input)
        offset = constant(call.integer("diagonal", diagonal, -(2**31), 2**31 - 1), np.int64)
        side = int(call.flag("upper", upper))
        x = widen(input._value)
        x = x if x.is_float else x.cast(np.int64)  # not every ONNX Runtime has an int32 Trilu
        return _moved(call, x.apply("Trilu", offset, upper=side))
