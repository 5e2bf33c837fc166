"""QNN's convolutions, products, pools, normalizations and reductions. Images are NHWC."""

import math
from collections.abc import Callable
from typing import Any

from dflow.device.builder import GraphBuilder, Operand
from dflow.device.qnn._op import Op, Translation

_B = GraphBuilder


def _window(op: Op) -> dict[str, Any]:
    return {
        "padding": op.integers("pad_amount", 4, [0, 0, 0, 0]),
        "strides": op.integers("stride", 2, [1, 1]),
    }


def _image(x: Operand) -> Operand:
    if len(x.shape) != 4:
        raise TypeError(f"expected 4 dimensions (NHWC for data, HWIO for filters), not {x.shape}")
    return x


def _conv2d(b: GraphBuilder, op: Op, *, depthwise: bool = False) -> Operand:
    (x, weights), (bias,) = op.optional_inputs(2, 1)
    return b.conv2d(
        x,
        weights,
        bias=bias,
        groups=_image(x).shape[3] if depthwise else op.integer("group", 1),
        dilations=op.integers("dilation", 2, [1, 1]),
        input_layout="nhwc",
        filter_layout="hwio",
        **_window(op),
    )


def _transpose_conv2d(b: GraphBuilder, op: Op) -> Operand:
    (x, weights), (bias,) = op.optional_inputs(2, 1)
    return b.conv_transpose2d(
        x,
        b.transpose(_image(weights), permutation=[0, 1, 3, 2]),
        bias=bias,
        groups=op.integer("group", 1),
        output_padding=op.integers("output_padding", 2, [0, 0]),
        input_layout="nhwc",
        filter_layout="hwoi",
        **_window(op),
    )


def _fully_connected(b: GraphBuilder, op: Op) -> Operand:
    (x, weights), (bias,) = op.optional_inputs(2, 1)
    if len(weights.shape) != 2 or math.prod(x.shape) % weights.shape[1]:
        raise TypeError(f"the weights {weights.shape} are not [outputs, inputs] for {x.shape}")
    units, width = weights.shape
    y = b.gemm(
        b.reshape(x, [math.prod(x.shape) // width, width]), weights, c=bias, b_transpose=True
    )
    kept = (*x.shape[:-1], units)
    # ExecuTorch declares the output with the input's leading axes, and sets no keep_dims.
    return b.reshape(y, kept) if op.flag("keep_dims", op.output_shapes == [kept]) else y


def _matmul(b: GraphBuilder, op: Op) -> Operand:
    factors, (bias,) = op.optional_inputs(2, 1)
    for i, x in enumerate(factors):
        if op.flag(f"transpose_in{i}"):
            axes = list(range(len(x.shape)))
            factors[i] = b.transpose(x, permutation=axes[:-2] + axes[-2:][::-1])
    product = b.matmul(*factors)
    return b.add(product, bias) if bias else product


def _pool(method: Callable[..., Operand]) -> Translation:
    def translate(b: GraphBuilder, op: Op) -> Operand:
        x, window = _image(op.input()), _window(op)
        top, bottom, left, right = window["padding"]
        reach = x.shape[1] + top, x.shape[2] + left
        if (
            method is _B.average_pool2d
            and op.flag("count_pad_for_edges")
            and any(window["padding"])
        ):
            x = b.pad(x, [0, top, left, 0], [0, bottom, right, 0])
            del window["padding"]
        y = method(
            b,
            x,
            window_dimensions=op.integers("filter_size", 2),
            output_shape_rounding=op.choice("rounding_mode", ["floor", "ceil"], 0),
            layout="nhwc",
            **window,
        )
        # PyTorch drops a last window that starts past the input, and ExecuTorch declares that.
        batch, *sizes, channels = y.shape
        axes = zip(sizes, window["strides"], reach, strict=True)
        trimmed = (batch, *(n - ((n - 1) * stride >= end) for n, stride, end in axes), channels)
        return b.slice(y, [0] * 4, trimmed) if op.output_shapes == [trimmed] != [y.shape] else y

    return translate


def _along(b: GraphBuilder, weights: Operand | None, x: Operand, axes: list[int]) -> Operand | None:
    """`weights` with just the dimensions that `axes` have in `x`; it may come with more of 1."""
    shape = [x.shape[axis] for axis in axes if 0 <= axis < len(x.shape)]
    if weights and [n for n in weights.shape if n > 1] == [n for n in shape if n > 1]:
        return b.reshape(weights, shape)
    return weights


def _layer_norm(b: GraphBuilder, op: Op) -> Operand:
    (x,), affine = op.optional_inputs(1, 2)
    axes, epsilon = sorted(op.integers("axes")), op.number("epsilon", 1e-3)
    scale, bias = (_along(b, weights, x, axes) for weights in affine)
    return b.layer_normalization(x, scale=scale, bias=bias, axes=axes, epsilon=epsilon)


def _scale_and_shift(
    b: GraphBuilder, x: Operand, scale: Operand | None, shift: Operand | None
) -> Operand:
    x = b.mul(x, scale) if scale else x
    return b.add(x, shift) if shift else x


def _rms_norm(b: GraphBuilder, op: Op) -> Operand:
    (x,), affine = op.optional_inputs(1, 2)
    power = b.reduce_mean(b.mul(x, x), axes=op.integers("axes"), keep_dimensions=True)
    root = b.sqrt(b.linear(power, beta=op.number("epsilon", 1e-3)))
    return _scale_and_shift(b, b.div(x, root), *affine)


def _group_norm(b: GraphBuilder, op: Op, groups: int | None = None) -> Operand:
    (x,), affine = op.optional_inputs(1, 2)
    if len(x.shape) < 2:
        raise TypeError(f"expected a batch axis first and the channels last, not {list(x.shape)}")
    batch, *image, channels = x.shape
    groups = groups or op.integer("group", 1)
    if groups < 1 or channels % groups:
        raise TypeError(f"the input's {channels} channels do not divide into {groups} groups")
    grouped = b.reshape(x, [batch, math.prod(image), groups, channels // groups])
    normalized = b.instance_normalization(
        b.transpose(grouped, permutation=[0, 2, 1, 3]), epsilon=op.number("epsilon", 1e-5)
    )
    y = b.reshape(b.transpose(normalized, permutation=[0, 2, 1, 3]), x.shape)
    return _scale_and_shift(b, y, *(_along(b, w, x, [len(x.shape) - 1]) for w in affine))


def _instance_norm(b: GraphBuilder, op: Op) -> Operand:
    if op.integer("mode", 0) or op.integer("region", 0) or not op.flag("normalize_variance", True):
        raise TypeError("only mode 0 and region 0 with normalize_variance are covered")
    (x,), _ = op.optional_inputs(1, 2)
    return _group_norm(b, op, math.prod(x.shape[-1:]))


def _batchnorm(b: GraphBuilder, op: Op) -> Operand:
    """The statistics are already folded into the weights and the bias."""
    (x, weights), (bias,) = op.optional_inputs(2, 1)
    return _scale_and_shift(b, x, weights, bias)


def _reduce(method: Callable[..., Operand]) -> Translation:
    return lambda b, op: method(
        b, op.input(), axes=op.integers("axes"), keep_dimensions=op.flag("keep_dims")
    )


def _position(method: Callable[..., Operand]) -> Translation:
    def translate(b: GraphBuilder, op: Op) -> Operand:
        x = op.input()
        return method(b, x, op.axis(len(x.shape)), keep_dimensions=op.flag("keep_dims"))

    return translate


def _cumulative_sum(b: GraphBuilder, op: Op) -> Operand:
    x = op.input()
    return b.cumulative_sum(
        x, op.axis(len(x.shape)), exclusive=op.flag("exclusive"), reversed=op.flag("reverse")
    )


TRANSLATIONS: dict[str, Translation] = {
    "Conv2d": _conv2d,
    "DepthWiseConv2d": lambda b, op: _conv2d(b, op, depthwise=True),
    "TransposeConv2d": _transpose_conv2d,
    "FullyConnected": _fully_connected,
    "MatMul": _matmul,
    "L2Pool2d": _pool(_B.l2_pool2d),
    "PoolAvg2d": _pool(_B.average_pool2d),
    "PoolMax2d": _pool(_B.max_pool2d),
    "Batchnorm": _batchnorm,
    "GroupNorm": _group_norm,
    "InstanceNorm": _instance_norm,
    "LayerNorm": _layer_norm,
    "RmsNorm": _rms_norm,
    "ReduceMax": _reduce(_B.reduce_max),
    "ReduceMean": _reduce(_B.reduce_mean),
    "ReduceMin": _reduce(_B.reduce_min),
    "ReduceProd": _reduce(_B.reduce_product),
    "ReduceSum": _reduce(_B.reduce_sum),
    "ReduceSumSquare": _reduce(_B.reduce_sum_square),
    "Argmax": _position(_B.arg_max),
    "Argmin": _position(_B.arg_min),
    "CumulativeSum": _cumulative_sum,
}
