"""Recurrent networks: the checks of their arguments. The arithmetic is in `_cells`."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall, Shape
from dflow.device.operators._cells import ACTIVATIONS, Cell, Function, Gru, Lstm, Weights
from dflow.device.operators._values import Value, constant

Activation = Literal["relu", "sigmoid", "tanh"]
Direction = Literal["forward", "backward", "both"]
_Named = Mapping[str, Operand | None]

_BACKWARD = {"forward": [False], "backward": [True], "both": [False, True]}


def _functions(call: OperatorCall, names: Sequence[str] | None, *default: str) -> list[Function]:
    given = default if names is None else call.items("activations", names, len(default))
    return [ACTIVATIONS[call.choice("an activation", name, ACTIVATIONS)] for name in given]


def _gru(
    call: OperatorCall, size: int, layout: str, activations: Sequence[str] | None, reset_after: bool
) -> Gru:
    return Gru(
        call.integer("hidden_size", size, 1),
        call.choice("layout", layout, ("zrn", "rzn")),
        _functions(call, activations, "sigmoid", "tanh"),
        call.flag("reset_after", reset_after),
    )


def _lstm(call: OperatorCall, size: int, layout: str, activations: Sequence[str] | None) -> Lstm:
    return Lstm(
        call.integer("hidden_size", size, 1),
        call.choice("layout", layout, ("iofg", "ifgo")),
        _functions(call, activations, "sigmoid", "tanh", "tanh"),
    )


def _exact(operand: Operand) -> Value:
    return operand._value.cast(np.float64)


def _check_shapes(
    call: OperatorCall, cell: Cell, lead: Shape, weights: _Named, state: _Named
) -> int:
    """Check shapes, which all start with `lead`. Gives the operations of one time step."""
    batch, features = call.operands[0].shape[-2:]
    rows = len(cell.layout) * cell.size
    shapes = {
        "weight": (rows, features),
        "recurrent_weight": (rows, cell.size),
        "bias": (rows,),
        "recurrent_bias": (rows,),
        "peephole_weight": (3 * cell.size,),
    }
    for name, operand in weights.items():
        call.expect_shape(name, operand, lead + shapes[name])
    for name, operand in state.items():
        call.expect_shape(name, operand, (*lead, batch, cell.size))
    return 2 * math.prod(lead) * batch * rows * (features + cell.size)


def _run_cell(
    call: OperatorCall, cell: Cell, weights: _Named, state: Mapping[str, Operand]
) -> list[Value]:
    call.operations += _check_shapes(call, cell, (), weights, state)
    given = Weights(**{name: _exact(operand) for name, operand in weights.items() if operand})
    return cell.advance(given, list(map(_exact, state.values())), _exact(call.operands[0]))


def _run_sequence(
    call: OperatorCall,
    cell: Cell,
    weights: _Named,
    state: _Named,
    steps: int,
    direction: str,
    return_sequence: bool,
) -> list[Operand]:
    input = call.operands[0]
    if call.integer("steps", steps) != input.shape[0]:
        call.fail(f"steps is {steps}, but the input has {input.shape[0]} along axis 0")
    directions = _BACKWARD[call.choice("direction", direction, _BACKWARD)]
    call.operations += input.shape[0] * _check_shapes(
        call, cell, (len(directions),), weights, state
    )
    shape = (len(directions), input.shape[1], cell.size)
    zeros = constant(0, np.float64).expand(shape[1:])

    def pick(operand: Operand, index: int) -> Value:
        return _exact(operand).apply("Gather", constant(index, np.int64), axis=0)

    passes = [
        (
            Weights(**{name: pick(operand, i) for name, operand in weights.items() if operand}),
            [pick(operand, i) if operand else zeros for operand in state.values()],
            backward,
        )
        for i, backward in enumerate(directions)
    ]
    last, sequence = cell.run(passes, _exact(input))
    results: list[tuple[Value, Shape]] = [(value, shape) for value in last]
    if call.flag("return_sequence", return_sequence):
        results.append((sequence, (input.shape[0], *shape)))
    return [
        call.result(value.reshape(dimensions), dimensions, name=f"output{i}")
        for i, (value, dimensions) in enumerate(results)
    ]


class Recurrent(Family):
    def gru(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        steps: int,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        reset_after: bool = True,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: Literal["zrn", "rzn"] = "zrn",
        activations: Sequence[Activation] | None = None,
        label: str = "",
    ) -> list[Operand]:
        """A GRU over `input` [steps, batch, features]. Other operands start with a direction axis.

        Gives the last hidden state, then with `return_sequence` that of every time step.
        """
        matrices = {"weight": weight, "recurrent_weight": recurrent_weight}
        vectors = {"bias": bias, "recurrent_bias": recurrent_bias}
        state = {"initial_hidden_state": initial_hidden_state}
        call = OperatorCall(self, "gru", label, vectors | state, input=input, **matrices)
        cell = _gru(call, hidden_size, layout, activations, reset_after)
        return _run_sequence(
            call, cell, matrices | vectors, state, steps, direction, return_sequence
        )

    def gru_cell(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        hidden_state: Operand,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        reset_after: bool = True,
        layout: Literal["zrn", "rzn"] = "zrn",
        activations: Sequence[Activation] | None = None,
        label: str = "",
    ) -> Operand:
        """One time step of a GRU on `input` [batch, features]. Gives the new hidden state."""
        matrices = {"weight": weight, "recurrent_weight": recurrent_weight}
        vectors = {"bias": bias, "recurrent_bias": recurrent_bias}
        state = {"hidden_state": hidden_state}
        call = OperatorCall(self, "gru_cell", label, vectors, input=input, **matrices, **state)
        cell = _gru(call, hidden_size, layout, activations, reset_after)
        (hidden,) = _run_cell(call, cell, matrices | vectors, state)
        return call.result(hidden, hidden_state.shape)

    def lstm(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        steps: int,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        peephole_weight: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        initial_cell_state: Operand | None = None,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: Literal["iofg", "ifgo"] = "iofg",
        activations: Sequence[Activation] | None = None,
        label: str = "",
    ) -> list[Operand]:
        """An LSTM over `input` [steps, batch, features]. Other operands start with a direction.

        Gives the last hidden and cell states, then with `return_sequence` every hidden state.
        """
        matrices = {"weight": weight, "recurrent_weight": recurrent_weight}
        vectors = {
            "bias": bias,
            "recurrent_bias": recurrent_bias,
            "peephole_weight": peephole_weight,
        }
        state = {
            "initial_hidden_state": initial_hidden_state,
            "initial_cell_state": initial_cell_state,
        }
        call = OperatorCall(self, "lstm", label, vectors | state, input=input, **matrices)
        cell = _lstm(call, hidden_size, layout, activations)
        return _run_sequence(
            call, cell, matrices | vectors, state, steps, direction, return_sequence
        )

    def lstm_cell(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        hidden_state: Operand,
        cell_state: Operand,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        peephole_weight: Operand | None = None,
        layout: Literal["iofg", "ifgo"] = "iofg",
        activations: Sequence[Activation] | None = None,
        label: str = "",
    ) -> list[Operand]:
        """One time step of an LSTM on `input` [batch, features]. Gives hidden and cell states."""
        matrices = {"weight": weight, "recurrent_weight": recurrent_weight}
        vectors = {
            "bias": bias,
            "recurrent_bias": recurrent_bias,
            "peephole_weight": peephole_weight,
        }
        state = {"hidden_state": hidden_state, "cell_state": cell_state}
        call = OperatorCall(self, "lstm_cell", label, vectors, input=input, **matrices, **state)
        cell = _lstm(call, hidden_size, layout, activations)
        return [
            call.result(value, hidden_state.shape, name=f"output{i}")
            for i, value in enumerate(_run_cell(call, cell, matrices | vectors, state))
        ]
