"""The values that the device holds for a layer's constants."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from dflow._core.data import kernels
from dflow.device.quantization import quantize
from dflow.device.whole_model.assignment import Assignment, Weight
from dflow.device.whole_model.calibration import grid_over
from dflow.device.whole_model.masks import MASK_VALUE
from dflow.device.whole_model.network import attribute
from dflow.device.whole_model.partition import Layer
from dflow.device.whole_model.precision import Grid

FLOAT16_MAX: Final = 65504.0
_LARGEST_BIAS = 2**30  # levels; the sum of products needs room beside it
_LEAST_SCALE = np.finfo(np.float32).tiny


class Levels(NamedTuple):
    """A constant as integers. `scale` and `zero_point` have an item for each index of `axis`."""

    values: NDArray[Any]
    scale: NDArray[np.float32]
    zero_point: NDArray[Any]
    axis: int | None = None


class Stored(NamedTuple):
    """A rounded constant. Equal names mean equal values, which `make` computes."""

    weight: Weight
    name: str
    make: Callable[[], Levels | NDArray[np.float16]]


def real(stored: Levels | NDArray[np.float16]) -> NDArray[np.float32]:
    if not isinstance(stored, Levels):
        values = np.empty(stored.shape, np.float32)
        kernels.cast(stored, values)
        return values
    shape = [-1 if axis == stored.axis else 1 for axis in range(stored.values.ndim)]
    values = stored.values.astype(np.float32)
    values -= stored.zero_point.reshape(shape)
    values *= stored.scale.reshape(shape)
    return values


class Weights:
    """`grids` has those of the masks, and of the tensors that layers read."""

    def __init__(self, assignment: Assignment, grids: Mapping[str, Grid]) -> None:
        self._assignment = assignment
        self._array = assignment.network.array
        self._grids = grids

    def of(self, layer: Layer) -> dict[tuple[str, int], Stored]:
        """The rounded constants of a layer on the NPU, by node name and input."""
        weights, first = self._assignment.weights(layer), layer.nodes[0]
        found = {
            place: Stored(
                weight,
                f"{weight.name}@{weight.form},{weight.bits},{weight.axis}",
                partial(self._halves if weight.form == "float16" else self._levels, weight),
            )
            for place, weight in weights.items()
            if weight.form != "given"
        }
        matrix, bias = (weights.get((first.name, index)) for index in (1, 2))
        grid = self._grids.get(first.input[0])
        if grid and matrix and bias and self._has_integer_bias(first, matrix, bias):
            pair = cache(partial(self._with_bias, matrix, bias, grid))
            suffix = f"{matrix.bits},{grid.bits},{first.name}"
            found[first.name, 1] = Stored(matrix, f"{matrix.name}@{suffix}", lambda: pair()[0])
            found[first.name, 2] = Stored(bias, f"{bias.name}@bias,{suffix}", lambda: pair()[1])
        return found

    def grid_of(self, weight: Weight) -> Grid:
        """That of an integer constant with one scale."""
        if narrowed := self._grids.get(weight.name):
            return (
                narrowed if narrowed.bits == weight.bits else grid_over(narrowed.span, weight.bits)
            )
        values = self._array(weight.name)
        return grid_over((values.min(initial=0), values.max(initial=0)), weight.bits)

    def _halves(self, weight: Weight) -> NDArray[np.float16]:
        """Converters clip a constant that is too large; they do not make it infinite."""
        values, is_mask = self._array(weight.name), weight.name in self._assignment.masks
        lowest = MASK_VALUE if is_mask else -FLOAT16_MAX
        clipped = np.clip(values, lowest, FLOAT16_MAX, out=np.empty(values.shape, values.dtype))
        if not is_mask:
            np.copyto(clipped, values, where=np.isinf(values))
        halves = np.empty(values.shape, np.float16)
        kernels.cast(clipped, halves)
        return halves

    def _levels(self, weight: Weight, least_scales: Any = 0) -> Levels:
        values, axis = self._array(weight.name), weight.axis
        if axis is None:
            grid = self.grid_of(weight)
            integers = np.array(quantize(values, grid.encoding, grid.dtype))
            scale, zero = np.array(grid.scale, np.float32), np.array(grid.zero_point, grid.dtype)
            return Levels(integers, scale, zero)
        others = tuple(each for each in range(values.ndim) if each != axis)
        scales = np.abs(values).max(others, initial=0) / (2 ** (weight.bits - 1) - 1)
        scales = np.maximum(np.maximum(scales, least_scales), _LEAST_SCALE).astype(np.float32)
        integers = np.rint(values / np.expand_dims(scales, others)).astype(np.int8)
        return Levels(integers, scales, np.zeros(len(scales), np.int8), axis)

    def _has_integer_bias(self, node: NodeProto, matrix: Weight, bias: Weight) -> bool:
        """Whether each value of the bias joins the integer sums of one channel."""
        dims = {w: self._assignment.network.constants[w.name].dims for w in (matrix, bias)}
        return (
            node.op_type in ("Conv", "ConvTranspose", "Gemm")
            and matrix.axis is not None
            and list(dims[bias]) == [dims[matrix][matrix.axis]]
            and attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
        )

    def _with_bias(self, matrix: Weight, bias: Weight, grid: Grid) -> tuple[Levels, Levels]:
        """A channel whose weights are all but zero gets a scale at which its bias fits."""
        values = self._array(bias.name)
        levels = self._levels(matrix, np.abs(values) / (grid.scale * _LARGEST_BIAS))
        scale = np.maximum(levels.scale * np.float32(grid.scale), _LEAST_SCALE)
        integers = np.rint(values.astype(float) / scale).astype(np.int32)
        return levels, Levels(integers, scale, np.zeros(len(scale), np.int32), 0)
