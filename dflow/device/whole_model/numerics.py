"""Rewrites layers so that float32 arithmetic gives what the device would.

A layer on the NPU computes from weights and inputs that lie on the device's grid, and its results
are rounded to that grid. So it has the wide accumulator that NPUs have.
"""

from collections.abc import Callable, Container, Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.branches import nest
from dflow.device.whole_model.network import copied
from dflow.device.whole_model.partition import Layer
from dflow.device.whole_model.precision import FLOAT16, Grid
from dflow.device.whole_model.weights import Stored, Weights, real

MICROSOFT: Final = "com.microsoft"  # its QuantizeLinear takes 16 bits whatever the model's opset


def on_npu(name: str) -> str:
    """The name of a tensor from the host once it is rounded."""
    return f"{name}@npu"


def unrounded(name: str) -> str:
    """The name of a layer's result before it is rounded."""
    return f"{name}@unrounded"


class Rewriter:
    """Gives nodes that behave like the device, and collects the new constants that they read.

    Rewriters of one calibration may share their `constants`. `entering` and `results` are the
    tensors that it rounds. `grids` also has those of the tensors that are only moved.
    """

    def __init__(
        self,
        assignment: Assignment,
        grids: Mapping[str, Grid],
        constants: dict[str, NDArray[Any]] | None = None,
    ) -> None:
        self.assignment = assignment
        self.grids = dict(grids)
        self.weights = Weights(assignment, self.grids)
        self.constants = {} if constants is None else constants
        halves = {name for name, each in assignment.formats.items() if each == FLOAT16}
        given = assignment.network.grids.keys()
        self.entering = assignment.entering & (halves | grids.keys() - given)
        self.results = (assignment.produced & (halves | grids.keys())) | given
        for layer in assignment.on("npu"):
            node = layer.nodes[0]
            if node.op_type in operators.MOVES:
                table = assignment.weights(layer).get((node.name, 0))
                is_table = table and table.form == "integer"
                grid = self.weights.grid_of(table) if table and is_table else None
                if grid := grid or self.grids.get(node.input[0]):
                    self.grids.update({name: self.grids.get(name, grid) for name in layer.outputs})

    def model_nodes(self) -> list[NodeProto]:
        """The whole model's."""
        nodes: list[NodeProto] = []
        waiting = set(self.entering)
        for layer in self.assignment.layers:
            for name in layer.inputs:
                if name in waiting:
                    waiting.remove(name)
                    nodes += self.entry(name)
            nodes += self.layer(layer)
        return nest(nodes, self.assignment.network.output_names)

    def entry(self, name: str) -> list[NodeProto]:
        return self.round(name, name, on_npu(name))

    def layer(self, layer: Layer) -> list[NodeProto]:
        inputs: dict[tuple[str, int], str] = {}
        nodes: list[NodeProto] = []
        if layer.place == "npu":
            for node, index, name in self.assignment.operands(layer):
                if name in self.entering:
                    inputs[node.name, index] = on_npu(name)
            for place, stored in self.weights.of(layer).items():
                inputs[place] = stored.name
                nodes += self.provide(stored)
        return nodes + _rewired(layer, inputs, self.results, self.round)

    def reference(self, layer: Layer) -> list[NodeProto]:
        """The layer without rounding. A model's own grids still clip: quantizers drop a Relu that
        the grid implies."""

        def clip(tensor: str, source: str, target: str) -> list[NodeProto]:
            low, high = (
                self.constant(f"{tensor}@{name}", np.array(end, np.float32))
                for name, end in zip(("low", "high"), self.grids[tensor].span, strict=True)
            )
            return [
                helper.make_node("Max", [source, low], [f"{tensor}@raised"]),
                helper.make_node("Min", [f"{tensor}@raised", high], [target]),
            ]

        return _rewired(layer, {}, self.assignment.network.grids, clip)

    def provide(self, stored: Stored) -> list[NodeProto]:
        """Make a rounded constant readable under its name, with nodes if it takes any."""
        if stored.name not in self.constants:
            self.constants[stored.name] = real(stored.make())
        return []

    def constant(self, name: str, values: NDArray[Any]) -> str:
        self.constants[name] = values
        return name

    def round(self, tensor: str, source: str, target: str) -> list[NodeProto]:
        stored, grid = f"{tensor}@stored", self.grids.get(tensor)
        if grid is None:
            return [
                helper.make_node("Cast", [source], [stored], to=TensorProto.FLOAT16),
                helper.make_node("Cast", [stored], [target], to=TensorProto.FLOAT),
            ]
        pair = [
            self.constant(f"{tensor}@scale{grid.bits}", np.array(grid.scale, np.float32)),
            self.constant(f"{tensor}@zero{grid.bits}", np.array(grid.zero_point, grid.dtype)),
        ]
        return [
            helper.make_node("QuantizeLinear", [source, *pair], [stored], domain=MICROSOFT),
            helper.make_node("DequantizeLinear", [stored, *pair], [target], domain=MICROSOFT),
        ]


def _rewired(
    layer: Layer,
    inputs: Mapping[tuple[str, int], str],
    results: Container[str],
    finish: Callable[[str, str, str], list[NodeProto]],
) -> list[NodeProto]:
    """The layer's nodes with other `inputs`, and with what `finish` gives after its `results`."""
    nodes = []
    for node in layer.nodes:
        copy = copied(node)
        copy.input[:] = [inputs.get((node.name, i), name) for i, name in enumerate(node.input)]
        copy.output[:] = [unrounded(name) if name in results else name for name in node.output]
        nodes.append(copy)
        for name in node.output:
            if name in results:
                nodes += finish(name, unrounded(name), name)
    return nodes
