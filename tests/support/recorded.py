"""A run that has a little of everything that a recording can hold."""

import numpy as np
from support.graphs import PATIENCE, Gate
from support.sensors import at

import dflow as df

VALUES = [
    np.arange(6, dtype=np.float32).reshape(2, 3),
    np.int16(-3),
    df.Tensor.wrap(np.int8([1, 2]), encoding=df.ScaleOffset(0.5, 1)),
    True,
    2**63 - 1,
    0.25,
    "tëxt \ud800",
    b"\0raw",
    bytearray(b"mutable"),
    None,
    {"a": ("pickled", 2**70)},
]


def everything(gate=lambda value: value):
    def fuse(value, setting, samples):
        if isinstance(value, str) and value in ("skip", "fail"):
            return {"skip": df.SKIP}[value]
        return value, f"{setting} {samples}"

    value, setting, sample = df.FlowData(), df.FlowData(), df.FlowData()
    kept = df.pyflow(gate, name="lossy", depth=1, on_full="drop_oldest")(value)
    sides = df.latest(setting, "none"), df.during(sample, max_wait=0)
    return df.FlowGraph(list(df.pyflow(fuse, num_returns=2)(kept, *sides)))


def record_everything(path):
    """Gives what the reader had. `python -m support.recorded PATH` makes a golden file."""
    gate, results = Gate(), []
    with everything(lambda value: gate(value) if repr(value) == "'held'" else value) as graph:
        with graph.stream(record=path, name="golden", on_error="return") as stream:
            for time, value in enumerate([*VALUES, "skip", "fail"]):
                stream.send_to(1, time // 4)
                stream.send(at(10 * time, value))
                results.append(stream.receive(PATIENCE))
                stream.send_to(2, "late", time=10 * time)
                stream.send_to(2, time, time=10 * time + 1)
            stream.interrupt()
            stream.send("held")
            gate.wait_until_entered()
            stream.send("dropped")
            stream.send("last")
            gate.open()
        return results + list(stream)


def plain(results):
    """Results in a form that can be compared, which tells their types apart."""

    def form(value):
        if isinstance(value, Exception):
            return type(value).__name__, value.node
        if isinstance(value, tuple):
            return tuple(map(form, value))
        if isinstance(value, df.Tensor):
            return "Tensor", value.tolist(), value.encoding
        return type(value).__name__, repr(value)

    return [form(result) for result in results]


if __name__ == "__main__":
    import sys

    record_everything(sys.argv[1])
