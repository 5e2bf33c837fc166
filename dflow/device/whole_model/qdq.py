"""Reads a model's own quantization, in the QDQ form, as a float model with notes on its tensors.

So it is placed and fused as the float model would be, which is what chips' compilers do with it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dflow.device.whole_model import operators
from dflow.device.whole_model.network import (
    GivenWeight,
    attribute,
    bodies,
    copied,
    empty_like,
    reads,
    rename,
    untyped,
    writes,
)
from dflow.device.whole_model.precision import Grid
from dflow.models import Session

_GRID_TYPES = (TensorProto.UINT8, TensorProto.INT8, TensorProto.UINT16, TensorProto.INT16)
_NARROW = {TensorProto.INT4: 4, TensorProto.UINT4: 4}


def lift_weights(
    model: onnx.ModelProto, open_model: Callable[[onnx.ModelProto], Session]
) -> dict[str, GivenWeight]:
    """Replace each dequantized constant by its float values, and say how it was stored."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    known, outputs = set(constants), {value.name for value in graph.output}
    fixed: list[NodeProto] = []
    rest: list[NodeProto] = []
    for node in graph.node:
        is_fixed = (
            known.issuperset(reads([node]))
            and node.op_type not in operators.RANDOM
            and outputs.isdisjoint(node.output)
            and not any(bodies(node))
        )
        (fixed if is_fixed else rest).append(copied(node))
        known.update(node.output if is_fixed else ())
    made = set(writes(fixed))
    wanted = [name for name in reads(rest) if name in made]
    if not wanted:
        return {}

    types = {name: tensor.data_type for name, tensor in constants.items()}
    given: dict[str, GivenWeight] = {}
    for node in fixed:
        if node.op_type == "QuantizeLinear":
            types[node.output[0]] = _stored_type(node, constants)
        elif node.op_type == "DequantizeLinear":
            element = types.get(node.input[0], TensorProto.UINT8)
            bits = _NARROW.get(element) or 8 * helper.tensor_dtype_to_np_dtype(element).itemsize
            scales = math.prod(constants[node.input[1]].dims) if node.input[1] in constants else 1
            given[node.output[0]] = GivenWeight(bits, scales if scales > 1 and bits < 32 else 0)
        elif node.op_type in operators.MOVES and node.input[0] in given:
            given.update(dict.fromkeys(node.output, given[node.input[0]]))

    part = empty_like(model)
    part.graph.node.extend(fixed)
    part.graph.initializer.extend(constants[name] for name in reads(fixed))
    part.graph.output.extend(map(untyped, wanted))
    values = open_model(part).run({})
    graph.initializer.extend(map(numpy_helper.from_array, values, wanted))
    _keep(graph, rest)
    return {name: given[name] for name in wanted if name in given}


def lift_activations(graph: onnx.GraphProto) -> dict[str, Grid]:
    """Remove each pair of QuantizeLinear and DequantizeLinear, and give its result's grid."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    outputs = {value.name for value in graph.output}
    nodes = [copied(node) for node in graph.node]
    readers: dict[str, list[NodeProto]] = {}
    for node in nodes:
        for name in reads([node]):
            readers.setdefault(name, []).append(node)

    # First each pair becomes an Identity whose result has the grid. Equal ones become one.
    grids: dict[str, Grid] = {}
    results: dict[tuple[str, Grid], str] = {}
    same: dict[str, str] = {}
    dropped: set[str] = set()
    kept: list[NodeProto] = []
    for node in nodes:
        grid = _grid(node, constants) if node.op_type == "QuantizeLinear" else None
        pairs = readers.get(node.output[0], [])
        if (
            grid is None
            or node.output[0] in outputs
            or not all(
                each.op_type == "DequantizeLinear" and _grid(each, constants, grid.dtype) == grid
                for each in pairs
            )
        ):
            kept += [] if node.name in dropped else [node]
            continue
        source = same.get(node.input[0], node.input[0])
        for each in pairs:
            dropped.add(each.name)
            result = each.output[0]
            first = results.setdefault((source, grid), result)
            if first != result and result not in outputs:
                same[result] = first
            else:
                grids[result] = grid
                kept.append(helper.make_node("Identity", [source], [result], f"{each.name}/grid"))
    _keep(graph, kept)
    rename(graph, same)

    # Then the grid goes to the operator before, if nothing reads that one's result unrounded.
    counts = Counter(name for node in graph.node for name in reads([node]))
    made = set(writes(node for node in graph.node if not any(bodies(node)))) - outputs - set(grids)
    merged, kept = {}, []
    for node in graph.node:
        source, result = next(iter(node.input), ""), node.output[0]
        if result not in grids or source not in made or counts[source] > 1:
            kept.append(copied(node))
        elif result in outputs:
            merged[source] = result
        else:
            merged[result] = source
    _keep(graph, kept)
    rename(graph, merged)
    return {merged.get(name, name): grid for name, grid in grids.items()}


def _keep(graph: onnx.GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Make these the graph's nodes, and drop the constants that they do not read."""
    del graph.node[:]
    graph.node.extend(nodes)
    needed = {*reads(graph.node), *(value.name for value in graph.output)}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def _stored_type(node: NodeProto, constants: dict[str, TensorProto]) -> int:
    zero = constants.get(node.input[2]) if len(node.input) > 2 else None
    return zero.data_type if zero else attribute(node, "output_dtype") or TensorProto.UINT8


def _grid(node: NodeProto, constants: dict[str, TensorProto], dtype: str = "") -> Grid | None:
    """That of a Q or DQ node, if it has one constant scale, and 8 or 16 bits."""
    names, element = [name for name in node.input[1:] if name], _stored_type(node, constants)
    if element not in _GRID_TYPES or not all(
        name in constants and math.prod(constants[name].dims) == 1 for name in names
    ):
        return None
    scale, *zero = (numpy_helper.to_array(constants[name]).item() for name in names)
    dtype = dtype or helper.tensor_dtype_to_np_dtype(element).name
    return Grid(scale, sum(zero), dtype) if 0 < scale < math.inf else None
