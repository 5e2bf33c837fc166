"""Runs samples through a plan and gathers the report."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.branches import is_choice
from dflow.device.whole_model.comparison import Comparison
from dflow.device.whole_model.costs import HOST, Cost, Crossing
from dflow.device.whole_model.likeness import differences, interval
from dflow.device.whole_model.loads import Shapes
from dflow.device.whole_model.network import bodies
from dflow.device.whole_model.overflow import clipped_constants
from dflow.device.whole_model.partition import Layer
from dflow.device.whole_model.planning import Plan
from dflow.device.whole_model.precision import AS_IS, FLOAT16
from dflow.device.whole_model.report import (
    DB_LIMIT,
    LEAST_DB,
    InputShape,
    Latency,
    LayerAccuracy,
    MemoryUse,
    OperatorPlace,
    OutputAccuracy,
    Report,
    Transfer,
    worth_db,
)
from dflow.device.whole_model.samples import Samples, feeds
from dflow.errors import GraphError
from dflow.profiler.text import size

_LISTED = 4  # overrides in a note
_APPROXIMATED = {"Erf", "Gelu", "HardSwish", "Sigmoid", "Softmax", "gelu", "hard_swish"}


class Trial(NamedTuple):
    """What running the samples showed. It holds on any device that rounds and places alike."""

    shapes: list[tuple[Shapes, int]]  # of a run's tensors, and how many samples gave them
    layers: tuple[LayerAccuracy, ...]
    outputs: tuple[OutputAccuracy, ...]


def run_trial(plan: Plan, samples: Samples) -> Trial:
    comparison = Comparison(plan.assignment, plan.grids)
    runs: Counter[tuple[tuple[str, tuple[int, ...]], ...]] = Counter()
    for index, feed in enumerate(feeds(plan.assignment.network, samples, "samples")):
        try:
            runs[tuple(comparison.add(feed).items())] += 1
        except GraphError as error:
            raise ValueError(f"samples[{index}] does not suit the model: {error}") from error
    shapes: list[tuple[Shapes, int]] = [(dict(items), count) for items, count in runs.items()]
    return Trial(shapes, comparison.layers(), comparison.outputs())


def make_report(plan: Plan, samples: Samples) -> Report:
    return report_on(plan, run_trial(plan, samples))


def report_on(plan: Plan, trial: Trial, *, made_up: bool = False) -> Report:
    assignment, profile = plan.assignment, plan.assignment.profile
    count = sum(times for _, times in trial.shapes)
    seconds: dict[Layer, float] = defaultdict(float)
    sizes: dict[Crossing, float] = defaultdict(float)
    launches = 0.0
    costs = [(plan.costs.cost(shapes), times / count) for shapes, times in trial.shapes]
    for cost, weight in costs:
        for step in cost.steps:
            seconds[step.layer] += weight * step.work.seconds
        for crossing, nbytes in cost.crossings.items():
            sizes[crossing] += weight * nbytes
        launches += weight * cost.launches
    ran = dict.fromkeys(layer for cost, _ in costs for layer in cost.ran)

    transfers = tuple(
        Transfer(
            crossing.tensor, crossing.to, round(nbytes), profile.transfer_seconds(round(nbytes))
        )
        for crossing, nbytes in sizes.items()
    )
    parts = (
        sum((time for layer, time in seconds.items() if layer.place == "npu"), 0.0),
        sum((time for layer, time in seconds.items() if layer.place == "cpu"), 0.0),
        sum((transfer.modelled_seconds for transfer in transfers), 0.0),
        launches * profile.launch_seconds,
    )
    slowest = max((cost for cost, _ in costs), key=lambda cost: cost.seconds(profile))
    unlike = tuple(differences(assignment, slowest))
    most = max(cost.launches for cost, _ in costs)
    latency = Latency(sum(parts), *parts, most, interval(profile, sum(parts), unlike), unlike)
    weights, activations = plan.costs.weight_bytes, max(cost.activation_bytes for cost, _ in costs)
    total, capacity = weights + activations, profile.memory_bytes
    memory = MemoryUse(weights, activations, total, capacity, total <= capacity)
    return Report(
        model=assignment.network.name,
        precision=assignment.precision,
        profile=profile.name,
        samples=count,
        operators=tuple(_places(assignment, ran, seconds)),
        transfers=transfers,
        memory=memory,
        latency=latency,
        layers=trial.layers,
        outputs=trial.outputs,
        notes=(*_doubts(trial, made_up), *_notes(plan, list(ran))),
        problems=(*nothing_placed(assignment, ran), *_too_large(memory), *_lost(trial, made_up)),
        npu_share=_npu_share(costs),
        inputs=tuple(_inputs(assignment, [shapes for shapes, _ in trial.shapes])),
    )


def nothing_placed(assignment: Assignment, layers: Iterable[Layer]) -> Iterator[str]:
    """Says so, if the NPU does no more than move data about while the CPU computes."""
    network = assignment.network
    idle = {*operators.MOVES, "Cast", "DequantizeLinear", "QuantizeLinear"}
    working = [
        layer
        for layer in layers
        if any(map(network.is_float, layer.outputs)) and layer.nodes[0].op_type not in idle
    ]
    if not any(layer.place == "npu" for layer in working):
        reasons = Counter(layer.reason for layer in working if layer.place == "cpu")
        if not working and not any(layer.place == "npu" for layer in layers):
            reasons.update(layer.reason for layer in layers if layer.place == "cpu")
        for reason, _ in reasons.most_common(1):
            yield f"nothing is computed on the NPU at {assignment.precision}: {reason}"


def _too_large(memory: MemoryUse) -> Iterator[str]:
    if not memory.fits:
        needed, capacity = size(memory.modelled_total_bytes), size(memory.capacity_bytes)
        yield f"it needs {needed} of memory, and the device has {capacity}"


def _lost(trial: Trial, made_up: bool) -> Iterator[str]:
    """A detector finds nothing in noise, so for `made_up` inputs a poor ratio proves nothing."""
    cause = f"; {trial.layers[0].name!r} adds most error" if trial.layers else ""
    for name, snr_db, error in ((o.name, o.snr_db, o.max_abs_error) for o in trial.outputs):
        if snr_db == -DB_LIMIT and error == 0:
            yield f"the output {name!r} is lost: it is NaN even in float32"
        elif snr_db == -DB_LIMIT and error == sys.float_info.max:
            yield f"the output {name!r} is lost: it became infinite or NaN{cause}"
        elif snr_db in (0, -DB_LIMIT) or (not made_up and snr_db is not None and snr_db < LEAST_DB):
            yield f"the output {name!r} is lost: its error is as large as its values{cause}"


def _doubts(trial: Trial, made_up: bool) -> Iterator[str]:
    for output in trial.outputs:
        if output.snr_db is None and not output.equal:
            yield f"the output {output.name!r} never had float32's shape and values"
        elif made_up and output.snr_db not in (0, -DB_LIMIT) and worth_db(output) < LEAST_DB:
            yield f"the output {output.name!r} may be lost; only real samples can tell"


def _npu_share(costs: Sequence[tuple[Cost, float]]) -> float:
    """By multiply-adds; in a model that has none, by operations, or else by layers."""
    steps = [(step, weight) for cost, weight in costs for step in cost.steps]
    for amounts in (
        [(step.layer, weight * step.multiply_adds) for step, weight in steps],
        [(step.layer, weight * step.load.operations) for step, weight in steps],
        [(layer, w) for cost, w in costs for layer in cost.ran if layer.place != "folded"],
    ):
        if total := sum(amount for _, amount in amounts):
            return float(sum(amount for layer, amount in amounts if layer.place == "npu") / total)
    return 0.0


def _inputs(assignment: Assignment, runs: Sequence[Shapes]) -> Iterator[InputShape]:
    for port in assignment.network.inputs:
        shapes = [run[port.name] for run in runs]
        yield InputShape(port.name, max(shapes, key=math.prod), len(set(shapes)) > 1)


def _places(
    assignment: Assignment, ran: Mapping[Layer, None], seconds: Mapping[Layer, float]
) -> Iterator[OperatorPlace]:
    for layer in assignment.layers:
        precision = assignment.precisions[layer.name].name if layer.place == "npu" else None
        for node in layer.nodes:
            if layer not in ran:
                reason = "no sample took its branch"
                yield OperatorPlace(node.name, node.op_type, "folded", reason, None, 0.0)
                continue
            named = node.name == layer.name
            reason = layer.reason if named or layer.fused_as else f"it is fused into {layer.name!r}"
            time = seconds.get(layer, 0.0) if named else 0.0
            yield OperatorPlace(
                node.name, node.op_type, layer.place, reason, layer.name, time, precision
            )
    for name, op_type in assignment.network.simplified:
        reason = "it was computed, merged or rewritten when the model was compiled"
        yield OperatorPlace(name, op_type, "folded", reason, None, 0.0)


def _notes(plan: Plan, ran: Sequence[Layer]) -> Iterator[str]:
    assignment, network, profile = plan.assignment, plan.assignment.network, plan.assignment.profile
    placed = [layer for layer in ran if layer.place == "npu"]
    weights = {weight.name for layer in placed for weight in assignment.weights(layer).values()}
    if assignment.precision == AS_IS:
        yield (
            "the model has no float32 weights, so accuracy counts only the rounding of its "
            "activations; compare it with its float original for the rest"
        )
    elif assignment.masks & (assignment.produced | weights):
        yield "attention masks were narrowed to fit this precision; export() writes them so"
    yield from clipped_constants(assignment)
    by_precision = defaultdict(list)
    for name, precision in assignment.overrides.items():
        by_precision[precision].append(name)
    for precision, names in by_precision.items():
        listed = ", ".join(map(repr, names[:_LISTED])) + ", ..." * (len(names) > _LISTED)
        yield f"{len(names)} layer(s) were changed to {precision}: {listed}"
    if plan.request.calibrator != "minmax" and plan.grids:
        yield f"ranges were calibrated by {plan.request.calibrator}"
    if any(node.op_type.startswith("QLinear") for node in network.nodes):
        yield "QLinear operators are not placed; quantize the model in the QDQ form"
    kinds = {layer.kind for layer in placed if assignment.precisions[layer.name] == FLOAT16}
    if inexact := sorted(kinds & _APPROXIMATED):
        yield (
            f"chips approximate {', '.join(inexact)} at float16, which is not simulated; on "
            "Qualcomm's emulator such models had 39 to 57 dB, so trust no higher ratio"
        )
    if untaken := sum(len(layer.nodes) for layer in set(assignment.layers).difference(ran)):
        yield f"{untaken} operator(s) lie in branches that no sample took, and were not judged"
    if any(any(bodies(node)) and not is_choice(node) for node in network.nodes):
        yield "the work inside a loop counts as that of one turn over its weights, so it is too low"
    if any(layer.place == "cpu" for layer in ran):
        rate, bandwidth = HOST.peak_ops["float32"] / 1e9, HOST.memory_bandwidth / 1e9
        yield f"the CPU computes in float32, modelled at {rate:g} GFLOP/s and {bandwidth:g} GB/s"
    if profile.fitted:
        yield (
            f"the profile was fitted to {profile.fitted['timings']} timings of a real chip"
            + f" ({profile.source})" * bool(profile.source)
        )
    else:
        yield "modelled figures follow from the profile, which was not fitted to a real chip"
