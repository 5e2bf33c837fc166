"""One time step of a GRU or an LSTM, in float64, and a run of them.

ONNX's own GRU and LSTM are not used: their output peephole reads the new cell state where WebNN's
reads the old one, and ONNX Runtime approximates their activations.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dflow.device.operators._numerics import sigmoid
from dflow.device.operators._values import Value, concatenate, scan

Function = Callable[[Value], Value]

ACTIVATIONS: dict[str, Function] = {
    "relu": lambda x: x.apply("Max", 0),
    "sigmoid": sigmoid,
    "tanh": lambda x: x.apply("Tanh"),
}


@dataclass(frozen=True)
class Weights:
    """The parameters of one direction, under their operands' names."""

    weight: Value
    recurrent_weight: Value
    bias: Value | None = None
    recurrent_bias: Value | None = None
    peephole_weight: Value | None = None


def _affine(x: Value, weight: Value, bias: Value | None) -> Value:
    product = x.apply("MatMul", weight.transpose([1, 0]))
    return product if bias is None else product + bias


@dataclass(frozen=True)
class Cell:
    """A kind of cell. `layout` has one letter for each gate, in the order of the weights' rows."""

    size: int
    layout: str
    activations: Sequence[Function]

    def _part(self, x: Value, gate: str, axis: int = -1, layout: str | None = None) -> Value:
        start = (layout or self.layout).index(gate) * self.size
        return x.slice(axis, start, start + self.size)

    def _advance(self, weights: Weights, state: list[Value], projected: Value) -> list[Value]:
        raise NotImplementedError

    def advance(self, weights: Weights, state: list[Value], x: Value) -> list[Value]:
        return self._advance(weights, state, _affine(x, weights.weight, weights.bias))

    def run(
        self, passes: Sequence[tuple[Weights, list[Value], bool]], x: Value
    ) -> tuple[list[Value], Value]:
        """Run each (weights, first state, backward) over `x`, joining them on the batch axis.

        Gives the last state and the hidden state of every time step.
        """
        runs = [
            scan(
                functools.partial(self._advance, w),
                state,
                _affine(x, w.weight, w.bias),
                backward=back,
            )
            for w, state, back in passes
        ]
        parts = zip(*(last for last, _ in runs), strict=True)
        return [concatenate(part, 0) for part in parts], concatenate([h for _, h in runs], 1)


@dataclass(frozen=True)
class Gru(Cell):
    reset_after: bool

    def _advance(self, weights: Weights, state: list[Value], projected: Value) -> list[Value]:
        (hidden,) = state
        gate_function, candidate_function = self.activations

        def gate(name: str, source: Value) -> Value:
            bias = weights.recurrent_bias and self._part(weights.recurrent_bias, name)
            return _affine(source, self._part(weights.recurrent_weight, name, 0), bias)

        update, reset = (gate_function(self._part(projected, g) + gate(g, hidden)) for g in "zr")
        memory = reset * gate("n", hidden) if self.reset_after else gate("n", reset * hidden)
        candidate = candidate_function(self._part(projected, "n") + memory)
        return [update * hidden + (update.like(1) - update) * candidate]


class Lstm(Cell):
    def _advance(self, weights: Weights, state: list[Value], projected: Value) -> list[Value]:
        hidden, cell = state
        gate_function, candidate_function, output_function = self.activations
        total = projected + _affine(hidden, weights.recurrent_weight, weights.recurrent_bias)

        def gate(name: str) -> Value:
            x = self._part(total, name)
            if weights.peephole_weight is not None:
                x = x + cell * self._part(weights.peephole_weight, name, layout="iof")
            return gate_function(x)

        new_cell = gate("f") * cell + gate("i") * candidate_function(self._part(total, "g"))
        return [gate("o") * output_function(new_cell), new_cell]
