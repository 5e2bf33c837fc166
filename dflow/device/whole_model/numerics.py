"""Rewrites layers so that float32 arithmetic gives what the device would.

A layer on the NPU computes from weights and inputs that lie on the device's grid, and its results
are rounded to that grid. So it has the wide accumulator that NPUs have.
"""

from collections.abc import Mapping
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dflow._core.data import kernels
from dflow.device.quantization import dequantize, quantize
from dflow.device.whole_model.assignment import Assignment, Weight
from dflow.device.whole_model.calibration import encode_range
from dflow.device.whole_model.masks import MASK_VALUE
from dflow.device.whole_model.partition import Layer
from dflow.dtypes import BwAxisScaleOffset, Encoding, ScaleOffset

FLOAT16_MAX: Final = 65504.0
_MICROSOFT = "com.microsoft"  # its QuantizeLinear takes 16 bits whatever the model's opset


def on_npu(name: str) -> str:
    """The name of a tensor from the host once it is rounded."""
    return f"{name}@npu"


def unrounded(name: str) -> str:
    """The name of a layer's result before it is rounded."""
    return f"{name}@unrounded"


def stored_as(weight: Weight) -> str:
    """The name of a constant once it is rounded."""
    return f"{weight.name}@{weight.bits}bits,{weight.axis}"


class Rewriter:
    """Gives nodes that behave like the device, and collects the new constants that they read."""

    def __init__(self, assignment: Assignment, encodings: Mapping[str, ScaleOffset]) -> None:
        self.assignment = assignment
        self.encodings = encodings
        self.constants: dict[str, NDArray[Any]] = {}

    def entry(self, name: str) -> list[NodeProto]:
        return self._round(name, name, on_npu(name))

    def layer(self, layer: Layer) -> list[NodeProto]:
        assignment = self.assignment
        if layer.place != "npu" or not assignment.rounds:
            return list(layer.nodes)
        inputs = {
            (node.name, index): on_npu(name)
            for node, index, name in assignment.operands(layer)
            if name in assignment.entering
        }
        for place, weight in assignment.weights(layer).items():
            if weight.bits < 32:
                inputs[place] = name = stored_as(weight)
                if name not in self.constants:
                    self._add_constant(name, rounded_weight(assignment, self.encodings, weight))
        nodes = []
        for node in layer.nodes:
            copy = NodeProto()
            copy.CopyFrom(node)
            copy.input[:] = [inputs.get((node.name, i), name) for i, name in enumerate(node.input)]
            copy.output[:] = [unrounded(n) if n in assignment.produced else n for n in node.output]
            nodes.append(copy)
        for name in layer.outputs:
            if name in assignment.produced:
                nodes += self._round(name, unrounded(name), name)
        return nodes

    def _add_constant(self, name: str, values: NDArray[Any]) -> str:
        self.constants[name] = values
        return name

    def _round(self, tensor: str, source: str, target: str) -> list[NodeProto]:
        stored, precision = f"{tensor}@stored", self.assignment.precision
        if precision.is_integer:
            encoding = self.encodings[tensor]
            zero = np.array(-encoding.offset, f"uint{precision.activation_bits}")
            grid = [
                self._add_constant(f"{tensor}@scale", np.array(encoding.scale, np.float32)),
                self._add_constant(f"{tensor}@zero", zero),
            ]
            return [
                helper.make_node("QuantizeLinear", [source, *grid], [stored], domain=_MICROSOFT),
                helper.make_node("DequantizeLinear", [stored, *grid], [target], domain=_MICROSOFT),
            ]
        return [
            helper.make_node("Cast", [source], [stored], to=TensorProto.FLOAT16),
            helper.make_node("Cast", [stored], [target], to=TensorProto.FLOAT),
        ]


def device_model(assignment: Assignment, encodings: Mapping[str, ScaleOffset]) -> onnx.ModelProto:
    """The whole model, with the original ports. It must be run without optimization."""
    rewriter = Rewriter(assignment, encodings)
    nodes: list[NodeProto] = []
    waiting = set(assignment.entering) if assignment.rounds else set()
    for layer in assignment.layers:
        for name in layer.inputs:
            if name in waiting:
                waiting.remove(name)
                nodes += rewriter.entry(name)
        nodes += rewriter.layer(layer)
    network = assignment.network
    constants = (
        numpy_helper.from_array(rewriter.constants.pop(name), name)
        for name in list(rewriter.constants)
    )
    return network.assemble(nodes, network.model.graph.output, constants)


def rounded_weight(
    assignment: Assignment, encodings: Mapping[str, ScaleOffset], weight: Weight
) -> NDArray[np.float32]:
    """The values that the device has for a constant."""
    values = assignment.network.array(weight.name)
    if weight.bits == 32 or not values.size:
        return values
    is_mask = weight.name in assignment.masks
    if not assignment.precision.is_integer:
        # Converters clip a constant that is too large; they do not make it infinite.
        lowest = MASK_VALUE if is_mask else -FLOAT16_MAX
        clipped = np.clip(values, lowest, FLOAT16_MAX, out=np.empty(values.shape, values.dtype))
        if not is_mask:
            np.copyto(clipped, values, where=np.isinf(values))
        halves = np.empty(values.shape, np.float16)
        kernels.cast(clipped, halves)
        kernels.cast(halves, clipped)
        return clipped
    encoding: Encoding
    dtype = f"uint{weight.bits}"
    if is_mask:
        encoding = encodings[weight.name]
    elif weight.axis is None:
        encoding = encode_range((values.min(), values.max()), weight.bits)
    else:
        others = tuple(axis for axis in range(values.ndim) if axis != weight.axis)
        scales = np.abs(values).max(others) / (2 ** (weight.bits - 1) - 1)
        scales = np.maximum(scales, np.finfo(np.float32).tiny)
        encoding, dtype = BwAxisScaleOffset(weight.bits, weight.axis, scales.tolist()), "int8"
    return dequantize(quantize(values, encoding, dtype))
