"""Writes expressions out as an ONNX model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dflow._extras import require
from dflow.device.operators._values import Node, Value

_OPSET = 21
_IR_VERSION = 10

Port = tuple[Value, tuple[int, ...]]


def _name(value: Value | None) -> str:
    return "" if value is None else f"v{value.node.serial}_{value.index}"


def _reachable(roots: Sequence[Value], *, only_in_loop: bool = False) -> list[Node]:
    """The nodes that `roots` depend on, each after its own inputs."""
    seen: set[Node] = set()
    pending = [value.node for value in roots]
    while pending:
        node = pending.pop()
        if node not in seen and (node.in_loop or not only_in_loop):
            seen.add(node)
            pending.extend(value.node for value in (*node.inputs, *node.body[1]) if value)
    return sorted(seen, key=lambda node: node.serial)


class _Writer:
    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx", "Building a device graph")
        self.helper = self.onnx.helper

    def port(self, value: Value, shape: tuple[int, ...] | None = None) -> Any:
        element = self.helper.np_dtype_to_tensor_dtype(value.dtype)
        return self.helper.make_tensor_value_info(_name(value), element, shape)

    def node(self, node: Node) -> Any:
        attributes = {
            key: self.helper.np_dtype_to_tensor_dtype(item) if isinstance(item, np.dtype) else item
            for key, item in node.attributes.items()
        }
        parameters, results = node.body
        if results:
            # What does not depend on a parameter stays outside, and is computed once.
            inner = [n for n in _reachable(results, only_in_loop=True) if n.op != "Parameter"]
            attributes["body"] = self.helper.make_graph(
                [self.node(n) for n in inner],
                f"loop{node.serial}",
                [self.port(value) for value in parameters],
                [self.port(value) for value in results],
            )
        outputs = [f"v{node.serial}_{index}" for index in range(node.width)]
        inputs = [_name(value) for value in node.inputs]
        return self.helper.make_node(node.op, inputs, outputs, f"n{node.serial}", **attributes)


def to_onnx(inputs: Sequence[Port], outputs: Sequence[Port]) -> bytes:
    """A serialized model with these inputs and outputs, in order, under names of its own."""
    writer = _Writer()
    # ONNX wants each output to be a distinct result of a node.
    outputs = [(value.apply("Identity"), shape) for value, shape in outputs]
    model = writer.onnx.ModelProto(ir_version=_IR_VERSION, producer_name="dflow")
    model.opset_import.add(version=_OPSET)
    graph = model.graph
    graph.name = "graph"
    graph.input.extend(writer.port(*port) for port in inputs)
    graph.output.extend(writer.port(*port) for port in outputs)
    for node in _reachable([value for value, _ in outputs]):
        if node.data is not None:
            tensor = writer.onnx.numpy_helper.from_array(node.data, f"v{node.serial}_0")
            graph.initializer.append(tensor)
        elif node.op != "Input" and not node.in_loop:
            graph.node.append(writer.node(node))
    serialized: bytes = model.SerializeToString()
    return serialized
