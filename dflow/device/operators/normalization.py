"""Normalizations: `(input - mean) / sqrt(variance + epsilon) * scale + bias`, in float64."""

import math
from collections.abc import Sequence

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall, Shape
from dflow.device.operators._values import Value, constant, integers
from dflow.device.operators._window import LAYOUTS, Layout

_OPERATIONS_PER_ELEMENT = 7


def _spread(operand: Operand, axes: Shape, shape: Shape) -> Value:
    """`operand`, whose own axes stand for `axes` of `shape`, made to broadcast against it."""
    order = sorted(range(len(axes)), key=axes.__getitem__)
    spread = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return operand._value.cast(np.float64).transpose(order).reshape(spread)


def _standardize(input: Operand, axes: Shape, epsilon: float) -> Value:
    def mean(x: Value) -> Value:
        return x.apply("ReduceMean", integers(sorted(axes))) if axes else x

    x = input._value.cast(np.float64)
    centred = x - mean(x)
    return centred / (mean(centred * centred) + epsilon).apply("Sqrt")


def _finish(
    call: OperatorCall, x: Value, axes: Shape, scale: Operand | None, bias: Operand | None
) -> Operand:
    shape = call.operands[0].shape
    if scale is not None:
        x = x * _spread(scale, axes, shape)
    if bias is not None:
        x = x + _spread(bias, axes, shape)
    return call.result(x, operations=_OPERATIONS_PER_ELEMENT * math.prod(shape))


def _expect(call: OperatorCall, axes: Shape, **operands: Operand | None) -> None:
    for name, operand in operands.items():
        call.expect_shape(name, operand, [call.operands[0].shape[axis] for axis in axes])


class Normalization(Family):
    def batch_normalization(
        self,
        input: Operand,
        mean: Operand,
        variance: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        axis: int = 1,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> Operand:
        """Normalize with given statistics. All four vectors run along `axis`."""
        affine = {"scale": scale, "bias": bias}
        call = OperatorCall(
            self, "batch_normalization", label, affine, input=input, mean=mean, variance=variance
        )
        axes = (call.axis(axis, len(input.shape)),)
        _expect(call, axes, mean=mean, variance=variance, **affine)
        epsilon = call.finite("epsilon", epsilon)
        x = input._value
        if x.node.op == "Conv" and axes == (1,):
            # In this form ONNX Runtime folds it into the filter, as a device's compiler would.
            gain = constant(np.ones(mean.shape), x.dtype) if scale is None else scale._value
            shift = constant(np.zeros(mean.shape), x.dtype) if bias is None else bias._value
            vectors = gain, shift, mean._value, variance._value
            return call.result(x.apply("BatchNormalization", *vectors, epsilon=epsilon))
        deviation = (_spread(variance, axes, input.shape) + epsilon).apply("Sqrt")
        x = (x.cast(np.float64) - _spread(mean, axes, input.shape)) / deviation
        return _finish(call, x, axes, scale, bias)

    def instance_normalization(
        self,
        input: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        epsilon: float = 1e-5,
        layout: Layout = "nchw",
        label: str = "",
    ) -> Operand:
        """Normalize each channel of each image. `scale` and `bias` run along the channels."""
        affine = {"scale": scale, "bias": bias}
        call = OperatorCall(self, "instance_normalization", label, affine, input=input)
        channel, *image = map(call.choice("layout", layout, LAYOUTS).index, "chw")
        _expect(call, (channel,), **affine)
        x = _standardize(input, tuple(image), call.finite("epsilon", epsilon))
        return _finish(call, x, (channel,), scale, bias)

    def layer_normalization(
        self,
        input: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        axes: Sequence[int] | None = None,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> Operand:
        """Normalize over `axes` (default: all but the first), which `scale` and `bias` follow."""
        affine = {"scale": scale, "bias": bias}
        call = OperatorCall(self, "layer_normalization", label, affine, input=input)
        rank = len(input.shape)
        axes = call.axes(range(1, rank) if axes is None else axes, rank)
        _expect(call, axes, **affine)
        x = _standardize(input, axes, call.finite("epsilon", epsilon))
        return _finish(call, x, axes, scale, bias)
