"""Searches for the quickest mix of precisions at which a model meets a goal.

It starts from the narrowest precision at which the whole model does. Then it narrows layers, first
those that save most time for the error that they add, and keeps each change that the goal allows.
"""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from dflow.device.errors import OperationError
from dflow.device.hardware import Hardware
from dflow.device.whole_model.assignment import Assignment, Layout
from dflow.device.whole_model.branches import is_taken
from dflow.device.whole_model.calibration import Calibration
from dflow.device.whole_model.comparison import OutputTally
from dflow.device.whole_model.compiled import CompiledModel
from dflow.device.whole_model.compiler import Loader, check_memory, install
from dflow.device.whole_model.costs import CostModel
from dflow.device.whole_model.loading import load
from dflow.device.whole_model.network import Guard, Network, last_uses
from dflow.device.whole_model.numerics import Rewriter, on_npu
from dflow.device.whole_model.pieces import Choice, Piece, Values, open_piece
from dflow.device.whole_model.planning import Plan, Request, check_suits
from dflow.device.whole_model.precision import FLOAT16, FLOAT32, INT8, W8A16
from dflow.device.whole_model.report import DB_LIMIT, decibels, worth_db
from dflow.device.whole_model.samples import Samples, copies, feeds
from dflow.device.whole_model.tracing import Tracer
from dflow.errors import GraphError
from dflow.models.ports import as_inputs
from dflow.models.source import Source

_RANKING_SAMPLES = 4  # the goal is always judged on all

Mix = Mapping[str, str]  # the precision of each layer that rounds, and of each entering tensor


class Goal(NamedTuple):
    min_snr: float | None
    metric: Callable[[Any], bool] | None

    def check(self) -> None:
        if self.min_snr is None and self.metric is None:
            raise ValueError("tune needs a goal; give min_snr, metric or both")
        if self.min_snr is not None and not (
            isinstance(self.min_snr, numbers.Real) and abs(self.min_snr) <= DB_LIMIT
        ):
            raise ValueError(f"min_snr is a number of decibels, as 30, not {self.min_snr!r}")
        if self.metric is not None and not callable(self.metric):
            raise TypeError(f"metric is a function of a model, not {self.metric!r}")

    def satisfies_metric(self, model: object) -> bool:
        verdict = self.metric(model) if self.metric else True
        if not isinstance(verdict, bool | np.bool_):
            raise TypeError(
                f"metric gave {verdict!r}, but must say whether the model is good enough, as in "
                "metric=lambda model: accuracy(model) >= 0.95"
            )
        return bool(verdict)


def tune(
    profile: Hardware,
    put_on_device: Loader,
    source: Source,
    calibration: Samples,
    samples: Samples,
    goal: Goal,
) -> CompiledModel:
    """See `Context.tune`."""
    goal.check()
    network = load(source)
    check_suits(network, Request(INT8.name, {}))
    search = _Search(network, profile, calibration, samples, goal)
    for plan in sorted(search.plans(), key=search.price):
        check_memory(plan.costs)
        compiled = install(plan, put_on_device)
        # A sum in another order can tip a narrow pass. Then the next quickest is taken.
        if goal.satisfies_metric(compiled):
            return compiled
        compiled.destroy()
    widest = search.ladder[-1]
    reached = search.snr(search.candidate(dict.fromkeys(search.units, widest)))
    raise OperationError(
        f"{network.name} misses the goal on the profile {profile.name!r} even wholly at {widest}, "
        f"where its worst output has {decibels(reached)}; lower the goal, calibrate on data like "
        "the samples, or choose another device"
    )


class _Candidate:
    """Runs a plan a layer at a time, so that it shares most of its sessions with the others."""

    def __init__(self, plan: Plan, pieces: dict[object, Piece | Choice], constants: Values) -> None:
        assignment, network = plan.assignment, plan.assignment.network
        self.plan, self.inputs, self.outputs = plan, network.inputs, network.outputs
        self._network = network
        rewriter = Rewriter(assignment, plan.grids, constants)
        self._steps: list[tuple[Guard, Piece | Choice]] = []
        touched = []

        def add(guard: Guard, nodes: Sequence[NodeProto], outputs: list[str]) -> None:
            key = tuple(node.SerializeToString() for node in nodes)
            if key not in pieces:
                pieces[key] = open_piece(network, nodes, outputs, constants)
            self._steps.append((guard, pieces[key]))
            touched.append([*pieces[key].input_names, *outputs])

        def enter(guard: Guard, names: Sequence[str]) -> None:
            for name in filter(rewriter.entering.__contains__, names):
                add(guard, rewriter.entry(name), [on_npu(name)])

        enter((), [port.name for port in network.inputs])
        for layer in assignment.layers:
            guard = network.guards[layer.nodes[-1].name]
            add(guard, rewriter.layer(layer), layer.outputs)
            enter(guard, layer.outputs)
        self._ends = last_uses([*touched, network.output_names])

    def run(self, *values: Any) -> list[Any]:
        """As `CompiledModel.run`."""
        network = self._network
        arrays = as_inputs(network.name, self.inputs, values)
        known = {port.name: array for port, array in zip(self.inputs, arrays, strict=True)}
        for index, (guard, piece) in enumerate(self._steps):
            if is_taken(guard, known):
                known.update(piece.run(known))
            for name in self._ends.get(index, ()):
                known.pop(name, None)
        return [known[n] if n in known else network.array(n) for n in network.output_names]


class _Search:
    def __init__(
        self,
        network: Network,
        profile: Hardware,
        calibration: Samples,
        samples: Samples,
        goal: Goal,
    ) -> None:
        self._network, self._profile, self._goal = network, profile, goal
        self.ladder = [
            each.name
            for each in (INT8, W8A16, FLOAT16, FLOAT32)
            if each.data_types[0] in profile.data_types
        ]
        if not self.ladder:
            raise OperationError(f"the profile {profile.name!r} has no int8, float16 or float32")
        self._data = copies(feeds(network, calibration, "calibration"))
        self._samples = copies(feeds(network, samples, "samples"))
        self._calibration = Calibration(network, self._data, "minmax")
        self._layout = Layout(network, profile, self._calibration.seen, rounds=True)
        self._pieces: dict[object, Piece | Choice] = {}
        self._constants: dict[str, NDArray[Any]] = {}
        self._expected, self._shapes = self._references()
        whole = Assignment(self._layout, self.ladder[0], {})
        self.units = [name for name in network.values if name in whole.entering] + [
            layer.name for layer in whole.on("npu") if whole.can_round(layer)
        ]

    def plans(self) -> Iterator[Plan]:
        """Those that meet the goal. More bits are not always slower, so several are tried."""
        has_mixed = False
        for rung, precision in enumerate(self.ladder):
            mix: Mix = dict.fromkeys(self.units, precision)
            whole = self.candidate(mix, precision)
            if self._passes(whole):
                yield whole.plan
                for lower in () if has_mixed else reversed(range(rung)):
                    steps = list(self._narrowings(mix, self.ladder[lower + 1], self.ladder[lower]))
                    yield from map(self._plan, steps)
                    mix = steps[-1] if steps else mix
                has_mixed = True
            elif precision == INT8.name:  # it may be a few outliers that spoil the ranges
                trimmed = Calibration(self._network, self._data, "percentile")
                request = Request(precision, {}, "percentile")
                plan = Plan(request, whole.plan.costs, trimmed.grids(whole.plan.assignment))
                if self._passes(_Candidate(plan, {}, {})):
                    has_mixed = True
                    yield plan

    def candidate(self, mix: Mix, default: str | None = None) -> _Candidate:
        return _Candidate(self._plan(mix, default), self._pieces, self._constants)

    def price(self, plan: Plan) -> tuple[bool, float, int]:
        cost = plan.costs.cost(self._shapes)
        nbytes = plan.costs.weight_bytes + cost.activation_bytes
        return nbytes > self._profile.memory_bytes, cost.seconds(self._profile), nbytes

    def snr(self, candidate: _Candidate, count: int | None = None) -> float:
        """That of the worst output. Labels count by how many of them differ."""
        tallies = [OutputTally() for _ in self._network.outputs]
        for feed, expected in zip(self._samples[:count], self._expected, strict=False):
            try:
                results = candidate.run(*feed.values())
            except GraphError:  # as an index that rounding has put out of range
                return -DB_LIMIT
            with np.errstate(all="ignore"):
                for tally, exact, actual in zip(tallies, expected, results, strict=True):
                    if isinstance(exact, np.ndarray):
                        tally.add(exact, actual)
        return min((worth_db(t.accuracy("")) for t in tallies if t.count), default=DB_LIMIT)

    def _references(self) -> tuple[list[list[Any]], dict[str, tuple[int, ...]]]:
        """Each sample's float32 outputs, and the shapes of the sample with the largest tensors."""
        tracer, names = Tracer(self._network), self._network.output_names
        expected = []
        largest: dict[str, tuple[int, ...]] = {}
        for index, feed in enumerate(self._samples):
            outputs, shapes = {}, {}
            try:
                for name, value in tracer.tensors(feed):
                    shapes[name] = getattr(value, "shape", ())
                    if name in names:
                        outputs[name] = value
            except GraphError as error:
                raise ValueError(f"samples[{index}] does not suit the model: {error}") from error
            expected.append([outputs.get(name) for name in names])
            largest = max(shapes, largest, key=lambda run: sum(map(math.prod, run.values())))
        return expected, largest

    def _plan(self, mix: Mix, default: str | None = None) -> Plan:
        base = default or min(mix.values() or self.ladder, key=self.ladder.index)
        overrides = {name: own for name, own in mix.items() if own != base}
        assignment = Assignment(self._layout, base, overrides)
        # An entering tensor follows its readers, unless it is named.
        if wider := [
            n for n in mix if n in assignment.entering and assignment.formats[n].name != mix[n]
        ]:
            overrides |= dict.fromkeys(wider, base)
            assignment = Assignment(self._layout, base, overrides)
        grids = self._calibration.grids(assignment)
        return Plan(Request(base, overrides), CostModel(assignment), grids)

    def _passes(self, candidate: _Candidate) -> bool:
        least = self._goal.min_snr
        is_close = least is None or self.snr(candidate) >= least
        return is_close and self._goal.satisfies_metric(candidate)

    def _narrowings(self, mix: Mix, wide: str, narrow: str) -> Iterator[Mix]:
        """Mixes that meet the goal, with ever more of the `wide` layers at `narrow`."""

        def noise(trial: Mix) -> float:
            return float(10 ** (-self.snr(self.candidate(trial), _RANKING_SAMPLES) / 10))

        before, after = (self._seconds(precision) for precision in (wide, narrow))
        floor = noise(mix)
        # A layer that saves no time still saves memory, but it comes after those that do.
        harm = {
            name: abs(noise({**mix, name: narrow}) - floor) / max(before[name] - after[name], 1e-12)
            for name in mix
            if mix[name] == wide
        }
        groups = [sorted(harm, key=harm.__getitem__)] if harm else []
        while groups:
            names = groups.pop()
            trial = {**mix, **dict.fromkeys(names, narrow)}
            if self._passes(self.candidate(trial)):
                mix = trial
                yield mix
            elif half := len(names) // 2:
                groups += names[half:], names[:half]

    def _seconds(self, precision: str) -> dict[str, float]:
        """With all at one precision, the time of each unit and of what takes its result."""
        plan = self._plan(dict.fromkeys(self.units, precision))
        cost, assignment = plan.costs.cost(self._shapes), plan.assignment
        times = {step.layer: step.work.seconds for step in cost.steps}
        seconds = dict.fromkeys(self.units, 0.0)
        owners = {name: name for name in assignment.entering}
        for layer in assignment.on("npu"):
            sources = [owners[name] for name in assignment.activations(layer) if name in owners]
            sharing = [layer.name, *sources] if layer.name in seconds else sources
            for name in filter(seconds.__contains__, sharing):
                seconds[name] += times.get(layer, 0.0) / len(sharing)
            owners.update(dict.fromkeys(layer.outputs if sharing else (), next(iter(sharing), "")))
        for crossing, nbytes in cost.crossings.items():
            if owners.get(crossing.tensor) in seconds:
                seconds[owners[crossing.tensor]] += self._profile.transfer_seconds(nbytes)
        return seconds
