"""Runs the device's model beside the float32 one, a layer at a time, and sums their differences.

Only running sums outlive a sample, and only the tensors still needed outlive a layer. (The loss
debugging of `onnxruntime.quantization` keeps every tensor of every sample.)
"""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.branches import is_taken
from dflow.device.whole_model.masks import HIDDEN_BELOW
from dflow.device.whole_model.network import last_uses
from dflow.device.whole_model.numerics import Rewriter, on_npu, unrounded
from dflow.device.whole_model.partition import Layer
from dflow.device.whole_model.pieces import Choice, Piece, Values, open_piece
from dflow.device.whole_model.precision import Grid
from dflow.device.whole_model.report import DB_LIMIT, LayerAccuracy, OutputAccuracy

ROUNDS_TO_INFINITY: Final = 65520.0  # in float16


@dataclass
class _Energy:
    signal: float = 0.0
    noise: float = 0.0
    count: int = 0

    def add(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        expected, actual = expected.reshape(-1), actual.reshape(-1)
        self.count += expected.size
        signal = _energy(expected)
        if not math.isfinite(signal):  # what was lost before this point is not lost here
            finite = np.isfinite(expected)
            expected, actual = expected[finite], actual[finite]
            signal = _energy(expected)
        self.signal += signal
        self.noise += _energy(actual - expected)

    @property
    def decibels(self) -> float:
        if self.noise == 0:
            return DB_LIMIT
        if self.signal == 0 or not math.isfinite(self.noise):
            return -DB_LIMIT
        return min(max(10 * math.log10(self.signal / self.noise), -DB_LIMIT), DB_LIMIT)


def _energy(values: NDArray[Any]) -> float:
    return float(np.einsum("i,i", values, values, dtype=np.float64))


@dataclass
class _Tally:
    name: str
    kind: str
    weights_snr_db: float | None = None
    added: _Energy = field(default_factory=_Energy)
    total: _Energy = field(default_factory=_Energy)
    saturated: int = 0
    overflows: int = 0


class _OpenLayer(NamedTuple):
    exact: Piece | Choice  # in float32
    rounding: Piece | Choice | None
    tally: _Tally | None  # of their differences


@dataclass
class OutputTally:
    """`scores` says whether each row along the last axis is a classifier's."""

    scores: bool = False
    energy: _Energy = field(default_factory=_Energy)
    largest_error: float = 0.0
    equal: int = 0
    count: int = 0
    rows: int = 0
    same_class: int = 0

    def add(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        self.count += max(expected.size, actual.size)
        if expected.shape != actual.shape:
            return
        self.equal += int(np.count_nonzero(expected == actual))
        if expected.dtype.kind == "f":
            expected, actual = expected.astype(np.float64), actual.astype(np.float64)
            self.energy.add(expected, actual)
            if np.isnan(expected).any() and not np.isfinite(expected).any():
                self.energy.noise = math.inf  # there is no result, even in float32
            errors = np.abs(actual - expected)[np.isfinite(expected)]
            errors = np.nan_to_num(errors, nan=sys.float_info.max)  # as it does for infinities
            self.largest_error = max(self.largest_error, float(errors.max(initial=0)))
            self._add_classes(expected, actual)

    def _add_classes(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        if expected.shape[2:] == (1, 1):  # the head of a convolutional classifier
            expected, actual = expected[:, :, 0, 0], actual[:, :, 0, 0]
        if (expected.ndim == 2 or (self.scores and expected.ndim)) and expected.shape[-1] > 1:
            same = (expected.argmax(-1) == actual.argmax(-1)) & ~np.isnan(actual).any(-1)
            self.rows += np.size(same)
            self.same_class += int(np.count_nonzero(same))

    def accuracy(self, name: str) -> OutputAccuracy:
        return OutputAccuracy(
            name,
            self.energy.decibels if self.energy.count else None,
            self.largest_error if self.energy.count else None,
            self.equal / self.count,
            self.same_class / self.rows if self.rows else None,
        )


class Comparison:
    """Give it samples with `add`, then read `layers` and `outputs`."""

    def __init__(self, assignment: Assignment, grids: Mapping[str, Grid]) -> None:
        network = assignment.network
        self._assignment = assignment
        self._rewriter = Rewriter(assignment, grids)
        self._tallies: list[_Tally] = []
        scores = {node.output[0] for node in network.nodes if node.op_type.endswith("Softmax")}
        self._outputs = {name: OutputTally(name in scores) for name in network.output_names}
        self._ends = last_uses([layer.inputs + layer.outputs for layer in assignment.layers])
        self._entries = {
            name: self._open_entry(name)
            for name in network.values
            if name in self._rewriter.entering
        }
        self._layers = [self._open_layer(layer) for layer in assignment.layers]

    def _open_entry(self, name: str) -> tuple[Piece | Choice, _Tally]:
        self._tallies.append(
            _Tally(name, "transfer" if name in self._assignment.places else "input")
        )
        return self._piece(self._rewriter.entry(name), [on_npu(name)]), self._tallies[-1]

    def _open_layer(self, layer: Layer) -> _OpenLayer:
        assignment, rewriter = self._assignment, self._rewriter
        exact, rounding, tally = self._piece(rewriter.reference(layer), layer.outputs), None, None
        nodes = rewriter.layer(layer)
        rounded = [name for name in layer.outputs if name in rewriter.results]
        if nodes != list(layer.nodes):
            rounding = self._piece(nodes, [*layer.outputs, *map(unrounded, rounded)])
        is_placed = layer.place == "npu"
        if rounded or (is_placed and assignment.can_round(layer)):
            weights = self._weights_snr_db(layer) if is_placed else None
            tally = _Tally(layer.name, layer.kind, weights)
            self._tallies.append(tally)
        return _OpenLayer(exact, rounding, tally)

    def _piece(self, nodes: Sequence[onnx.NodeProto], outputs: list[str]) -> Piece | Choice:
        return open_piece(self._assignment.network, nodes, outputs, self._rewriter.constants)

    def _weights_snr_db(self, layer: Layer) -> float | None:
        """That of the worst among the layer's rounded constants."""
        assignment, arrays = self._assignment, self._rewriter.constants
        found = []
        for weight, rounded, _ in self._rewriter.weights.of(layer).values():
            if weight.bits < 32 and weight.name not in assignment.masks:
                name, energy = weight.name, _Energy()
                exact = arrays[name] if name in arrays else assignment.network.array(name)
                with np.errstate(all="ignore"):
                    energy.add(exact, arrays[rounded])
                found.append(energy.decibels)
        return min(found, default=None)

    def add(self, feed: Values) -> dict[str, tuple[int, ...]]:
        """Run one sample, and give the shape of each tensor that the device made."""
        network = self._assignment.network
        # `device` shares an array with `reference` for as long as nothing was rounded on its way.
        reference, device = dict(feed), dict(feed)
        shapes = {name: getattr(value, "shape", ()) for name, value in feed.items()}
        with np.errstate(all="ignore"):
            for index, layer in enumerate(self._assignment.layers):
                # Rounding can change a condition, and then the two go different ways.
                guard, opened = network.guards[layer.nodes[-1].name], self._layers[index]
                is_expected = is_taken(guard, reference)
                if is_expected:
                    reference.update(opened.exact.run(reference))
                if is_taken(guard, device):
                    self._enter(layer, reference, device)
                    self._run_layer(layer, opened, reference if is_expected else None, device)
                    for name in layer.outputs:
                        shapes[name] = getattr(reference.get(name, device[name]), "shape", ())
                for name in self._ends[index]:
                    if name not in self._outputs:
                        reference.pop(name, None)
                        device.pop(name, None)
                        device.pop(on_npu(name), None)
            for name, tally in self._outputs.items():
                if isinstance(reference.get(name), np.ndarray):
                    tally.add(reference[name], device[name])
        return shapes

    def _enter(self, layer: Layer, reference: Values, device: Values) -> None:
        for name in layer.inputs:
            if name in self._entries and name in device and on_npu(name) not in device:
                piece, tally = self._entries[name]
                device.update(piece.run(device))
                given = device[name]
                expected: Any = reference.get(name, given)
                self._count(tally, name, expected, given, given, device[on_npu(name)])

    def _run_layer(
        self, layer: Layer, opened: _OpenLayer, reference: Values | None, device: Values
    ) -> None:
        """On the device. `reference` has the layer's float32 results, if it took this branch."""
        exact, rounding, tally = opened
        given = {name: device[name] for name in exact.input_names if name in device}
        if layer.place == "npu":  # judge the layer by what it was given, however wrong that was
            given = {name: device.get(on_npu(name), value) for name, value in given.items()}
        if reference is not None and (
            all(value is reference.get(name) for name, value in given.items())
            or (
                layer.nodes[0].op_type in operators.RANDOM
                and all(value.shape == reference[name].shape for name, value in given.items())
            )
        ):
            ideal = reference
        else:
            ideal = exact.run(given) if tally or not rounding else {}
        actual = rounding.run(device) if rounding else ideal
        for name in layer.outputs:
            device[name] = actual[name]
            if tally and self._assignment.network.is_float(name):
                expected, before = (reference or ideal)[name], actual.get(unrounded(name))
                self._count(tally, name, expected, ideal[name], before, actual[name])

    def _count(
        self,
        tally: _Tally,
        name: str,
        expected: NDArray[Any],
        ideal: NDArray[Any],
        before: NDArray[Any] | None,
        actual: NDArray[Any],
    ) -> None:
        """`expected` is the float32 model's tensor, and `ideal` what float32 makes of the device's
        inputs. `before` and `actual` are the device's result before and after rounding."""
        comparable = expected.shape == actual.shape  # a detector may keep other boxes
        if name in self._assignment.masks:
            if not comparable:
                return
            shown = expected > HIDDEN_BELOW
            expected, ideal, actual = expected[shown], ideal[shown], actual[shown]
            before = None if before is None else before[shown]
        tally.added.add(ideal, actual)
        if comparable:
            tally.total.add(expected, actual)
        size = np.abs(expected)
        if not size.max(initial=0) < ROUNDS_TO_INFINITY:
            tally.overflows += int(np.count_nonzero((size >= ROUNDS_TO_INFINITY) & (size < np.inf)))
        if before is not None and (grid := self._rewriter.grids.get(name)):
            low, high = grid.span
            if low == 0 and name in self._assignment.network.grids:  # it may stand for a Relu
                low = -math.inf
            # Rounding takes in half a level, and a calibrated range may lie another half beyond.
            slack = grid.scale
            tally.saturated += int(
                np.count_nonzero((before < low - slack) | (before > high + slack))
            )

    def layers(self) -> tuple[LayerAccuracy, ...]:
        """The layer that adds most error first."""
        found = (
            LayerAccuracy(
                tally.name,
                tally.kind,
                tally.added.decibels,
                tally.total.decibels if tally.total.count else None,
                tally.weights_snr_db,
                tally.saturated / max(tally.added.count, 1),
                tally.overflows,
            )
            for tally in self._tallies
            if tally.added.count  # the others lie in a branch that was never taken
        )
        return tuple(sorted(found, key=lambda layer: layer.own_snr_db))

    def outputs(self) -> tuple[OutputAccuracy, ...]:
        return tuple(each.accuracy(name) for name, each in self._outputs.items() if each.count)
