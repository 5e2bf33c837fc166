"""Groups a model's operators into layers, and places each on the NPU or the CPU."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Literal

from onnx import NodeProto, TensorProto

from dflow.device.hardware import Hardware
from dflow.device.whole_model import operators
from dflow.device.whole_model.branches import is_choice
from dflow.device.whole_model.network import Network, bodies, reads, writes

Place = Literal["npu", "cpu", "folded"]

# The types of a profile that can hold each ONNX type. Like NPU compilers, narrow int64 indices.
_HELD_AS: dict[int, tuple[str, ...]] = {
    TensorProto.BOOL: ("uint8",),
    TensorProto.INT64: ("int64", "int32"),
    TensorProto.UINT64: ("uint64", "uint32"),
    TensorProto.INT16: ("int8",),
    TensorProto.UINT16: ("uint8",),
}
_TAKES_ACTIVATION = {"Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul"}
_DENSE = ("MatMul", "Add")
_COUNTS = {*operators.VIEWS, *operators.LOOKUPS, "Cast", "Clip", "Concat", "ReduceMax", "ReduceSum"}
_LARGEST_SHAPE_CONSTANT = 64  # values; a larger table of floats is a weight


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    """Operators that run as one, so that only the results of the last are rounded."""

    nodes: tuple[NodeProto, ...]
    place: Place
    reason: str
    fused_as: str = ""  # the device operator that `nodes` spell out

    @functools.cached_property
    def name(self) -> str:
        return self.nodes[-1 if self.fused_as else 0].name

    @functools.cached_property
    def kind(self) -> str:
        return self.fused_as or "+".join(node.op_type for node in self.nodes)

    @functools.cached_property
    def inputs(self) -> list[str]:
        return reads(self.nodes)

    @functools.cached_property
    def outputs(self) -> list[str]:
        return writes(self.nodes[-1:])


def partition(network: Network, profile: Hardware, *, rounds: bool) -> list[Layer]:
    """The layers, in an order in which they can run. Whether the NPU has the precision of a layer
    is judged later."""
    placer = _Placer(network, profile, rounds)
    alone = {node.name: placer.place(node) for node in network.nodes}
    layers: list[Layer] = []
    taken: set[str] = set()
    for node in network.nodes:
        if node.name not in taken:
            layer = alone[node.name]
            if layer.place != "folded":
                layer = placer.spelled_out(node, taken) or _with_epilogue(network, layer, alone)
            taken.update(member.name for member in layer.nodes)
            layers.append(layer)
    position = {node.name: index for index, node in enumerate(network.nodes)}
    return sorted(layers, key=lambda layer: position[layer.nodes[-1].name])


class _Placer:
    def __init__(self, network: Network, profile: Hardware, rounds: bool) -> None:
        self.network = network
        self.profile = profile
        self.sizes = _sizes(network) if rounds else set()
        self.conditions = {node.input[0] for node in network.nodes if is_choice(node)}
        self.unscaled: set[str] = set()  # sums of integer products, and the scales meant for them
        self.from_shapes: set[str] = set()  # tensors known once the inputs' shapes are
        self.sized_by_data: set[str] = set()

    def place(self, node: NodeProto) -> Layer:
        """Nodes must come in order."""
        if self._needs_only_shapes(node):
            self.from_shapes.update(node.output)
            return Layer((node,), "folded", "it depends only on shapes, known before a dispatch")
        own_size = self._sizes_itself(node)
        if own_size or self.sized_by_data.intersection(node.input):
            shapes = {name: self.network.types[name].shape for name in writes([node])}
            self.sized_by_data.update(n for n, s in shapes.items() if s is None or None in s)
        names = operators.device_operators(node)
        missing = [name for name in names if not self.profile.supports(name)]
        reason = f"the profile has {' and '.join(names)}"
        others = operators.rewritten_as(self.network, node) if missing else []
        if others and all(map(self.profile.supports, others)):
            missing, reason = [], f"it is rewritten as {' and '.join(others)}"
        if is_choice(node) or self.conditions.intersection(node.output):
            obstacle: str | None = "the CPU chooses between the branches of an If"
        elif any(bodies(node)):
            obstacle = "a loop runs on the CPU, with all that is in its body"
        elif self._rescales(node):
            obstacle = "it rescales the result of an integer operator on the CPU"
        elif node.op_type in ("Shape", "Size", "ConstantOfShape"):
            obstacle = "it works on a shape that depends on the data"
        elif not names:
            obstacle = f"the device has no operator for {_full_name(node)}"
        elif missing:
            obstacle = f"the profile has no {missing[0]}"
        elif node.output[0] in self.sizes and self.network.is_float(node.output[0]):
            obstacle = "its result sets the size of a tensor, so it must not be rounded"
        elif own_size:
            obstacle = "the shape of its result depends on the data"
        else:
            obstacle = operators.unsupported_form(self.network, node, self.profile)
            obstacle = obstacle or self._bad_tensor([node])
        if obstacle:
            return Layer((node,), "cpu", obstacle)
        return Layer((node,), "npu", reason)

    def spelled_out(self, first: NodeProto, taken: set[str]) -> Layer | None:
        for operator, op_types in operators.SPELLED_OUT:
            if first.op_type == op_types[0] and self.profile.supports(operator):
                nodes = _chain(self.network, first, op_types)
                if (
                    nodes
                    and taken.isdisjoint(n.name for n in nodes)
                    and not self._bad_tensor(nodes)
                    and (first.op_type != "Add" or operators.is_hard_swish(self.network, nodes))
                ):
                    return Layer(nodes, "npu", f"it is part of one {operator}", operator)
        return None

    def _is_known(self, name: str) -> bool:
        return not name or name in self.from_shapes or name in self.network.constants

    def _needs_only_shapes(self, node: NodeProto) -> bool:
        if node.op_type in ("Shape", "Size"):
            return node.input[0] not in self.sized_by_data
        network, inputs = self.network, reads([node])
        return (
            node.op_type not in operators.RANDOM
            and all(map(self._is_known, inputs))
            and not self.from_shapes.isdisjoint(inputs)
            and not any(
                math.prod(network.constants[name].dims) > _LARGEST_SHAPE_CONSTANT
                for name in inputs
                if name in network.constants and network.is_float(name)
            )
        )

    def _rescales(self, node: NodeProto) -> bool:
        """Such values lie far outside float16's range until the last Mul."""
        if node.op_type in ("ConvInteger", "MatMulInteger"):
            self.unscaled.add(node.output[0])
        elif node.op_type == "DynamicQuantizeLinear":
            self.unscaled.add(node.output[1])
        elif node.op_type in ("Cast", "Mul") and self.unscaled.intersection(node.input):
            if node.op_type == "Cast":
                self.unscaled.add(node.output[0])
            return True
        return False

    def _sizes_itself(self, node: NodeProto) -> bool:
        known = all(map(self._is_known, operators.size_operands(node)))
        return not known or node.op_type in operators.SIZED_BY_DATA

    def _bad_tensor(self, nodes: Sequence[NodeProto]) -> str | None:
        constants = self.network.constants
        inputs = [name for node in nodes for name in operators.operands(node, constants).values()]
        for name in (*inputs, *writes(nodes)):
            element, shape = self.network.types[name]
            if not element:
                return f"{name!r} is not a tensor"
            if len(shape or ()) > self.profile.max_rank:
                return f"{name!r} has more than the device's {self.profile.max_rank} axes"
            if element in (TensorProto.FLOAT, TensorProto.FLOAT16):  # the second is only a port
                missing = []
            else:
                choices = _HELD_AS.get(element) or (TensorProto.DataType.Name(element).lower(),)
                missing = [] if set(choices) & set(self.profile.data_types) else [choices[0]]
            if missing:
                return f"the profile has no {missing[0].replace('double', 'float64')}"
        return None


def _sizes(network: Network) -> set[str]:
    """The tensors that are used as sizes, and the whole numbers that those are counted from."""
    found: set[str] = set()
    for node in reversed(network.nodes):
        found.update(operators.size_operands(node))
        if node.op_type in _COUNTS and found.intersection(node.output):
            found.update(node.input if node.op_type == "Concat" else node.input[:1])
    return found


def _full_name(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _chain(network: Network, first: NodeProto, op_types: Sequence[str]) -> tuple[NodeProto, ...]:
    """The nodes of these types that follow one another, if only the last one's result is used."""
    nodes = [first]
    for op_type in op_types[1:]:
        consumers = network.consumers[nodes[-1].output[0]]
        following = [node for node in consumers if node.op_type == op_type and not node.domain]
        if len(following) != 1:
            return ()
        nodes.append(following[0])
    names, inner = {node.name for node in nodes}, writes(nodes[:-1])
    if any(name in network.output_names for name in inner) or any(
        consumer.name not in names for name in inner for consumer in network.consumers[name]
    ):
        return ()
    # Besides its one operand, such a chain may only be multiplied by what was made from that.
    extras = [name for name in reads(nodes) if name not in network.constants]
    for name in extras[1:]:
        makers = (node for node in network.consumers[extras[0]] if node.op_type == "Mul")
        if name not in writes(makers):
            return ()
    return tuple(nodes)


def _with_epilogue(network: Network, layer: Layer, alone: dict[str, Layer]) -> Layer:
    """Let an operator take in the bias, the scaling and the Relu or Clip after it, as NPUs do."""
    nodes = list(layer.nodes)
    if layer.place != "npu" or nodes[0].op_type not in _TAKES_ACTIVATION:
        return layer
    while nodes[-1].op_type not in ("Relu", "Clip"):
        result, *others = writes(nodes[-1:])
        consumers = network.consumers[result]
        if others or len(consumers) != 1 or result in network.output_names:
            break
        (consumer,) = consumers
        if not all(name == result or name in network.constants for name in reads([consumer])):
            break
        is_placed = alone[consumer.name].place == "npu"
        if consumer.op_type in ("Relu", "Clip") or (nodes[-1].op_type, consumer.op_type) == _DENSE:
            fuses = is_placed
        else:
            fuses = nodes[0].op_type.startswith("Conv") and _scales_channels(network, consumer)
        if not fuses:
            break
        nodes.append(consumer)
    return dataclasses.replace(layer, nodes=tuple(nodes))


def _scales_channels(network: Network, node: NodeProto) -> bool:
    """Whether it can be folded into the filter and bias of a convolution before it."""
    if node.op_type == "BatchNormalization":
        return len(writes([node])) == 1
    shapes = [network.constants[name].dims for name in node.input if name in network.constants]
    spatial = len(network.types[node.output[0]].shape or range(4)) - 2
    return (
        node.op_type in ("Add", "Mul")
        and len(shapes) == 1
        and math.prod(shapes[0]) == math.prod(shapes[0][-spatial - 1 : -spatial])
    )
