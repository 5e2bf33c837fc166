"""Where each layer runs, at which precision, and how each of its tensors is stored there."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from dflow.device.hardware import Hardware
from dflow.device.whole_model import operators
from dflow.device.whole_model.masks import Range, find_masks
from dflow.device.whole_model.network import Network, writes
from dflow.device.whole_model.partition import Layer, partition
from dflow.device.whole_model.precision import (
    AS_IS,
    FLOAT16,
    FLOAT32,
    INT8,
    PRECISIONS,
    W8A16,
    Precision,
    widest,
)


class Weight(NamedTuple):
    """A float constant as the device holds it. A "given" one has the model's own values."""

    name: str
    bits: int
    form: Literal["given", "float16", "integer"] = "given"
    axis: int | None = None  # of the channels that each have a scale


class Layout:
    """What does not depend on the precision of single layers, and so serves many assignments.

    `seen` has the ranges from calibration, once there are any.
    """

    def __init__(
        self, network: Network, profile: Hardware, seen: Mapping[str, Range] | None, *, rounds: bool
    ) -> None:
        self.network = network
        self.profile = profile
        self.seen = seen
        self.layers = partition(network, profile, rounds=rounds)
        self.masks = find_masks(network, seen or {}) if rounds else set()
        if seen is not None:
            self.masks &= {*seen, *network.constants}

    @functools.cached_property
    def unbounded(self) -> set[str]:
        """The tensors that hold NaN or an infinity, masks aside."""
        network = self.network
        constants = filter(network.is_float, network.constants)
        found = {name for name in constants if not np.isfinite(network.array(name)).all()}
        found.update(n for n, span in (self.seen or {}).items() if not np.isfinite(span).all())
        return found - self.masks


class Assignment:
    """A layout at a precision, with `overrides` by the name of an operator or a tensor.

    A layer's precision is that of its weights and its results. It reads its inputs as they are.
    `formats` has the precision of each float activation on the NPU. Of those, `entering` are
    rounded as they come to the NPU and `produced` as it makes them; the rest were only moved.
    """

    def __init__(self, layout: Layout, precision: str, overrides: Mapping[str, str]) -> None:
        self.network = network = layout.network
        self.profile = layout.profile
        self.masks = layout.masks
        self.precision = precision
        self.overrides = overrides
        self.layers: list[Layer] = []
        self.precisions: dict[str, Precision] = {}  # of the layers on the NPU
        self._gridded = _gridded(network) if precision == AS_IS else {}
        for layer in layout.layers:
            self._add(layer, layout)
        self.places = {name: layer.place for layer in self.layers for name in layer.outputs}
        self.formats: dict[str, Precision] = {}
        self.entering: set[str] = set()
        self.produced: set[str] = set()
        wanted = self._wanted_formats()
        for layer in self.on("npu"):
            inputs = self.activations(layer)
            for name in inputs:
                if name not in self.formats:
                    self.formats[name] = wanted[name]
                    self.entering.add(name)
            outputs = list(filter(network.is_float, layer.outputs))
            own = self.precisions[layer.name]
            if layer.nodes[-1].op_type not in operators.MOVES:
                self.produced.update(outputs)
            elif inputs:
                own = self.formats[inputs[0]]
            self.formats.update((name, self._gridded.get(name, own)) for name in outputs)
        self.rounds = bool(network.grids) or any(
            each != FLOAT32 for each in (*self.precisions.values(), *self.formats.values())
        )

    def on(self, place: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.place == place]

    def operands(self, layer: Layer) -> Iterator[tuple[NodeProto, int, str]]:
        """Each tensor that the layer takes from outside, with the node and input that takes it."""
        for node in layer.nodes:
            for index, name in operators.operands(node, self.network.constants).items():
                if name in layer.inputs:
                    yield node, index, name

    def activations(self, layer: Layer) -> list[str]:
        """The layer's float operands that are not constants."""
        network = self.network
        names = dict.fromkeys(name for _, _, name in self.operands(layer))
        return [name for name in names if network.is_float(name) and name not in network.constants]

    def can_round(self, layer: Layer) -> bool:
        """Whether the precision of a layer on the NPU changes any value."""
        return bool(self.produced.intersection(layer.outputs) or self.weights(layer))

    def arithmetic(self, layer: Layer) -> Precision:
        """What a layer on the NPU computes in: wide inputs make a narrow layer slower."""
        inputs = (self.formats[name] for name in self.activations(layer))
        return widest([self.precisions[layer.name], *inputs])

    def weights(self, layer: Layer) -> dict[tuple[str, int], Weight]:
        """The float constants of a layer on the NPU, by node name and input."""
        network, precision = self.network, self.precisions[layer.name]
        found = {}
        for node, index, name in self.operands(layer):
            if name not in network.constants or not network.is_float(name):
                continue
            dims = network.constants[name].dims
            axis = operators.channel_axis(node, index, len(dims))
            # These go into the wide accumulator, or into the factor that rescales it.
            is_wide = (
                operators.is_bias(node, index)
                or (node.op_type == "Add" and node is not layer.nodes[0])
                or (node.op_type == "Mul" and node is not layer.nodes[0] and not layer.fused_as)
                or (node.op_type == "Div" and index == 1 and math.prod(dims) > 1)
            )
            if layer.fused_as and math.prod(dims) == 1:
                continue  # part of the operator's formula
            if name in network.given_weights:
                weight = Weight(name, network.given_weights[name].bits)
            elif precision == FLOAT16:
                weight = Weight(name, 16, "float16")
            elif precision == FLOAT32 or is_wide or self.precision == AS_IS:
                weight = Weight(name, 32)
            elif axis is not None:
                weight = Weight(name, precision.weight_bits, "integer", axis)
            else:
                weight = Weight(name, precision.activation_bits, "integer")
            found[node.name, index] = weight
        return found

    def constant_bytes(self, layer: Layer) -> dict[Weight, int]:
        """The device memory that each constant of a layer on the NPU takes."""
        constants, given = self.network.constants, self.network.given_weights
        sizes = {}
        for weight in self.weights(layer).values():
            dims = constants[weight.name].dims
            scales = 0 if weight.axis is None else dims[weight.axis]
            scales = given[weight.name].scales if weight.name in given else scales
            sizes[weight] = math.ceil(math.prod(dims) * weight.bits / 8) + 4 * scales
        for _, _, name in self.operands(layer):
            if name in constants and not self.network.is_float(name):
                sizes[Weight(name, 0)] = self.nbytes(name, constants[name].dims)
        return sizes

    def nbytes(self, name: str, shape: Sequence[int], *, on_npu: bool = True) -> int:
        element = self.network.types[name].element
        if on_npu and name in self.formats:
            bits = self.formats[name].activation_bits
        elif element in (TensorProto.INT4, TensorProto.UINT4):
            bits = 4
        else:
            bits = 8 * helper.tensor_dtype_to_np_dtype(element).itemsize if element else 0
        return math.ceil(math.prod(shape) * bits / 8)

    def _add(self, layer: Layer, layout: Layout) -> None:
        if layer.place == "npu":
            precision = self._precision_of(layer)
            if obstacle := self._obstacle(layer, precision, layout):
                self.layers += (Layer((node,), "cpu", obstacle) for node in layer.nodes)
                return
            self.precisions[layer.name] = precision
        self.layers.append(layer)

    def _precision_of(self, layer: Layer) -> Precision:
        if self.precision == AS_IS:
            return self._given_precision(layer)
        # An operator also goes by its result, unless another has that name.
        results = (name for name in writes(layer.nodes) if name not in self.network.guards)
        names = (*(node.name for node in layer.nodes), *results)
        named = [self.overrides[name] for name in names if name in self.overrides]
        return widest(PRECISIONS[name] for name in named or [self.precision])

    def _given_precision(self, layer: Layer) -> Precision:
        """A layer is an integer one if the model quantizes all that it reads and writes."""
        network = self.network
        matrices = [
            network.given_weights.get(name)
            for node, index, name in self.operands(layer)
            if name in network.constants
            and operators.channel_axis(node, index, len(network.constants[name].dims)) is not None
        ]
        # The sums of a last matrix layer can leave the device as they are.
        outputs = [
            name
            for name in filter(network.is_float, layer.outputs)
            if not (matrices and name in network.output_names)
        ]
        tensors = [*self.activations(layer), *outputs]
        if None in matrices or not all(name in self._gridded for name in tensors):
            return FLOAT32 if "float32" in self.profile.data_types else FLOAT16
        precision = widest([INT8, *(self._gridded[name] for name in tensors)])
        if any(weight and weight.bits == 4 for weight in matrices):
            return precision._replace(weight_bits=4, data_types=("int8", "int4"))
        return precision

    def _obstacle(self, layer: Layer, precision: Precision, layout: Layout) -> str | None:
        network = self.network
        operands = (name for _, _, name in self.operands(layer))
        floats = list(filter(network.is_float, [*operands, *writes(layer.nodes)]))
        missing = [name for name in precision.data_types if name not in self.profile.data_types]
        if floats and missing:
            left = self.precision == AS_IS and not precision.is_integer
            return f"{'the model leaves it in float, and ' * left}the profile has no {missing[0]}"
        for name in floats if precision.is_integer and self.precision != AS_IS else ():
            if name in layout.unbounded:
                return f"{name!r} holds NaN or an infinity, which integers cannot"
            if not (layout.seen is None or name in layout.seen or name in network.constants):
                return "no calibration sample took its branch"
        return None

    def _wanted_formats(self) -> dict[str, Precision]:
        """For a tensor that enters: its override, or the widest of the layers that use it."""
        wanted: dict[str, Precision] = {}
        for layer in reversed(self.on("npu")):
            own = self.precisions[layer.name]
            if layer.nodes[-1].op_type in operators.MOVES and layer.name not in self.overrides:
                own = widest([wanted[n] for n in layer.outputs if n in wanted] or [own])
            for name in self.activations(layer):
                wanted[name] = widest([wanted.get(name, own), own])
        named = {name: PRECISIONS[precision] for name, precision in self.overrides.items()}
        usable = set(self.profile.data_types).issuperset
        return wanted | {n: p for n, p in named.items() if usable(p.data_types)} | self._gridded


def _gridded(network: Network) -> dict[str, Precision]:
    """The tensors that a quantized model holds as integers. Moving values keeps them so."""
    by_bits = {8: INT8, 16: W8A16}
    found = {name: by_bits[grid.bits] for name, grid in network.grids.items()}
    found.update((name, by_bits.get(w.bits, INT8)) for name, w in network.given_weights.items())

    def stored_in(integers: str) -> Precision:
        is_wide = network.types[integers].element in (TensorProto.INT16, TensorProto.UINT16)
        return W8A16 if is_wide else INT8

    for node in network.nodes:
        if node.op_type == "DequantizeLinear":
            found.setdefault(node.output[0], stored_in(node.input[0]))
        elif node.op_type in operators.MOVES and node.input[0] in found:
            found.update({name: found.get(name, found[node.input[0]]) for name in node.output})
    for name in reversed([*(port.name for port in network.inputs), *writes(network.nodes)]):
        later = [
            stored_in(node.output[0])
            if node.op_type == "QuantizeLinear"
            else (found.get(node.output[0]) if node.op_type in operators.MOVES else None)
            for node in network.consumers[name]
            if node.op_type not in ("Shape", "Size")
        ]
        if later and all(later) and name not in network.output_names:
            found.setdefault(name, widest(filter(None, later)))
    return {name: each for name, each in found.items() if network.is_float(name)}
