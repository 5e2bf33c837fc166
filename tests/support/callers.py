"""Shapes of graph that all compute one function, and clients that use them from other threads."""

import asyncio
import contextlib
import ctypes
import signal
import threading
from concurrent.futures import wait

import pytest
from support import graphs
from support.graphs import PATIENCE, in_thread, same, until

import dflow as df

_libc = ctypes.CDLL(None)
SANITIZED = hasattr(_libc, "__asan_init") or hasattr(_libc, "__tsan_init")
SIGNAL = signal.SIGUSR1

SHAPES = [
    "chain",
    "fan-out",
    "generator",
    "in a generator",
    "replicas",
    "batch",
    "nested",
    "thread",
]
every_shape = pytest.mark.parametrize("shape", SHAPES)
cold_and_warmed = pytest.mark.parametrize("warmed", [False, True], ids=["cold", "warmed"])


def wire(shape, function, port, name="node", **options):
    """A port that gives `function` of each value. Its node has `name` and `options`."""

    def node(body, **defaults):
        return df.pyflow(body, name=name, **{**defaults, **options})

    def once(value):
        yield value

    def only(port):
        return df.pyflow(lambda items: items[0] if items else df.SKIP)(df.gather(port))

    def call(value):
        return function(value)

    if shape == "chain":
        return df.pyflow(same)(node(call)(df.pyflow(same)(port)))
    if shape == "fan-out":
        return df.pyflow(lambda result, _: result)(node(call)(port), df.pyflow(same)(port))
    if shape == "generator":
        return only(node(call)(df.pyflow(once)(port)))
    if shape == "in a generator":
        return only(node(lambda value: (yield function(value)))(port))
    if shape == "batch":
        batch = df.DynamicBatch(4, isolate_errors=True)
        port = node(lambda values: [function(value) for value in values], batch=batch)(port)
    elif shape == "nested":
        inner = df.pyflow(call, name="inner", replicas=options.get("replicas", 1))
        port = node(df.FlowGraph([df.pyflow(same)(inner(df.FlowData()))]))(port)
    elif shape == "replicas":
        port = node(call, replicas=3)(port)
    else:
        port = node(call, run_on=shape)(port)
    return df.pyflow(same)(port)


def graph_from(build, **options):
    """The graph whose output is `build(graph.source)`."""
    source = df.FlowData()
    graph = df.FlowGraph([build(source)], **options)
    graph.source = source
    return graph


def shaped(shape, function, warmed=False, graph=None, **options):
    """With `warmed`, it has been called with 0 until its node counts as short, if it can."""
    built = graph_from(lambda port: wire(shape, function, port, **options), **graph or {})
    if warmed:
        warm(built, *([] if shape in ("nested", "thread", "process") else ["node"]))
    return built


def warm(graph, *names, value=0):
    """Run it until the nodes of these names count as short."""

    def are_short():
        list(graph.map([value] * 40))
        steps = graph._runtime.snapshot().steps
        return all(any(s.is_short for step, s in steps.items() if step.name == n) for n in names)

    until(are_short)


class Gate(graphs.Gate):
    """Opens at the end of its `with` block, so that a failed test leaves no node waiting."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()


class Client:
    """Calls a function on a thread of its own."""

    def __init__(self, function, *args):
        self._future = in_thread(function, *args)

    def result(self):
        assert wait([self._future], PATIENCE).done, "the client still waits"
        return self._future.result()


def outcome(get, *args):
    """The result, "skipped" or "dropped", or the repr of what the node raised."""
    try:
        result = get(*args)
    except (df.NodeError, df.NoResult) as error:
        result = error
    if isinstance(result, df.NodeError):
        return repr(result.__cause__)
    return result.reason if isinstance(result, df.NoResult) else result


def by_call(graph, values):
    return [outcome(graph, value) for value in values]


def by_submit(graph, values):
    return [outcome(future.result, PATIENCE) for future in [graph.submit(v) for v in values]]


def by_acall(graph, values):
    async def main():
        calls = [graph.acall(value, timeout=PATIENCE) for value in values]
        return await asyncio.gather(*calls, return_exceptions=True)

    return [outcome(same, result) for result in asyncio.run(main())]


def by_map(graph, values):
    return [outcome(same, result) for result in graph.map(values, on_error="return")]


def by_map_unordered(graph, values):
    pairs = sorted(graph.map_unordered(values, on_error="return"), key=lambda pair: pair[0])
    assert [index for index, _ in pairs] == list(range(len(values)))
    return [outcome(same, result) for _, result in pairs]


def by_stream(graph, values):
    with graph.stream(on_error="return") as stream:
        for value in values:
            stream.send(value)
    return [outcome(same, result) for result in stream]


WAYS = [by_call, by_submit, by_acall, by_map, by_map_unordered, by_stream]


def serve(graph, values_of, several=True, ways=WAYS):
    """The outcomes of `values_of(n)` for the nth way in: all at once, or one after another."""
    if not several:
        return [way(graph, values_of(n)) for n, way in enumerate(ways)]
    clients = [Client(way, graph, values_of(n)) for n, way in enumerate(ways)]
    return [client.result() for client in clients]


def fetched(graph, count):
    results = [graph.fetch(timeout=PATIENCE * 1000) for _ in range(count)]
    assert [code for _, code in results] == [0] * count
    return [values[0] for values, _ in results]


def abandon(graph, value, gate):
    """Make a call that stays in `gate`, and give it up."""
    future = graph.submit(value)
    gate.wait_until_entered()
    assert future.cancel()


@contextlib.contextmanager
def handling(handler):
    before = signal.signal(SIGNAL, handler)
    try:
        yield
    finally:
        signal.signal(SIGNAL, before)


def signal_main_thread():
    signal.pthread_kill(threading.main_thread().ident, SIGNAL)
