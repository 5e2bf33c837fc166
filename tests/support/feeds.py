"""Helpers for tests that feed and fetch."""

import threading
import time
from typing import NamedTuple

import dflow as df
from dflow import flow_func as ff
from dflow.errors import QUEUE_EMPTY

EOS, SEG = 1, 2
WAIT_MS = 10_000
WAIT = WAIT_MS / 1000


class Fetched(NamedTuple):
    """`value` is a list or a number, or None for an empty message or an error."""

    value: object
    id: int
    times: tuple[int, int] = (0, 0)
    flags: int = 0
    code: int = 0


def identity(value):
    return value


def feed(graph, port, value, times=(0, 0), flags=0, id=0):
    """Feed a tensor, or with None an empty EOS."""
    info = df.FlowInfo(*times, flags, id)
    assert graph.feed_data({} if value is None else {port: value}, info, WAIT_MS) == 0


def fetch(graph, indexes=None, timeout=WAIT_MS):
    tensors, info, code = graph.fetch_data(indexes, timeout)
    value = tensors[0].tolist() if tensors else None
    times = info.start_time, info.end_time
    return Fetched(value, info.transaction_id, times, info.flow_flags, code)


def fetch_waiting(graph, indexes=None):
    """All that a graph with workers=0 has produced."""
    results = []
    while (result := fetch(graph, indexes, 0)).code != QUEUE_EMPTY:
        results.append(result)
        assert len(results) < 10_000, result
    return results


def until(condition):
    """Wait for a state of a graph that no event announces."""
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Gate:
    """A function that records its arguments, and holds each call until it is opened."""

    def __init__(self):
        self.seen = []
        self._entered, self._opened = threading.Event(), threading.Event()

    def __call__(self, *values):
        self.seen.append(values if len(values) > 1 else values[0])
        self._entered.set()
        assert self._opened.wait(WAIT)
        return values[0]

    def wait_until_entered(self):
        assert self._entered.wait(WAIT)

    def open(self):
        self._opened.set()


def udf_point(function, ports="i0,o0"):
    """A process point that calls `function(context, messages)`; None stands for success."""

    class Udf:
        @ff.proc_wrapper(ports)
        def run(self, context, messages):
            return function(context, messages) or 0

    return df.FuncProcessPoint(py_func=Udf)


def node_of(point, inputs=1, outputs=1, **options):
    node = df.FlowNode(inputs, outputs).options(**options)
    node.add_process_point(point)
    return node


def udf(function, ports="i0,o0", **options):
    return node_of(udf_point(function, ports), ports.count("i"), ports.count("o"), **options)


def forward(context, messages):
    return context.set_output(0, messages[0])
