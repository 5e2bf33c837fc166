"""What each layer asks of the device or of the CPU, from the shapes of its tensors."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Final, TypeAlias

from onnx import NodeProto

from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.branches import is_choice
from dflow.device.whole_model.network import Network, all_graphs, attribute, bodies, reads
from dflow.device.whole_model.partition import Layer
from dflow.device.work import Load, Unit, channel_padding

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

_MATRIX: Final = re.compile("Conv|MatMul|Gemm|Einsum|LSTM|GRU|RNN")
_FREE: Final = {*operators.VIEWS, "DequantizeLinear", "QuantizeLinear"}
# A vector unit goes over the data several times for these: to sum it first, or to shuffle lanes.
_SEVERAL_PASSES: Final = re.compile("(?i)softmax|(layer|group|instance)_?normalization|^transpose")
_PASSES: Final = 4
_LAYOUT_CHANGES: Final = ([0, 2, 3, 1], [0, 3, 1, 2])


def layer_load(assignment: Assignment, layer: Layer, weights: int, shapes: Shapes) -> Load | None:
    """None for a layer that costs nothing. `weights` are the bytes of its constants on the NPU."""
    network, first, on_npu = assignment.network, layer.nodes[0], layer.place == "npu"
    free = _FREE if assignment.network.grids else operators.VIEWS
    if layer.place == "folded" or first.op_type in free or is_choice(first):
        return None
    if on_npu and assignment.profile.vector_ops and _is_compiled_away(assignment, layer):
        return None

    def size(names: Sequence[str]) -> int:
        return sum(assignment.nbytes(name, shapes[name], on_npu=on_npu) for name in names)

    activations = [name for name in layer.inputs if name not in network.constants]
    read, written = size(activations if on_npu else layer.inputs), size(layer.outputs)
    if first.op_type in operators.LOOKUPS:
        weights, read = (written, 0) if first.input[0] in network.constants else (0, written)
        activations = []
    counts: list[float] = [_operations(network, node, shapes) for node in layer.nodes]
    unit = _unit(first, shapes)
    if not on_npu:
        return Load("float32", unit, sum(counts), 0, weights, read, written)

    precision = assignment.arithmetic(layer)
    elements = counts[0]  # what follows a convolution or a product is done on the way out
    if unit == "vector":
        # A maximum needs no wide sum, so a whole window takes one step.
        counted = layer.outputs if first.op_type == "MaxPool" else [*activations, *layer.outputs]
        elements = max(math.prod(shapes[name]) for name in counted)
        if _SEVERAL_PASSES.search(layer.kind) or (
            first.op_type == "BatchNormalization" and precision.is_integer
        ):
            elements *= _PASSES
    elif unit == "matrix" and first.op_type == "Conv":
        features, depth = shapes[first.input[1]][:2]
        counts[0] *= channel_padding(
            assignment.profile, depth, features // attribute(first, "group", 1)
        )
    return Load(
        precision.data_types[0],
        unit,
        sum(counts) * precision.passes,
        elements * precision.activation_bits // 8,
        weights,
        read,
        written,
    )


def multiply_adds(network: Network, layer: Layer, shapes: Shapes) -> int:
    return sum(
        _operations(network, node, shapes) // 2
        for node in layer.nodes
        if _MATRIX.search(node.op_type) or _hidden_weights(network, node)
    )


def _is_compiled_away(assignment: Assignment, layer: Layer) -> bool:
    """Parts are written in place, unless they must be rescaled; and a chip keeps its own layout."""
    node = layer.nodes[0]
    if node.op_type == "Concat":
        return not assignment.arithmetic(layer).is_integer
    return node.op_type == "Transpose" and attribute(node, "perm") in _LAYOUT_CHANGES


def _unit(node: NodeProto, shapes: Shapes) -> Unit:
    if node.op_type == "Conv" and attribute(node, "group", 1) > 1 == shapes[node.input[1]][1]:
        return "depthwise"
    return "matrix" if _MATRIX.search(node.op_type) else "vector"


def _hidden_weights(network: Network, node: NodeProto) -> int:
    """The matrices of a loop or of an unknown operator. Each value is used at least once."""
    if is_choice(node) or not (any(bodies(node)) or node.domain == "com.microsoft"):
        return 0
    tensors = [network.constants[name] for name in reads([node]) if name in network.constants]
    tensors += [t for body in bodies(node) for graph in all_graphs(body) for t in graph.initializer]
    return sum(math.prod(tensor.dims) for tensor in tensors if len(tensor.dims) > 1)


def _operations(network: Network, node: NodeProto, shapes: Shapes) -> int:
    """A multiply-add counts as two."""
    if is_choice(node) or (node.op_type in operators.MOVES and "Pool" not in node.op_type):
        return 0
    inputs = [shapes.get(name, ()) for name in node.input]
    results = sum(math.prod(shapes[name]) for name in node.output if name)
    match node.op_type:
        case "Conv" | "ConvInteger":
            return 2 * results * math.prod(inputs[1][1:])
        case "QLinearConv":
            return 2 * results * math.prod(inputs[3][1:])
        case "ConvTranspose":
            return 2 * math.prod(inputs[0]) * math.prod(inputs[1][1:])
        case "MatMul" | "MatMulInteger" | "MatMulNBits" | "QLinearMatMul":
            return 2 * results * math.prod(inputs[0][-1:])
        case "Gemm":
            return (
                2
                * results
                * math.prod(inputs[0][:1] if attribute(node, "transA") else inputs[0][1:])
            )
        case "LSTM" | "GRU" | "RNN":
            return 2 * math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
        case "MaxPool" | "AveragePool" | "LpPool":
            return results * int(math.prod(attribute(node, "kernel_shape")))
        case "Einsum":
            terms = attribute(node, "equation").decode().replace(" ", "").split("->")[0].split(",")
            if "..." not in "".join(terms):
                pairs = zip(terms, inputs, strict=True)
                sizes = {k: n for term, shape in pairs for k, n in zip(term, shape, strict=False)}
                return 2 * math.prod(sizes.values())
    return max([results, 2 * _hidden_weights(network, node), *map(math.prod, inputs)])
