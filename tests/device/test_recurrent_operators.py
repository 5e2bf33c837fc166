"""GRU and LSTM against their equations in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.device_graphs import assert_matches, evaluate

from dflow.device import create_context

FUNCTIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


def gru_step(x, state, p, layout, activations, reset_after):
    (h,), (f, g) = state, (FUNCTIONS[name] for name in activations)
    i = dict(zip(layout, np.split(x @ p["weight"].T + p.get("bias", 0), 3, 1), strict=True))

    def remembered(source, gate):
        every = source @ p["recurrent_weight"].T + p.get("recurrent_bias", 0)
        return np.split(every, 3, 1)[layout.index(gate)]

    z, r = f(i["z"] + remembered(h, "z")), f(i["r"] + remembered(h, "r"))
    n = g(i["n"] + (r * remembered(h, "n") if reset_after else remembered(r * h, "n")))
    return [z * h + (1 - z) * n]


def lstm_step(x, state, p, layout, activations):
    (h, c), (f, g, k) = state, (FUNCTIONS[name] for name in activations)
    total = x @ p["weight"].T + h @ p["recurrent_weight"].T
    total = total + p.get("bias", 0) + p.get("recurrent_bias", 0)
    gate = dict(zip(layout, np.split(total, 4, 1), strict=True))
    pi, po, pf = np.split(p.get("peephole_weight", np.zeros(3)), 3)
    new = f(gate["f"] + pf * c) * c + f(gate["i"] + pi * c) * g(gate["g"])
    return [f(gate["o"] + po * c) * k(new), new]


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@settings(max_examples=settings().max_examples // 3)
@given(seed=st.integers(0, 2**32 - 1), direction=st.sampled_from(["forward", "backward", "both"]))
def test_sequences_and_cells_follow_their_equations(kind, seed, direction):
    rng = np.random.default_rng(seed)
    steps, batch, features, size = rng.integers(1, 4, 4)
    dtype, directions = rng.choice(["float32", "float16"]), 1 + (direction == "both")
    if kind == "gru":
        step, states = gru_step, ["initial_hidden_state"]
        options = {"layout": rng.choice(["zrn", "rzn"]), "reset_after": rng.random() < 0.5}
    else:
        step, states = lstm_step, ["initial_hidden_state", "initial_cell_state"]
        options = {"layout": rng.choice(["iofg", "ifgo"])}
    options["activations"] = rng.choice(list(FUNCTIONS), len(states) + 1).tolist()
    rows = len(options["layout"]) * size
    optional = {"bias": [rows], "recurrent_bias": [rows]} | {name: [batch, size] for name in states}
    optional |= {"peephole_weight": [3 * size]} if kind == "lstm" else {}
    shapes = {"weight": [rows, features], "recurrent_weight": [rows, size]}
    shapes |= {name: shape for name, shape in optional.items() if rng.random() < 0.7}
    given = {n: rng.uniform(-1, 1, [directions, *s]).astype(dtype) for n, s in shapes.items()}
    x = rng.uniform(-1, 1, (steps, batch, features)).astype(dtype)

    def start(d):
        p = {name: array[d].astype(float) for name, array in given.items()}
        return p, [p.pop(name, np.zeros((batch, size))) for name in states]

    last, sequence = [], np.zeros((steps, directions, batch, size))
    for d in range(directions):
        p, state = start(d)
        for t in range(steps)[:: -1 if d or direction == "backward" else 1]:
            state = step(x[t], state, p, **options)
            sequence[t, d] = state[0]
        last.append(state)
    p, state = start(0)

    def build(b, x_operand, *operands):
        named = dict(zip(given, operands, strict=True))
        how = {"direction": direction, "return_sequence": True, "hidden_size": size, **options}
        whole = getattr(b, kind)(x_operand, steps=steps, **named, **how)
        first = {name.removeprefix("initial_"): s for name, s in zip(states, state, strict=True)}
        named = {name: b.constant(array, dtype) for name, array in (p | first).items()}
        one = getattr(b, f"{kind}_cell")(b.constant(x[0]), hidden_size=size, **named, **options)
        return whole + (one if kind == "lstm" else [one])

    with create_context() as context:
        results = evaluate(context, build, x, *given.values())
    expected = [*np.swapaxes(last, 0, 1), sequence, *step(x[0], state, p, **options)]
    for result, wanted in zip(results, expected, strict=True):
        assert_matches(result, wanted)
