"""Which context variables a node sees, and who sees what it sets."""

import asyncio
import contextvars
import itertools

import numpy as np
import pytest
from support.callers import (
    SHAPES,
    WAYS,
    Client,
    Gate,
    by_call,
    by_map,
    cold_and_warmed,
    every_shape,
    fetched,
    graph_from,
    shaped,
    wire,
)
from support.graphs import PATIENCE, until

import dflow as df

who = contextvars.ContextVar("who", default=None)
COPIES = {"copy_context": True}


def as_caller(name, function, *args):
    """What the function gives in a context where `who` is `name`, which it must leave so."""

    def run():
        who.set(name)
        result = function(*args)
        assert who.get() == name
        return result

    return contextvars.Context().run(run)


def by_feed(graph, values):
    assert not any(graph.feed({graph.source: value}) for value in values)
    return fetched(graph, len(values))


def look(_):
    return who.get()


def swap(_):
    before = who.get()
    who.set("node")
    return before


@every_shape
@cold_and_warmed
def test_a_node_neither_reads_nor_writes_its_caller_s_context(shape, warmed):
    with as_caller("caller", shaped, shape, swap, warmed) as graph:
        for way in *WAYS, by_feed:
            seen = set(as_caller("caller", way, graph, range(12)))
            # A thread keeps its own context, and the items of a batch are in one call.
            assert seen <= ({None, "node"} if shape in ("thread", "batch") else {None})


@cold_and_warmed
def test_a_pool_node_sees_nothing_that_the_node_before_it_set(warmed):
    with graph_from(lambda port: df.pyflow(look)(df.pyflow(swap)(port))) as graph:
        by_call(graph, range(200 * warmed))
        for way in WAYS:
            assert way(graph, range(12)) == [None] * 12


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.0.0", reason="it is thread-local")
@every_shape
def test_errstate_around_a_call_never_changes_the_answer(shape):
    with np.errstate(divide="raise"), shaped(shape, lambda _: np.geterr()["divide"]) as graph:
        assert set(by_call(graph, range(100))) == {"warn"}


@pytest.mark.parametrize(
    ("run_on", "later"), [("pool", [None, None]), ("thread", ["made", "node"])]
)
def test_a_constructor_starts_empty_and_only_a_thread_keeps_what_it_set(run_on, later):
    @df.pyflow(run_on=run_on)
    class Node:
        def __init__(self):
            self.saw = who.get()
            who.set("made")

        def __call__(self, value):
            return self.saw, swap(value)

    with graph_from(Node.fnode()) as graph:
        assert as_caller("caller", by_call, graph, [0, 0]) == [(None, each) for each in later]


def test_without_workers_a_node_runs_in_its_caller_s_context():
    with graph_from(df.pyflow(look), workers=0) as graph:
        assert as_caller("caller", graph, 0) == "caller"


def own_name(name):
    token = who.set(name)
    try:
        for _ in range(400):
            yield who.get()
    finally:
        who.reset(token)  # raises in any other context


@pytest.mark.parametrize("run_on", ["pool", "thread"])
@pytest.mark.parametrize("options", [{}, {"independent_calls": True}, COPIES], ids=str)
@cold_and_warmed
def test_a_generator_keeps_one_context_for_life(run_on, options, warmed, caplog):
    def read_in_step():
        left = graph.map(["left"])
        assert next(left) == "left"
        rows = list(zip(graph.map("ab"), graph.map("cd"), strict=True))
        left.close()
        return rows

    replicas = 1 if "independent_calls" in options else 5
    with graph_from(df.pyflow(own_name, run_on=run_on, replicas=replicas), **options) as graph:
        list(graph.map(range(10 * warmed)))
        assert as_caller("caller", read_in_step) == [("a", "c")] * 400 + [("b", "d")] * 400
        unfinished = graph.map("e")
        assert next(unfinished) == "e"
    assert not caplog.records


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "batch"])
@cold_and_warmed
def test_with_copy_context_each_transaction_sees_a_copy_of_its_caller_s(shape, warmed):
    with shaped(shape, swap, warmed, COPIES) as graph:
        ways = {way.__name__: way for way in (*WAYS, by_feed)}
        clients = {n: Client(as_caller, n, way, graph, range(12)) for n, way in ways.items()}
        assert {n: client.result() for n, client in clients.items()} == {n: [n] * 12 for n in ways}


def test_with_copy_context_each_task_has_its_own():
    async def task(name):
        who.set(name)
        return await graph.acall(0), who.get()

    async def main():
        return await asyncio.gather(*map(task, range(300)))

    with graph_from(df.pyflow(swap, depth=2), **COPIES) as graph:
        assert asyncio.run(main()) == [(name, name) for name in range(300)]


def test_the_copy_is_taken_when_the_call_is_made():
    def submit_then_change():
        futures = [graph.submit(0), graph.submit(1)]
        token = who.set("later")
        gate.open()
        results = [future.result(PATIENCE) for future in futures]
        who.reset(token)
        return results

    gate = Gate()
    with graph_from(lambda port: df.pyflow(look)(df.pyflow(gate)(port)), **COPIES) as graph, gate:
        assert as_caller("caller", submit_then_change) == ["caller"] * 2


@pytest.mark.parametrize("shape", ["chain", "generator", "in a generator", "replicas", "thread"])
@cold_and_warmed
def test_what_a_node_sets_follows_its_path_and_a_join_takes_its_first_input_s(shape, warmed):
    def add(suffix):
        return lambda _: who.set(f"{who.get()} {suffix}") and who.get()

    def build(port):
        port = df.pyflow(add("top"))(port)
        left = df.pyflow(look)(wire("chain", add("left"), port, name="left"))
        right = wire(shape, add("right"), port)
        return df.pyflow(lambda left, right: (left, right, who.get()))(left, right)

    with graph_from(build, **COPIES) as graph:
        by_call(graph, range(200 * warmed))
        expected = "me top left", "me top right", "me top left"
        for way in by_call, by_map:
            assert as_caller("me", way, graph, range(12)) == [expected] * 12


def test_what_a_generator_sets_goes_with_each_of_its_results():
    def numbered(count):
        for number in range(count):
            who.set(number)
            yield number

    with graph_from(lambda port: df.pyflow(swap)(df.pyflow(numbered)(port)), **COPIES) as graph:
        assert list(graph.map([300, 2])) == list(itertools.chain(range(300), range(2)))


def test_a_dynamic_batch_sees_the_context_of_its_first_message():
    gate = Gate()

    def node(values):
        gate(0)
        return [(values[0], who.get())] * len(values)

    with graph_from(df.pyflow(node, batch=df.DynamicBatch(4)), **COPIES) as graph, gate:
        graph.submit(None)
        gate.wait_until_entered()
        futures = [as_caller(name, graph.submit, name) for name in "abc"]
        until(lambda: graph.stats().nodes["node"].queued == 3)
        gate.open()
        assert [future.result(PATIENCE) for future in futures] == [("a", "a")] * 3


@pytest.mark.parametrize(
    ("options", "nested"),
    [
        ({"run_on": "process"}, False),
        ({"run_on": "process"}, True),
        ({"run_on": "ray"}, False),
        ({"stream_input": "Queue"}, False),
    ],
    ids=str,
)
def test_copy_context_refuses_a_node_that_no_context_can_reach(options, nested):
    node = df.pyflow(look, name="far", **options)
    with pytest.raises(df.GraphError, match=r"(?s)'far'.*copy_context|copy_context.*'far'"):
        graph_from(df.pyflow(graph_from(node)) if nested else node, **COPIES).start()


def test_a_generator_on_its_own_thread_keeps_variables_from_one_input_to_the_next():
    seen = contextvars.ContextVar("seen", default=0)

    def count(_):
        seen.set(seen.get() + 1)
        yield seen.get()

    with df.FlowGraph([df.pyflow(count, run_on="thread")(df.FlowData())]) as graph:
        assert list(graph.map(range(4))) == [1, 2, 3, 4]
