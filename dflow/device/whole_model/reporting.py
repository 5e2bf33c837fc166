"""Runs samples through an assignment and gathers the report."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.comparison import Comparison
from dflow.device.whole_model.costs import HOST, CostModel
from dflow.device.whole_model.network import bodies
from dflow.device.whole_model.numerics import FLOAT16_MAX
from dflow.device.whole_model.report import Latency, MemoryUse, OperatorPlace, Report, Transfer
from dflow.device.whole_model.samples import Samples, feeds
from dflow.dtypes import ScaleOffset
from dflow.errors import GraphError


def make_report(costs: CostModel, encodings: Mapping[str, ScaleOffset], samples: Samples) -> Report:
    assignment, profile = costs.assignment, costs.assignment.profile
    comparison = Comparison(assignment, encodings)
    seconds, sizes = np.zeros(len(assignment.layers)), np.zeros(len(costs.crossings))
    count = activations = 0
    for feed in feeds(assignment.network, samples, "samples"):
        try:
            cost = costs.cost(comparison.add(feed))
        except GraphError as error:
            raise ValueError(f"samples[{count}] does not suit the model: {error}") from error
        count += 1
        seconds += [work.seconds for work in cost.layers]
        sizes += cost.crossing_bytes
        activations = max(activations, cost.activation_bytes)

    places = tuple(_places(assignment, (seconds / count).tolist()))
    transfers = tuple(
        Transfer(crossing.tensor, crossing.to, size, profile.transfer_seconds(size))
        for crossing, size in zip(
            costs.crossings, map(round, (sizes / count).tolist()), strict=True
        )
    )
    parts = (
        sum((o.modelled_seconds for o in places if o.place == "npu"), 0.0),
        sum((o.modelled_seconds for o in places if o.place == "cpu"), 0.0),
        sum((transfer.modelled_seconds for transfer in transfers), 0.0),
        costs.launches * profile.launch_seconds,
    )
    total, capacity = costs.weight_bytes + activations, profile.memory_bytes
    return Report(
        model=assignment.network.name,
        precision=assignment.precision.name,
        profile=profile.name,
        samples=count,
        operators=places,
        transfers=transfers,
        memory=MemoryUse(costs.weight_bytes, activations, total, capacity, total <= capacity),
        latency=Latency(sum(parts), *parts, costs.launches),
        layers=comparison.layers(),
        outputs=comparison.outputs(),
        notes=tuple(_notes(assignment)),
    )


def _places(assignment: Assignment, seconds: Sequence[float]) -> Iterator[OperatorPlace]:
    for layer, time in zip(assignment.layers, seconds, strict=True):
        for node in layer.nodes:
            named = node.name == layer.name
            reason = layer.reason if named or layer.fused_as else f"it is fused into {layer.name!r}"
            yield OperatorPlace(
                node.name, node.op_type, layer.place, reason, layer.name, time if named else 0.0
            )
    for name, op_type in assignment.network.simplified:
        reason = "it was computed, merged or rewritten when the model was compiled"
        yield OperatorPlace(name, op_type, "folded", reason, None, 0.0)


def _notes(assignment: Assignment) -> Iterator[str]:
    network = assignment.network
    weights = {
        weight.name
        for layer in assignment.on("npu")
        for weight in assignment.weights(layer).values()
    }
    if assignment.masks & (assignment.produced | weights):
        yield "attention masks were narrowed to fit this precision; do the same before deploying"
    if assignment.precision.name == "float16":
        for name in sorted(weights - assignment.masks):
            size = np.abs(network.array(name))
            if clipped := np.count_nonzero((size > FLOAT16_MAX) & np.isfinite(size)):
                yield f"{clipped} value(s) of the constant {name!r} were clipped to float16"
    if any(any(bodies(node)) for node in network.nodes):
        yield "the latency leaves out the work inside branches and loops"
    if assignment.on("cpu"):
        rate, bandwidth = HOST.peak_ops["float32"] / 1e9, HOST.memory_bandwidth / 1e9
        yield f"the CPU computes in float32, modelled at {rate:g} GFLOP/s and {bandwidth:g} GB/s"
    yield "modelled figures follow from the profile, which was not checked against a real chip"
