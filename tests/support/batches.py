"""Runs items through a DynamicBatch when all are waiting at once, so that its batches are known."""

import numpy as np
from support.onnx_models import from_text

import dflow as df


def all_at_once(node, items, **constants):
    """The results or errors for those tuples of inputs, and the closed graph."""
    ports = node(*(df.FlowData() for _ in items[0]), **constants)
    with df.FlowGraph([*ports] if isinstance(ports, tuple) else [ports], workers=0) as graph:
        return list(graph.map(*zip(*items, strict=True), on_error="return")), graph


def batched(function, items, *, outputs=1, **settings):
    """The results, and the arguments of each call."""
    calls = []

    def note(*arguments):
        calls.append(arguments)
        return function(*arguments)

    node = df.pyflow(note, num_returns=outputs, batch=df.DynamicBatch(**settings))
    return all_at_once(node, items)[0], calls


def rows(*lengths, dtype=int):
    return [(np.arange(1, length + 1, dtype=dtype),) for length in lengths]


def detector(count="boxes"):
    """Lists the positive values of its whole batch."""
    return from_text(f"""
        detector (float[batch, 3] x) => (float[{count}, 1] found) {{
            zero = Constant<value = float {{0}}>()
            positive = Greater(x, zero)
            flat = Constant<value = int64[1] {{-1}}>()
            wanted = Reshape(positive, flat)
            values = Compress(x, wanted)
            one = Constant<value = int64[1] {{1}}>()
            found = Unsqueeze(values, one)
        }}""")


def halving(length="half"):
    """Keeps every second sample."""
    return from_text(f"""
        halving (float[batch, time] x) => (float[batch, {length}] y) {{
            start = Constant<value = int64[1] {{0}}>()
            end = Constant<value = int64[1] {{1000000}}>()
            axis = Constant<value = int64[1] {{1}}>()
            step = Constant<value = int64[1] {{2}}>()
            y = Slice(x, start, end, axis, step)
        }}""")


def positional(most):
    """Adds each token's position, and so fails for more than `most` tokens."""
    text = """
        positional (float[batch, time] x) => (float[batch, time] y) {
            start = Constant<value = int64[1] {0}>()
            end = Shape<start = 1>(x)
            own = Slice(positions, start, end)
            y = Add(x, own)
        }"""
    return from_text(text, positions=np.arange(most, dtype=np.float32))
