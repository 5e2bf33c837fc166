"""Runs the device's model beside the float32 one, a layer at a time, and sums their differences.

Only running sums outlive a sample, and only the tensors still needed outlive a layer. (The loss
debugging of `onnxruntime.quantization` keeps every tensor of every sample.)
"""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np
import onnx
from numpy.typing import NDArray

from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.masks import HIDDEN_BELOW
from dflow.device.whole_model.network import last_uses
from dflow.device.whole_model.numerics import Rewriter, on_npu, stored_as, unrounded
from dflow.device.whole_model.partition import Layer
from dflow.device.whole_model.pieces import Piece, Values
from dflow.device.whole_model.report import DB_LIMIT, LayerAccuracy, OutputAccuracy
from dflow.dtypes import ScaleOffset

_ROUNDS_TO_INFINITY: Final = 65520.0  # in float16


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


@dataclass
class _OutputTally:
    energy: _Energy = field(default_factory=_Energy)
    largest_error: float = 0.0
    equal: int = 0
    count: int = 0

    def add(self, expected: NDArray[Any], actual: NDArray[Any]) -> None:
        self.count += max(expected.size, actual.size)
        if expected.shape != actual.shape:
            return
        self.equal += int(np.count_nonzero(expected == actual))
        if expected.dtype.kind == "f":
            expected, actual = expected.astype(np.float64), actual.astype(np.float64)
            self.energy.add(expected, actual)
            errors = np.abs(actual - expected)[np.isfinite(expected)]
            errors = np.nan_to_num(errors, nan=sys.float_info.max)  # as it does for infinities
            self.largest_error = max(self.largest_error, float(errors.max(initial=0)))


class Comparison:
    """Give it samples with `add`, then read `layers` and `outputs`."""

    def __init__(self, assignment: Assignment, encodings: Mapping[str, ScaleOffset]) -> None:
        self._assignment = assignment
        self._encodings = encodings
        self._rewriter = Rewriter(assignment, encodings)
        self._tallies: list[_Tally] = []
        self._outputs = {name: _OutputTally() for name in assignment.network.output_names}
        self._ends = last_uses([layer.inputs + layer.outputs for layer in assignment.layers])
        self._entries = {
            name: self._open_entry(name)
            for name in assignment.network.values
            if assignment.rounds and name in assignment.entering
        }
        self._layers = [self._open_layer(layer) for layer in assignment.layers]

    def _open_entry(self, name: str) -> tuple[Piece, _Tally]:
        self._tallies.append(
            _Tally(name, "transfer" if name in self._assignment.places else "input")
        )
        return self._piece(self._rewriter.entry(name), [on_npu(name)]), self._tallies[-1]

    def _open_layer(self, layer: Layer) -> tuple[Piece, Piece | None, _Tally | None]:
        """The layer in float32, the layer with rounding, and the sums of their differences."""
        assignment = self._assignment
        exact, rounding, tally = self._piece(layer.nodes, layer.outputs), None, None
        if layer.place == "npu":
            produced = [name for name in layer.outputs if name in assignment.produced]
            if assignment.rounds:
                outputs = [*layer.outputs, *map(unrounded, produced)]
                rounding = self._piece(self._rewriter.layer(layer), outputs)
            if produced or assignment.weights(layer):
                tally = _Tally(layer.name, layer.kind, self._weights_snr_db(layer))
                self._tallies.append(tally)
        return exact, rounding, tally

    def _piece(self, nodes: Sequence[onnx.NodeProto], outputs: list[str]) -> Piece:
        return Piece(self._assignment.network, nodes, outputs, self._rewriter.constants)

    def _weights_snr_db(self, layer: Layer) -> float | None:
        """That of the worst among the layer's rounded constants."""
        assignment, arrays = self._assignment, self._rewriter.constants
        found = []
        for weight in assignment.weights(layer).values():
            if weight.bits < 32 and weight.name not in assignment.masks:
                name, energy = weight.name, _Energy()
                exact = arrays[name] if name in arrays else assignment.network.array(name)
                with np.errstate(all="ignore"):
                    energy.add(exact, arrays[stored_as(weight)])
                found.append(energy.decibels)
        return min(found, default=None)

    def add(self, feed: Values) -> dict[str, tuple[int, ...]]:
        """Run one sample, and give the shape that each tensor had."""
        network = self._assignment.network
        # `device` shares an array with `reference` for as long as nothing was rounded on its way.
        reference, device = dict(feed), dict(feed)
        shapes = {name: getattr(value, "shape", ()) for name, value in feed.items()}
        with np.errstate(all="ignore"):
            for index, layer in enumerate(self._assignment.layers):
                self._enter(layer, reference, device)
                self._run_layer(index, layer, reference, device)
                for name in layer.outputs:
                    shapes[name] = getattr(reference[name], "shape", ())
                for name in self._ends[index]:
                    if name not in self._outputs and name not in network.constants:
                        del reference[name], device[name]
                        device.pop(on_npu(name), None)
            for name, tally in self._outputs.items():
                if isinstance(reference.get(name), np.ndarray):
                    tally.add(reference[name], device[name])
        return shapes

    def _enter(self, layer: Layer, reference: Values, device: Values) -> None:
        for name in layer.inputs:
            if name in self._entries and on_npu(name) not in device:
                piece, tally = self._entries[name]
                device.update(piece.run(device))
                given = device[name]
                self._count(tally, name, reference[name], given, given, device[on_npu(name)])

    def _run_layer(self, index: int, layer: Layer, reference: Values, device: Values) -> None:
        exact, rounding, tally = self._layers[index]
        expected = exact.run(reference)
        inputs = exact.inputs(reference)
        if layer.place == "npu":  # judge the layer by what it was given, however wrong that was
            given: Values = {name: device.get(on_npu(name), device[name]) for name in inputs}
        else:
            given = exact.inputs(device)
        if all(given[name] is inputs[name] for name in inputs) or (
            layer.nodes[0].op_type in operators.RANDOM
            and all(given[name].shape == inputs[name].shape for name in inputs)
        ):
            ideal = expected
        else:
            ideal = exact.run(given) if tally or not rounding else {}
        actual = rounding.run(device) if rounding else ideal
        for name in layer.outputs:
            reference[name], device[name] = expected[name], actual[name]
            if tally and self._assignment.network.is_float(name):
                before = actual.get(unrounded(name))
                self._count(tally, name, expected[name], ideal[name], before, actual[name])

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
        if not size.max(initial=0) < _ROUNDS_TO_INFINITY:
            tally.overflows += int(
                np.count_nonzero((size >= _ROUNDS_TO_INFINITY) & (size < np.inf))
            )
        if before is not None and name in self._encodings:
            encoding = self._encodings[name]
            low = (encoding.offset - 0.5) * encoding.scale
            high = low + 2**self._assignment.precision.activation_bits * encoding.scale
            # The top of a calibrated range may lie up to half a level beyond the grid.
            slack = encoding.scale / 2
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
        )
        return tuple(sorted(found, key=lambda layer: layer.own_snr_db))

    def outputs(self) -> tuple[OutputAccuracy, ...]:
        return tuple(
            OutputAccuracy(
                name,
                tally.energy.decibels if tally.energy.count else None,
                tally.largest_error if tally.energy.count else None,
                tally.equal / tally.count,
            )
            for name, tally in self._outputs.items()
            if tally.count
        )
