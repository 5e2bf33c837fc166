"""`max_age`, and what a node does about calls that cannot finish in time."""

import asyncio
import time

import numpy as np
import pytest
from support.ailments import node_stats
from support.callers import SHAPES, Gate, graph_from, shaped
from support.graphs import PATIENCE, chain, counts, same, until

import dflow as df


def outcome(future):
    error = future.exception(PATIENCE)
    return future.result() if error is None else getattr(error, "reason", type(error))


@pytest.mark.parametrize(
    "shape", [each for each in SHAPES if each not in ("generator", "replicas")]
)
def test_old_messages_are_dropped_and_started_work_is_delivered(shape):
    with Gate() as gate, shaped(shape, gate, max_age=5) as graph:
        graph.start()
        set_clock = graph._runtime.set_clock
        set_clock(0)
        futures = [graph.submit(0)]
        gate.wait_until_entered()
        futures += graph.submit(1), graph.submit(2)
        set_clock(2)
        futures.append(graph.submit(3))
        set_clock(6)
        gate.open()
        results = [outcome(future) for future in futures]
    assert (results[0], results[3], gate.seen) == (0, 3, [0, 3])
    assert node_stats(graph).dropped == 2
    if shape != "in a generator":  # whose gather makes an empty list of a drop
        assert results[1:3] == ["dropped", "dropped"]


@pytest.mark.parametrize("kind", ["function", "native", "async", "nested", "timed"])
def test_age_counts_from_the_entry_to_the_graph(kind):
    async def later(value):
        return value

    wire = {
        "function": df.pyflow(same, max_age=0.001),
        "native": lambda port: df.ops.cast(port, np.float32, max_age=0.001),
        "async": df.pyflow(later, max_age=0.001),
        "nested": df.pyflow(chain(same, max_age=0.001)),
        "timed": df.pyflow(same, max_age=0.001, call_timeout=PATIENCE),
    }[kind]
    slow = df.pyflow(lambda value: time.sleep(0.005) or value)
    with graph_from(lambda port: wire(slow(port))) as graph:
        assert list(graph.map([np.ones(1)] * 3)) == []
    assert counts(graph) == {"fed": 3, "dropped": 3}


def test_a_batch_drops_from_all_its_streams():
    gate = Gate()
    with gate, chain(gate, max_age=5, batch=df.DynamicBatch(4)) as graph:
        graph.start()
        graph._runtime.set_clock(0)
        graph.submit(0)
        gate.wait_until_entered()
        streams = [graph.stream() for _ in range(4)]
        for moment, stream in zip([0, 0, 2, 0], streams, strict=True):
            graph._runtime.set_clock(moment)
            stream.send(moment), stream.end()
        graph._runtime.set_clock(6)
        gate.open()
        assert [list(stream) for stream in streams] == [[], [], [2], []]


def test_a_drop_for_age_keeps_a_join_in_step():
    gate, source = Gate(), df.FlowData()
    picky = df.pyflow(same, max_age=5)(df.pyflow(gate)(source))
    with gate, df.FlowGraph([df.pyflow(lambda a, b: (a, b))(picky, source)]) as graph:
        graph.start()
        graph._runtime.set_clock(0)
        old = graph.submit("old")
        graph._runtime.set_clock(6)
        new = graph.submit("new")
        gate.open()
        assert (outcome(old), outcome(new)) == ("dropped", ("new", "new"))


USUAL = 0.4  # seconds that the node is known to take


class Busy:
    """A node that has been measured, and is now held in a call."""

    def __init__(self, wire=lambda node, port: node(port), **options):
        self.gate = Gate(closed_to=["held"])
        node = df.pyflow(self.call, name="node", **options)
        self.graph = graph_from(lambda port: wire(node, port))

    def call(self, value):
        time.sleep(USUAL if value == "usual" else 0)
        return self.gate(value)

    def __enter__(self):
        list(self.graph.map(["usual"] * 2))
        self.graph.submit("held")
        self.gate.wait_until_entered()
        del self.gate.seen[:]
        return self.graph, self.gate

    def __exit__(self, *error):
        self.gate.open()
        self.graph.close()


@pytest.mark.parametrize("depth", [1, 128])
def test_a_call_that_cannot_finish_makes_way_and_times_out_no_earlier(depth):
    async def main(graph, gate):
        began = time.monotonic()
        hopeless = asyncio.ensure_future(graph.acall("hopeless", timeout=USUAL))
        other = asyncio.ensure_future(graph.acall("other", timeout=PATIENCE))
        await asyncio.sleep(0)
        gate.open()
        assert await other == "other"
        with pytest.raises(TimeoutError):
            await hopeless
        assert time.monotonic() - began >= USUAL - 0.001

    with Busy(depth=depth) as (graph, gate):
        asyncio.run(main(graph, gate))
        assert gate.seen == ["other"]
    assert counts(graph) == {"fed": 5, "delivered": 4, "cancelled": 1}


def test_it_makes_way_for_a_stream_too_and_says_so():
    with Busy() as (graph, gate):
        hopeless = graph.submit("hopeless", timeout=USUAL)
        stream = graph.stream()
        stream.send("one")
        stream.send("two")
        gate.open()
        assert [stream.receive(PATIENCE), stream.receive(PATIENCE)] == ["one", "two"]
        assert outcome(hopeless) is TimeoutError
        assert gate.seen == ["one", "two"]
        assert "'node' is overloaded, and has passed over 1 call" in graph.explain()


def test_it_runs_if_no_other_could_finish_either():
    with Busy() as (graph, gate):
        futures = [graph.submit(value, timeout=USUAL) for value in "ab"]
        gate.open()
        assert [outcome(future) for future in futures] == ["a", "b"]


def test_the_time_of_later_nodes_counts():
    gate = Gate(closed_to=["held"])

    def first(value):
        time.sleep(0.001)
        return gate(value)

    with chain(first, lambda value: time.sleep(USUAL * (value == "usual"))) as graph, gate:
        list(graph.map(["usual"] * 2))
        graph.submit("held")
        gate.wait_until_entered()
        graph.submit("hopeless", timeout=USUAL / 2)
        graph.submit("other")
        gate.open()
        until(lambda: "other" in gate.seen)
    assert "hopeless" not in gate.seen


def test_so_does_the_wait_in_their_queues():
    first, second = Gate(closed_to=["held"]), Gate(closed_to=["queued"])
    nodes = [lambda value: time.sleep(0.001) or first(value)]
    nodes.append(lambda value: time.sleep(USUAL * (value == "usual")) or second(value))
    with chain(*nodes) as graph, first, second:
        list(graph.map(["usual"] * 2))
        for value in [*["queued"] * 20, "held"]:
            graph.submit(value)
        first.wait_until_entered()
        graph.submit("hopeless", timeout=10 * USUAL)
        graph.submit("other")
        first.open()
        until(lambda: "other" in first.seen)
    assert "hopeless" not in first.seen


def test_a_call_that_was_passed_over_times_out_though_the_graph_closes():
    with Busy() as (graph, gate):
        hopeless = graph.submit("hopeless", timeout=USUAL)
        graph.submit("other")
    assert outcome(hopeless) is TimeoutError and gate.seen == ["other"]
