"""Convolutions. `padding` is [top, bottom, left, right]; other pairs are [height, width]."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from dflow.device.hardware import window_obstacle
from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import widen
from dflow.device.operators._values import Value
from dflow.device.operators._window import (
    LAYOUTS,
    Layout,
    Slide,
    attributes,
    check_fit,
    rearrange,
    slides,
)
from dflow.device.work import channel_padding


def _convolve(call: OperatorCall, op: str, layout: str, filter: Value, **options: Any) -> Value:
    input, _, *bias = (widen(operand._value) for operand in call.operands)
    return (
        input.relayout(layout, "nchw").apply(op, filter, *bias, **options).relayout("nchw", layout)
    )


def _check_window(call: OperatorCall, axes: list[Slide]) -> None:
    spans, strides = [slide.span for slide in axes], [slide.stride for slide in axes]
    if obstacle := window_obstacle(call._builder._profile, spans, strides):
        call.exceed(obstacle)


def _transposed_size(slide: Slide) -> int:
    return (slide.size - 1) * slide.stride + slide.span - slide.before - slide.after


def _output_padding(
    call: OperatorCall,
    axes: list[Slide],
    padding: Sequence[int] | None,
    sizes: Sequence[int] | None,
) -> list[int]:
    strides = [slide.stride for slide in axes]
    extra = [0, 0] if padding is None else list(call.integers("output_padding", padding, 2))
    if sizes is None:
        if any(n >= stride for n, stride in zip(extra, strides, strict=True)):
            call.fail(f"output_padding {extra} must be less than the strides {strides}")
        return extra
    sizes = call.integers("output_sizes", sizes, 2, low=1)
    least = [_transposed_size(slide) for slide in axes]
    extra = [size - low for size, low in zip(sizes, least, strict=True)]
    if not all(0 <= n < stride for n, stride in zip(extra, strides, strict=True)):
        call.fail(
            f"output_sizes is {list(sizes)}, expected {least} plus less than the strides {strides}"
        )
    return extra


class Convolution(Family):
    def conv2d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: Literal["oihw", "hwio", "ohwi", "ihwo"] = "oihw",
        bias: Operand | None = None,
        label: str = "",
    ) -> Operand:
        """A 2-D convolution. The filter's `i` axis has the input channels of one group."""
        call = OperatorCall(self, "conv2d", label, {"bias": bias}, input=input, filter=filter)
        call.choice("input_layout", input_layout, LAYOUTS)
        call.choice("filter_layout", filter_layout, ("oihw", "hwio", "ohwi", "ihwo"))
        groups = call.integer("groups", groups, 1)
        batch, channels, *image = rearrange(input.shape, input_layout, "nchw")
        features, depth, *window = rearrange(filter.shape, filter_layout, "oihw")
        if channels != depth * groups:
            call.fail(
                f"the input has {channels} channels, but the filter takes {depth} "
                f"in each of {groups} groups; check input_layout and filter_layout"
            )
        if features % groups:
            call.fail(f"the filter's {features} output channels do not divide into {groups} groups")
        call.expect_shape("bias", bias, [features])
        axes = slides(call, image, window, padding, strides, dilations)
        check_fit(call, axes)
        _check_window(call, axes)
        call.is_depthwise = depth == 1 < groups
        shape = [batch, features, *(slide.positions() for slide in axes)]
        weights = widen(filter._value).relayout(filter_layout, "oihw")
        growth = channel_padding(self._profile, depth, features // groups)
        return call.result(
            _convolve(call, "Conv", input_layout, weights, group=groups, **attributes(axes)),
            rearrange(shape, "nchw", input_layout),
            operations=round(2 * math.prod([*shape, depth, *window]) * growth),
        )

    def conv_transpose2d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        output_padding: Sequence[int] | None = None,
        output_sizes: Sequence[int] | None = None,
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: Literal["iohw", "hwoi", "ohwi"] = "iohw",
        bias: Operand | None = None,
        label: str = "",
    ) -> Operand:
        """A transposed 2-D convolution. `output_sizes` overrides `output_padding`.

        The filter's `o` axis has the output channels of one group.
        """
        call = OperatorCall(
            self, "conv_transpose2d", label, {"bias": bias}, input=input, filter=filter
        )
        call.choice("input_layout", input_layout, LAYOUTS)
        call.choice("filter_layout", filter_layout, ("iohw", "hwoi", "ohwi"))
        groups = call.integer("groups", groups, 1)
        batch, channels, *image = rearrange(input.shape, input_layout, "nchw")
        depth, features, *window = rearrange(filter.shape, filter_layout, "iohw")
        if channels != depth:
            call.fail(
                f"the input has {channels} channels, but the filter takes {depth}; "
                "check input_layout and filter_layout"
            )
        if channels % groups:
            call.fail(f"the input's {channels} channels do not divide into {groups} groups")
        call.expect_shape("bias", bias, [features * groups])
        axes = slides(call, image, window, padding, strides, dilations)
        _check_window(call, axes)
        extra = _output_padding(call, axes, output_padding, output_sizes)
        sizes = [_transposed_size(slide) + n for slide, n in zip(axes, extra, strict=True)]
        weights = widen(filter._value).relayout(filter_layout, "iohw")
        options = {"group": groups, "output_padding": extra, **attributes(axes)}
        return call.result(
            _convolve(call, "ConvTranspose", input_layout, weights, **options),
            rearrange([batch, features * groups, *sizes], "nchw", input_layout),
            operations=2 * math.prod([*input.shape, features, *window]),
        )
