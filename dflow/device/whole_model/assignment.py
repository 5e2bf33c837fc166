"""Where each layer runs, and how each of its tensors is stored there."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from dflow.device.profile import DeviceProfile
from dflow.device.whole_model import operators
from dflow.device.whole_model.masks import Range, find_masks
from dflow.device.whole_model.network import Network
from dflow.device.whole_model.partition import Layer, partition
from dflow.device.whole_model.precision import Precision


class Weight(NamedTuple):
    """A float constant as the device holds it: with 32 bits, it is left as it is."""

    name: str
    bits: int
    axis: int | None = None  # of the channels that each have a scale


class Assignment:
    """All that follows from a model, a profile, a precision and the ranges `seen` in calibration.

    `entering` are the float tensors that are rounded as they come to the NPU, and `produced` those
    that are rounded as the NPU makes them.
    """

    def __init__(
        self,
        network: Network,
        profile: DeviceProfile,
        precision: Precision,
        seen: Mapping[str, Range],
    ) -> None:
        self.network = network
        self.profile = profile
        self.precision = precision
        self.rounds = precision.activation_bits < 32
        self.masks = find_masks(network, seen) if self.rounds else set()
        unbounded = _unbounded(network, seen) - self.masks if precision.is_integer else set()
        self.layers = partition(network, profile, precision, unbounded)
        self.places = {name: layer.place for layer in self.layers for name in layer.outputs}
        self.entering: set[str] = set()
        self.produced: set[str] = set()
        for layer in self.on("npu"):
            self.entering.update(
                name
                for _, _, name in self.operands(layer)
                if network.is_float(name)
                and name not in network.constants
                and self.places.get(name, "cpu") == "cpu"
            )
            if layer.nodes[-1].op_type not in operators.MOVES:
                self.produced.update(filter(network.is_float, layer.outputs))

    def on(self, place: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.place == place]

    def operands(self, layer: Layer) -> Iterator[tuple[NodeProto, int, str]]:
        """Each tensor that the layer takes from outside, with the node and input that takes it."""
        outside = layer.inputs
        for node in layer.nodes:
            for index, name in operators.operands(node, self.network.constants).items():
                if name in outside:
                    yield node, index, name

    def weights(self, layer: Layer) -> dict[tuple[str, int], Weight]:
        """The float constants of a layer on the NPU, by node name and input."""
        network, precision = self.network, self.precision
        found = {}
        for node, index, name in self.operands(layer):
            if name not in network.constants or not network.is_float(name):
                continue
            dims = network.constants[name].dims
            axis = operators.channel_axis(node, index, len(dims))
            is_bias = operators.is_bias(node, index) or (
                node.op_type == "Add" and node is not layer.nodes[0]
            )
            if layer.fused_as and math.prod(dims) == 1:
                continue  # part of the operator's formula
            if precision.is_integer and is_bias:
                weight = Weight(name, 32)
            elif precision.is_integer and axis is not None:
                weight = Weight(name, precision.weight_bits, axis)
            else:
                weight = Weight(name, precision.activation_bits)
            found[node.name, index] = weight
        return found

    def constant_bytes(self, layer: Layer) -> dict[Weight, int]:
        """The device memory that each constant of a layer on the NPU takes."""
        constants = self.network.constants
        sizes = {}
        for weight in self.weights(layer).values():
            dims = constants[weight.name].dims
            scales = 0 if weight.axis is None else 4 * dims[weight.axis]
            sizes[weight] = math.ceil(math.prod(dims) * weight.bits / 8) + scales
        for _, _, name in self.operands(layer):
            if name in constants and not self.network.is_float(name):
                sizes[Weight(name, 0)] = self.nbytes(name, constants[name].dims)
        return sizes

    def nbytes(self, name: str, shape: Sequence[int], *, on_npu: bool = True) -> int:
        element = self.network.types[name].element
        if element == TensorProto.FLOAT and on_npu:
            bits = self.precision.activation_bits
        elif element in (TensorProto.INT4, TensorProto.UINT4):
            bits = 4
        else:
            bits = 8 * helper.tensor_dtype_to_np_dtype(element).itemsize if element else 0
        return math.ceil(math.prod(shape) * bits / 8)


def _unbounded(network: Network, seen: Mapping[str, Range]) -> set[str]:
    """The tensors that hold NaN or an infinity."""
    constants = filter(network.is_float, network.constants)
    found = {name for name in constants if not np.isfinite(network.array(name)).all()}
    return found | {name for name, span in seen.items() if not np.isfinite(span).all()}
