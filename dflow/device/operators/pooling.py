"""Pools. Padding is never counted, and a window that covers only padding gives 0.

`window_dimensions` defaults to the whole image, and `padding` is [top, bottom, left, right].
`output_sizes` chooses between rounding down and up, in place of `output_shape_rounding`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import maximum, ordered, unordered, widen
from dflow.device.operators._values import Value, constant
from dflow.device.operators._window import (
    LAYOUTS,
    Layout,
    Slide,
    attributes,
    check_fit,
    rearrange,
    slides,
)

Rounding = Literal["floor", "ceil"]


def _is_ordinary(axes: list[Slide]) -> bool:
    """Whether ONNX Runtime's own padding accepts these windows and treats them as WebNN does."""
    return all(max(s.before, s.after) < s.window and s.counts().all() for s in axes)


def _padded(x: Value, axes: list[Slide], fill: float) -> tuple[Value, list[Slide]]:
    """`x` with its padding written out, and the same windows over that."""
    x = x.pad([0, 0, *(s.before for s in axes)], [0, 0, *(s.after for s in axes)], fill)
    return x, [s._replace(size=s.before + s.size + s.after, before=0, after=0) for s in axes]


def _average(x: Value, axes: list[Slide]) -> Value:
    x = widen(x)
    if _is_ordinary(axes):
        return x.apply("AveragePool", **attributes(axes))
    x, inner = _padded(x, axes, 0)
    x = x.apply("AveragePool", **attributes(inner))
    height, width = (s.window / np.maximum(s.counts(), 1) for s in axes)
    return x * constant(np.outer(height, width), x.dtype)


def _l2(x: Value, axes: list[Slide]) -> Value:
    x, inner = _padded(widen(x), axes, 0)
    return x.apply("LpPool", p=2, **attributes(inner))


def _max(input: Value, axes: list[Slide]) -> Value:
    x = ordered(input)
    if x.is_float and _is_ordinary(axes):
        return x.apply("MaxPool", **attributes(axes))
    x, inner = _padded(x, axes, -math.inf if x.is_float else np.iinfo(x.dtype).min)
    if x.is_float:
        x = x.apply("MaxPool", **attributes(inner))
    else:
        for axis, slide in enumerate(inner, 2):
            reach = (slide.positions() - 1) * slide.stride + 1
            taps = range(0, slide.span, slide.dilation)
            x = functools.reduce(maximum, [x.slice(axis, t, t + reach, slide.stride) for t in taps])
    x = unordered(x, input.dtype)
    height, width = (slide.counts() > 0 for slide in axes)
    if height.all() and width.all():
        return x
    return constant(np.outer(height, width), bool).select(x, 0)


def _output_sizes(
    call: OperatorCall, axes: list[Slide], rounding: Rounding, sizes: Sequence[int] | None
) -> list[int]:
    floor, ceil = ([slide.positions(ceil=up) for slide in axes] for up in (False, True))
    call.choice("output_shape_rounding", rounding, ("floor", "ceil"))
    if sizes is None:
        return ceil if rounding == "ceil" else floor
    given = list(call.integers("output_sizes", sizes, 2))
    if given not in (floor, ceil):
        call.fail(f"output_sizes is {given}, expected {floor} (rounded down) or {ceil} (up)")
    return given


def _pool(
    call: OperatorCall,
    function: Callable[[Value, list[Slide]], Value],
    window: Sequence[int] | None,
    padding: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    layout: Layout,
    rounding: Rounding,
    sizes: Sequence[int] | None,
) -> Operand:
    (input,) = call.operands
    call.choice("layout", layout, LAYOUTS)
    batch, channels, *image = rearrange(input.shape, layout, "nchw")
    window = image if window is None else call.integers("window_dimensions", window, 2, low=1)
    axes = slides(call, image, window, padding, strides, dilations)
    check_fit(call, axes)
    sizes = _output_sizes(call, axes, rounding, sizes)
    shape = rearrange([batch, channels, *sizes], "nchw", layout)
    call.describe(input.dtype, shape)  # before any table of that size is made
    axes = [slide.fitted(size) for slide, size in zip(axes, sizes, strict=True)]
    pooled = function(input._value.relayout(layout, "nchw"), axes).relayout("nchw", layout)
    return call.result(pooled, shape, operations=math.prod([*shape, *window]))


class Pooling(Family):
    def average_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        layout: Layout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[int] | None = None,
        label: str = "",
    ) -> Operand:
        """The mean of each window."""
        call = OperatorCall(self, "average_pool2d", label, input=input)
        window = window_dimensions, padding, strides, dilations
        return _pool(call, _average, *window, layout, output_shape_rounding, output_sizes)

    def l2_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        layout: Layout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[int] | None = None,
        label: str = "",
    ) -> Operand:
        """The square root of the sum of squares of each window."""
        call = OperatorCall(self, "l2_pool2d", label, input=input)
        window = window_dimensions, padding, strides, dilations
        return _pool(call, _l2, *window, layout, output_shape_rounding, output_sizes)

    def max_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        layout: Layout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[int] | None = None,
        label: str = "",
    ) -> Operand:
        """The greatest value of each window."""
        call = OperatorCall(self, "max_pool2d", label, input=input)
        window = window_dimensions, padding, strides, dilations
        return _pool(call, _max, *window, layout, output_shape_rounding, output_sizes)
