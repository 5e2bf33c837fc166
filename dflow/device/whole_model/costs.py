"""Models a run's time, transfers and memory from the shapes of its tensors."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto, helper

from dflow.device.profile import DeviceProfile
from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.network import Network, attribute, last_uses
from dflow.device.whole_model.partition import Layer
from dflow.device.work import NO_WORK, ModelledWork, Work
from dflow.errors import GraphError
from dflow.models import Session, open_session

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

#: Runs what the NPU cannot: a few cores of a phone or a single-board computer.
HOST: Final = DeviceProfile(name="host", peak_ops={"float32": 50e9}, memory_bandwidth=10e9)

_MATRIX: Final = re.compile("Conv|MatMul|Gemm|Einsum|LSTM|GRU|RNN")


class Crossing(NamedTuple):
    tensor: str
    to: str
    is_port: bool  # the context times these itself, as writes and reads


class Cost(NamedTuple):
    layers: list[Work]
    crossing_bytes: list[int]
    activation_bytes: int


class CostModel:
    """A roofline: each layer takes as long as its arithmetic or its memory traffic, if longer."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.crossings = _crossings(assignment)
        self.launches = _launches(assignment)
        self._constants = {
            layer.name: assignment.constant_bytes(layer) for layer in assignment.on("npu")
        }
        shared = {key: size for of in self._constants.values() for key, size in of.items()}
        self.weight_bytes = sum(shared.values())

    def cost(self, shapes: Shapes) -> Cost:
        """The cost of one run. An axis that neither `shapes` nor the model gives counts as 1."""
        assignment = self.assignment
        shapes = {
            name: tuple(1 if size is None else size for size in shape or ())
            for name, (_, shape) in assignment.network.types.items()
        } | dict(shapes)
        return Cost(
            [self._work(layer, shapes) for layer in assignment.layers],
            [assignment.nbytes(name, shapes[name]) for name, _, _ in self.crossings],
            self._peak_bytes(shapes),
        )

    def dispatch_work(self, shapes: Shapes) -> Work:
        """The work of a dispatch, without its first launch and the transfers of its ports."""
        cost, profile = self.cost(shapes), self.assignment.profile
        sizes = zip(self.crossings, cost.crossing_bytes, strict=True)
        inner = sum(size for crossing, size in sizes if not crossing.is_port)
        launches = max(self.launches - 1, 0) * profile.launch_seconds
        return Work.total([*cost.layers, Work(profile.transfer_seconds(inner) + launches)])

    def pace(self) -> ModelledWork:
        """`dispatch_work`, as a function of the inputs' shapes where those can vary."""
        network = self.assignment.network
        shapes = (shape for element, shape in network.types.values() if element)
        if all(shape is not None and None not in shape for shape in shapes):
            return self.dispatch_work({})
        finder = _ShapeFinder(network)
        timed = functools.lru_cache(1024)(lambda key: self.dispatch_work(finder.find(key)))
        return lambda input_shapes: timed(tuple(input_shapes))

    def _work(self, layer: Layer, shapes: Shapes) -> Work:
        assignment, first = self.assignment, layer.nodes[0]
        if layer.place == "folded" or first.op_type in operators.VIEWS:
            return NO_WORK
        on_npu = layer.place == "npu"

        def size(names: Sequence[str]) -> int:
            return sum(assignment.nbytes(name, shapes[name], on_npu=on_npu) for name in names)

        written = size(layer.outputs)
        if first.op_type in operators.LOOKUPS:
            read = written
        elif on_npu:
            activations = [
                name for name in layer.inputs if name not in assignment.network.constants
            ]
            read = size(activations) + sum(self._constants[layer.name].values())
        else:
            read = size(layer.inputs)
        count = sum(_operations(node, shapes) for node in layer.nodes)
        if not on_npu:
            return Work(HOST.seconds(count, read + written, "float32"))
        count, data_type = count * assignment.precision.passes, assignment.precision.data_types[0]
        is_matrix = any(_MATRIX.search(node.op_type) for node in layer.nodes)
        return Work.of_operator(
            assignment.profile, count, read, written, data_type, is_matrix=is_matrix
        )

    def _peak_bytes(self, shapes: Shapes) -> int:
        """The most that the NPU's activations take at once. A view shares its input's memory."""
        assignment = self.assignment
        owner: dict[str, str] = {}
        touched = []
        for layer in assignment.on("npu"):
            names = [
                n for _, _, n in assignment.operands(layer) if n not in assignment.network.constants
            ]
            if names and layer.nodes[0].op_type in operators.VIEWS:
                owner[layer.outputs[0]] = owner.get(names[0], names[0])
            touched.append([owner.get(name, name) for name in names + layer.outputs])
        ends = last_uses(touched)
        live: dict[str, int] = {}
        peak = 0
        for index, names in enumerate(touched):
            live.update((name, assignment.nbytes(name, shapes[name])) for name in names)
            peak = max(peak, sum(live.values()))
            for name in ends[index]:
                del live[name]
        return peak


def _operations(node: NodeProto, shapes: Shapes) -> int:
    """A multiply-add counts as two."""
    if node.op_type in operators.MOVES and "Pool" not in node.op_type:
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
    return max([results, *map(math.prod, inputs)])


def _crossings(assignment: Assignment) -> list[Crossing]:
    network = assignment.network
    found: dict[str, Crossing] = {}
    for layer in assignment.layers:
        if layer.place == "npu":
            for _, _, name in assignment.operands(layer):
                if assignment.places.get(name, "cpu") == "cpu" and name not in network.constants:
                    found[name] = Crossing(name, "npu", is_port=name not in assignment.places)
        elif layer.place == "cpu":
            for name in layer.inputs:
                if assignment.places.get(name) == "npu":
                    found[name] = Crossing(name, "cpu", is_port=False)
    for name in network.output_names:
        if assignment.places.get(name) == "npu":
            found[name] = Crossing(name, "cpu", is_port=True)
    return list(found.values())


def _launches(assignment: Assignment) -> int:
    """How often the NPU must be started: once, and again each time that it waits for the CPU."""
    launch: dict[str, int] = {}  # the last one that each tensor needs
    most = 0
    for layer in assignment.layers:
        if layer.place == "folded":
            continue
        needs = [
            launch.get(name, 0) + (layer.place == "npu" and assignment.places.get(name) == "cpu")
            for name in layer.inputs
        ]
        number = max([*needs, int(layer.place == "npu")])
        launch.update(dict.fromkeys(layer.outputs, number))
        most = max(most, number)
    return most


class _ShapeFinder:
    """Finds the shape of every tensor by running the model on ones."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._names = [name for name in network.values if network.types[name].element]

    @functools.cached_property
    def _session(self) -> Session:
        network = self._network
        nodes = [helper.make_node("Shape", [name], [f"{name}@shape"]) for name in self._names]
        model = network.assemble([*network.nodes, *nodes], [node.output[0] for node in nodes])
        return open_session(model.SerializeToString(), optimize=False, name=network.name)

    def find(self, input_shapes: Sequence[tuple[int, ...]]) -> Shapes:
        ports = list(zip(self._network.inputs, input_shapes, strict=True))
        try:
            results = self._session.run({p.name: np.ones(shape, p.dtype) for p, shape in ports})
        except GraphError:  # ones are not valid inputs to every model
            return {port.name: shape for port, shape in ports}
        return {name: tuple(r.tolist()) for name, r in zip(self._names, results, strict=True)}
