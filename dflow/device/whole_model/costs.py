"""Models a run's time, transfers and memory from the shapes of its tensors."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from dflow.device.hardware import Hardware
from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.branches import deciding_inputs, is_choice
from dflow.device.whole_model.loads import Shapes, layer_load, multiply_adds
from dflow.device.whole_model.network import last_uses
from dflow.device.whole_model.partition import Layer
from dflow.device.whole_model.tracing import Tracer
from dflow.device.work import Load, ModelledWork, Work

#: Runs what the NPU cannot: a few cores of a phone or a single-board computer.
HOST: Final = Hardware(name="host", peak_ops={"float32": 50e9}, memory_bandwidth=10e9)

_REMEMBERED = 1024  # kinds of input whose work is known


class Crossing(NamedTuple):
    tensor: str
    to: str
    is_port: bool  # the context times these itself, as writes and reads


class Step(NamedTuple):
    """A layer that ran, and did some work."""

    layer: Layer
    load: Load
    work: Work
    multiply_adds: int


class Cost(NamedTuple):
    ran: list[Layer]
    steps: list[Step]
    crossings: dict[Crossing, int]  # bytes
    launches: int
    activation_bytes: int

    def seconds(self, device: Hardware) -> float:
        fixed = device.transfer_seconds(sum(self.crossings.values()))
        fixed += self.launches * device.launch_seconds
        return fixed + sum(step.work.seconds for step in self.steps)


class CostModel:
    """A roofline: each layer takes as long as its arithmetic or its memory traffic, if longer."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        constants = {layer: assignment.constant_bytes(layer) for layer in assignment.on("npu")}
        self._weights = {layer: sum(sizes.values()) for layer, sizes in constants.items()}
        self.weight_bytes = sum({k: n for of in constants.values() for k, n in of.items()}.values())

    def cost(self, made: Shapes) -> Cost:
        """The cost of a run that `made` tensors of these shapes, and took no other branches.

        An axis that neither those nor the model gives counts as 1.
        """
        assignment, network = self.assignment, self.assignment.network
        ran = [
            layer
            for layer in assignment.layers
            if not network.guards[layer.nodes[-1].name] or layer.outputs[0] in made
        ]
        shapes = {
            name: tuple(1 if size is None else size for size in shape or ())
            for name, (_, shape) in network.types.items()
        } | dict(made)
        steps = []
        for layer in ran:
            if load := layer_load(assignment, layer, self._weights.get(layer, 0), shapes):
                work = Work.of(assignment.profile if layer.place == "npu" else HOST, load)
                steps.append(Step(layer, load, work, multiply_adds(network, layer, shapes)))
        crossings = {c: assignment.nbytes(c.tensor, shapes[c.tensor]) for c in self._crossings(ran)}
        return Cost(ran, steps, crossings, self._launches(ran), self._peak_bytes(ran, shapes))

    def dispatch_work(self, shapes: Shapes) -> Work:
        """The work of a dispatch, without its first launch and the transfers of its ports."""
        cost, profile = self.cost(shapes), self.assignment.profile
        inner = sum(size for crossing, size in cost.crossings.items() if not crossing.is_port)
        launches = max(cost.launches - 1, 0) * profile.launch_seconds
        parts = (s.work if s.layer.place == "npu" else Work(s.work.seconds) for s in cost.steps)
        return Work.total([*parts, Work(profile.transfer_seconds(inner) + launches)])

    def pace(self) -> ModelledWork:
        """`dispatch_work`, as a function of the inputs where shapes or branches can vary."""
        network = self.assignment.network
        if network.is_fixed:
            return self.dispatch_work({})
        deciding = deciding_inputs(network.nodes, (port.name for port in network.inputs))
        tracer = functools.cache(lambda: Tracer(network, threads=1))
        known: dict[object, Work] = {}

        def work(feed: Mapping[str, Any]) -> Work:
            key = (
                *(getattr(value, "shape", ()) for value in feed.values()),
                *(hashlib.sha256(np.asarray(feed[name]).tobytes()).digest() for name in deciding),
            )
            if key not in known:
                if len(known) == _REMEMBERED:
                    known.clear()
                known[key] = self.dispatch_work(tracer().shapes(feed))
            return known[key]

        return work

    def _crossings(self, layers: Sequence[Layer]) -> list[Crossing]:
        assignment, network = self.assignment, self.assignment.network
        places = {name: layer.place for layer in layers for name in layer.outputs}
        found: dict[str, Crossing] = {}
        for layer in layers:
            if layer.place == "npu":
                for _, _, name in assignment.operands(layer):
                    if places.get(name, "cpu") == "cpu" and name not in network.constants:
                        found[name] = Crossing(name, "npu", is_port=name not in places)
            elif layer.place == "cpu":
                # What an If only passes on to the caller is copied once, as a port.
                is_port = is_choice(layer.nodes[0]) and {*layer.outputs} <= {*network.output_names}
                for name in layer.inputs:
                    if places.get(name) == "npu":
                        found[name] = Crossing(name, "cpu", is_port)
        for name in network.output_names:
            if places.get(name) == "npu":
                found[name] = Crossing(name, "cpu", is_port=True)
        return list(found.values())

    def _launches(self, layers: Sequence[Layer]) -> int:
        """How often the NPU is started: once, and again each time that it waits for the CPU."""
        places, guards = self.assignment.places, self.assignment.network.guards
        launch: dict[str, int] = {}  # the last one that each tensor needs
        most = 0
        for layer in layers:
            if layer.place == "folded":
                continue
            conditions = (branch.condition for branch in guards[layer.nodes[-1].name])
            needs = [
                launch.get(name, 0) + (layer.place == "npu" and places.get(name) == "cpu")
                for name in (*layer.inputs, *conditions)
            ]
            number = max([*needs, int(layer.place == "npu")])
            launch.update(dict.fromkeys(layer.outputs, number))
            most = max(most, number)
        return most

    def _peak_bytes(self, layers: Sequence[Layer], shapes: Shapes) -> int:
        """The most that the NPU's activations take at once. A view shares its input's memory."""
        assignment = self.assignment
        owner: dict[str, str] = {}
        touched = []
        for layer in (layer for layer in layers if layer.place == "npu"):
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
