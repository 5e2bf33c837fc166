"""A lone transaction in a graph of small functions keeps no books, and nobody can tell."""

import weakref

import numpy as np
import pytest
from support.callers import Client, Gate, by_call, by_map, outcome
from support.graphs import PATIENCE, counts, until, until_freed

import dflow as df

NAMES = ["a", "b", "c", "d"]
every_place = pytest.mark.parametrize("place", NAMES)
both_shapes = pytest.mark.parametrize("shape", ["chain", "diamond"])
both_ways = pytest.mark.parametrize("way", [by_call, by_map])


class Token:
    pass


def build(shape, place=None, act=None):
    """Each node gives its first input. The one at `place` gives `act` of it, unless it is 0."""

    def node(name):
        def function(value, *_):
            return act(value) if name == place and value else value

        return df.pyflow(function, name=name)

    a, b, c, d = map(node, NAMES)
    first = a(df.FlowData())
    graph = df.FlowGraph([d(c(b(first))) if shape == "chain" else d(b(first), c(first))])
    make_short(graph, 0)
    return graph


def make_short(graph, *inputs):
    def are_short():
        for _ in range(50):
            graph(*inputs)
        steps = graph._runtime.snapshot().steps
        return all(state.is_short for step, state in steps.items() if step.kind == "call")

    until(are_short)


def test_the_values_on_the_way_are_freed_by_its_end():
    made = []

    def make(_):
        token = Token()
        made[:] = [weakref.ref(token)]
        return token

    first = df.pyflow(make)(df.FlowData())
    sizes = df.pyflow(lambda _: 0)(first), df.pyflow(lambda _: 0)(first)
    with df.FlowGraph([df.pyflow(max)(*sizes)]) as graph:
        make_short(graph, 0)
        for _ in graph.map(range(20)):
            until_freed(lambda: made[0]() is None)


@both_shapes
@both_ways
def test_the_counts_and_headers_are_those_of_any_transaction(shape, way):
    with build(shape, "b", lambda _: df.current_info().transaction_id) as graph:
        fed = graph.stats().fed
        assert way(graph, [1] * 100) == list(range(fed + 1, fed + 101))
        assert counts(graph) == {"fed": fed + 100, "delivered": fed + 100}
        assert [graph.stats().nodes[name].calls for name in NAMES] == [fed + 100] * 4


@both_shapes
@both_ways
@every_place
def test_an_error_a_skip_or_a_header_ends_as_it_always_does(shape, way, place):
    def act(value):
        if value == "header":
            return df.FlowMsg(value, df.FlowInfo(start_time=5))
        return df.SKIP if value == "skip" else 1 // 0

    with build(shape, place, act) as graph:
        fed = graph.stats().fed
        results = way(graph, [0, 0, "skip", 0, "error", 0, "header", 0])
        error = outcome(graph, "error")
        assert error.startswith("ZeroDivisionError")
        assert results == [0, 0, "skipped", 0, error, 0, "header", 0]
        assert counts(graph) == {"fed": fed + 9, "delivered": fed + 6, "skipped": 1, "failed": 2}
        assert graph.stats().nodes[place].failed == 2


@both_shapes
@both_ways
@every_place
def test_whoever_looks_meanwhile_sees_it_where_it_is(shape, way, place):
    with Gate() as gate, build(shape, place, gate) as graph:
        fed = graph.stats().fed
        client = Client(way, graph, [0, 0, "held", 0])
        gate.wait_until_entered()
        assert counts(graph) == {"fed": fed + 3, "delivered": fed + 2, "in_flight": 1}
        assert f"Node {place!r} is running" in graph.explain()
        later = graph.submit(0)
        until(lambda: graph.stats().nodes[place].queued == 1)  # those before it carry on
        gate.open()
        assert (client.result(), later.result(PATIENCE)) == ([0, 0, "held", 0], 0)
        assert [graph.stats().nodes[name].calls for name in NAMES] == [fed + 5] * 4


@every_place
def test_closing_cancels_it(place):
    with Gate() as gate:
        graph = build("diamond", place, gate)
        client = Client(graph, "held")
        gate.wait_until_entered()
        graph.close(drain=False, timeout=0)
    with pytest.raises(df.GraphClosed):
        client.result()


def test_a_branch_that_blocks_does_not_keep_the_other_from_running():
    with Gate(closed_to=["held"]) as gate:
        source = df.FlowData()
        waits = df.pyflow(lambda value: value and gate(value))(source)
        opens = df.pyflow(lambda value: value and gate.open())(source)
        with df.FlowGraph([waits, opens]) as graph:
            make_short(graph, 0)
            assert graph("held") == ("held", None)


def test_an_array_with_several_consumers_reaches_each_read_only():
    def is_writable(array):
        return array.flags.writeable

    shared, own = df.FlowData(), df.FlowData()
    outputs = [df.pyflow(is_writable)(port) for port in (shared, shared, own)]
    with df.FlowGraph(outputs) as graph:
        arrays = np.zeros(1), np.zeros(1)
        make_short(graph, *arrays)
        assert graph(*arrays) == (False, False, True)
        assert set(graph.map([arrays[0]] * 9, [arrays[1]] * 9)) == {(False, False, True)}
