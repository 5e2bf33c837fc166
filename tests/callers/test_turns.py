"""Whose work a node takes next, and which thread runs it."""

import threading
import time

import pytest
from support.callers import (
    SHAPES,
    Client,
    Gate,
    by_call,
    by_map,
    cold_and_warmed,
    every_shape,
    graph_from,
    shaped,
    warm,
    wire,
)
from support.graphs import PATIENCE, same, until

import dflow as df
from dflow.profiler.advice import Effort, Load, Traits


def queued(graph):
    return graph.stats().nodes["node"].queued


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "replicas"])
@cold_and_warmed
def test_a_call_and_a_short_map_take_their_turn_beside_a_bulk_map(shape, warmed):
    gate = Gate(closed_to=["hold"])
    with shaped(shape, gate, warmed) as graph, gate:
        graph.submit("hold")
        gate.wait_until_entered()
        gate.seen.clear()
        bulk = Client(by_map, graph, range(60))
        until(lambda: queued(graph) == 60)
        call, short = Client(graph, "call"), Client(by_map, graph, ["short"])
        until(lambda: queued(graph) == 62)
        gate.open()
        assert (call.result(), short.result()) == ("call", ["short"])
        assert bulk.result() == list(range(60))
        assert {"call", "short"} <= set(gate.seen[:4])


@pytest.mark.parametrize(("on_full", "kept"), [("drop_oldest", [8, 9]), ("drop_newest", [0, 1])])
def test_depth_and_dropping_count_for_each_stream(on_full, kept):
    gate = Gate(closed_to=["hold"])
    with graph_from(df.pyflow(gate, name="node", depth=2, on_full=on_full)) as graph, gate:
        graph.submit("hold")
        gate.wait_until_entered()
        before = graph.submit("before")
        flood = Client(list, graph.map(range(10), read_ahead=10))
        until(lambda: graph.stats().nodes["node"].dropped == 8)
        after = graph.submit("after")
        gate.open()
        assert (before.result(PATIENCE), after.result(PATIENCE)) == ("before", "after")
        assert flood.result() == kept


class Cache:
    """Quick unless it is given True. Notes the thread and the length of each such miss."""

    def __init__(self):
        self.threads, self.seconds = [], []

    def __call__(self, misses):
        if misses:
            start = time.perf_counter()
            time.sleep(0.01)
            self.seconds.append(time.perf_counter() - start)
            self.threads.append(threading.current_thread())
        return misses


ONE_IN_TWENTY = [number % 20 == 7 for number in range(400)]


@pytest.mark.parametrize("shape", ["chain", "fan-out", "generator", "in a generator"])
@cold_and_warmed
def test_a_node_that_is_usually_quick_is_judged_by_its_time(shape, warmed):
    cache = Cache()
    with shaped(shape, cache, warmed, replicas=8) as graph:
        assert list(graph.map(ONE_IN_TWENTY * 3)) == ONE_IN_TWENTY * 3
        assert cache.threads.count(threading.current_thread()) < len(cache.threads) / 4
        assert graph.stats().nodes["node"].busy_seconds >= 0.8 * sum(cache.seconds)


@cold_and_warmed
def test_the_time_of_a_usually_quick_node_is_counted_as_its_own(warmed):
    cache = Cache()
    with shaped("chain", cache, warmed) as graph:
        list(graph.map(ONE_IN_TWENTY))
        assert graph.stats().nodes["node"].busy_seconds >= 0.8 * sum(cache.seconds)
        assert "bottleneck is node 'node'" in graph.explain()


@every_shape
def test_work_behind_latest_never_runs_on_a_caller(shape):
    threads = []

    def detect(value):
        threads.append(threading.current_thread())
        return value

    def build(port):
        behind = wire(shape, detect, df.pyflow(detect)(port))
        return df.pyflow(lambda value, _: value)(port, df.latest(behind))

    def has_run_often():
        assert by_call(graph, range(20)) == by_map(graph, range(20)) == list(range(20))
        return graph.stats().nodes["node"].calls > 200

    with graph_from(build) as graph:
        until(has_run_often)
    assert threading.current_thread() not in threads


BLOCKERS = {
    "submit": lambda graph: graph.submit("hold").result(PATIENCE),
    "call": lambda graph: graph("hold"),
    "map": lambda graph: next(graph.map(["hold"])),
}


@pytest.mark.parametrize("on_full", ["block", "drop_oldest", "drop_newest"])
@pytest.mark.parametrize("blocker", BLOCKERS)
@cold_and_warmed
def test_a_node_carries_on_while_the_next_one_blocks(on_full, blocker, warmed):
    first, second = Gate(closed_to=[]), Gate(closed_to=["hold"])

    def build(port):
        port = df.pyflow(first, name="first", depth=1, on_full=on_full)(port)
        return df.pyflow(same)(df.pyflow(second, name="second")(port))

    with graph_from(build) as graph, second:
        if warmed:
            warm(graph, "first", "second")
        dropped = graph.stats().nodes["first"].dropped
        held = Client(BLOCKERS[blocker], graph)
        second.wait_until_entered()
        futures = []
        for number in range(1, 11):
            futures.append(graph.submit(number))
            until(lambda: first.seen[-1] == len(futures))
        assert graph.stats().nodes["first"].dropped == dropped
        second.open()
        assert held.result() == "hold"
        assert [future.result(PATIENCE) for future in futures] == list(range(1, 11))


@pytest.mark.parametrize(("examined_ns", "cause"), [(1000, "unknown"), (10**8, "computing")])
def test_no_cause_is_named_if_the_slow_calls_were_not_among_those_examined(examined_ns, cause):
    traits = Traits("node", "function", instances=1, is_batched=False, is_remote=False)
    assert Load(traits, 8, 1.0, Effort(examined_ns, cpu_ns=examined_ns)).cause == cause
