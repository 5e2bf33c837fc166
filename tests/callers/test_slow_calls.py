"""A call that is slow or stuck, and the calls around it."""

import time

import pytest
from support.callers import (
    Client,
    Gate,
    abandon,
    by_acall,
    by_call,
    by_map,
    by_submit,
    cold_and_warmed,
    every_shape,
    graph_from,
    shaped,
)
from support.graphs import PATIENCE, counts, same, until

import dflow as df

INDEPENDENT = {"independent_calls": True}


def first_line(graph):
    return next(line for line in graph.explain().splitlines() if line.startswith("- "))


def time_out_inside(graph, gate):
    """On a busy machine, the first tries may time out before they have started."""
    while "slow" not in gate.seen:
        with pytest.raises(TimeoutError):
            graph("slow", timeout=0.02)
        until(lambda: "slow" in gate.seen or not graph._runtime.snapshot().running_nodes())


@every_shape
@cold_and_warmed
@pytest.mark.parametrize("leaves_by", ["timeout", "cancel"])
def test_a_stuck_call_holds_up_no_other_and_is_named_first(shape, warmed, leaves_by):
    gate = Gate(closed_to=["slow"])
    with shaped(shape, gate, warmed, replicas=8) as graph, gate:
        if leaves_by == "timeout":
            time_out_inside(graph, gate)
        else:
            abandon(graph, "slow", gate)
        for way in by_submit, by_call, by_acall, by_map:
            assert Client(way, graph, range(20)).result() == list(range(20))
        assert "stuck" in first_line(graph) and "'node'" in first_line(graph)
        assert "replicas=" not in graph.explain()
        gate.open()
        until(lambda: "stuck" not in graph.explain())


def test_a_timeout_behind_a_stuck_call_names_it_and_not_the_bottleneck():
    gate = Gate(closed_to=["slow"])
    with shaped("chain", lambda value: gate(value) or time.sleep(0.005)) as graph, gate:
        graph(0)
        assert "replicas=" in graph.explain()
        abandon(graph, "slow", gate)
        until(lambda: "stuck" in graph.explain())  # once it has run far longer than the others
        with pytest.raises(TimeoutError, match="stuck") as timeout:
            graph(1, timeout=0.01)
        assert "replicas=" not in str(timeout.value)


@every_shape
@cold_and_warmed
def test_nothing_waits_for_the_blocking_call_of_another_thread(shape, warmed):
    gate = Gate(closed_to=["slow"])
    with shaped(shape, gate, warmed, replicas=2) as graph, gate:
        slow = Client(graph, "slow")
        gate.wait_until_entered()
        for way in by_submit, by_call, by_acall, by_map:
            assert Client(way, graph, range(5)).result() == list(range(5))
        assert "stuck" not in graph.explain()
        gate.open()
        assert slow.result() == "slow"


@cold_and_warmed
def test_a_finished_call_is_answered_at_once(warmed):
    gate = Gate(closed_to=["slow"])
    with graph_from(df.pyflow(gate, replicas=2)) as graph, gate:
        by_call(graph, [0] * 200 * warmed)
        slow = graph.submit("slow")
        gate.wait_until_entered()
        assert graph.submit(1).result(PATIENCE) == 1
        assert not slow.done()


@every_shape
@cold_and_warmed
@pytest.mark.parametrize("slow_one", ["finishes", "is cancelled"])
def test_submitted_calls_reach_later_nodes_in_order(shape, warmed, slow_one):
    gate = Gate(closed_to=["slow"])
    with shaped(shape, gate, warmed, replicas=2) as graph, gate:
        slow = graph.submit("slow")
        gate.wait_until_entered()
        quick = graph.submit("quick")
        until(lambda: "independent_calls=True" in graph.explain())
        assert not quick.done()
        if slow_one == "finishes":
            gate.open()
            assert slow.result(PATIENCE) == "slow"
        else:
            assert slow.cancel()
        assert quick.result(PATIENCE) == "quick"
        assert "independent_calls" not in graph.explain()


@every_shape
@cold_and_warmed
def test_independent_calls_overtake_each_other(shape, warmed):
    gate = Gate(closed_to=["slow"])
    with shaped(shape, gate, warmed, INDEPENDENT, replicas=2) as graph, gate:
        slow = graph.submit("slow")
        gate.wait_until_entered()
        assert by_submit(graph, range(300)) == by_acall(graph, range(300)) == list(range(300))
        assert "independent_calls" not in graph.explain()
        gate.open()
        assert slow.result(PATIENCE) == "slow"


@every_shape
def test_a_map_keeps_its_order_among_independent_calls(shape):
    gate = Gate(closed_to=[0])
    with shaped(shape, gate, graph=INDEPENDENT, replicas=2) as graph, gate:
        reader = Client(by_map, graph, range(20))
        until(lambda: len(gate.seen) > 1)
        gate.open()
        assert reader.result() == list(range(20))


def test_a_small_join_pairs_calls_that_its_branches_deliver_in_opposite_orders():
    left, right = Gate(closed_to=range(4)), Gate(closed_to=range(4, 8))

    def build(port):
        branches = df.pyflow(left, replicas=8)(port), df.pyflow(right, replicas=8)(port)
        return df.pyflow(lambda a, b: (a, b), depth=1)(*branches)

    with graph_from(build, **INDEPENDENT) as graph, left, right:
        futures = [graph.submit(number) for number in range(8)]
        left.wait_until_entered(4)
        right.wait_until_entered(4)
        until(lambda: len(left.seen) == len(right.seen) == 8)
        right.open()
        assert [future.result(PATIENCE) for future in futures[4:]] == [(n, n) for n in range(4, 8)]
        left.open()
        assert [future.result(PATIENCE) for future in futures[:4]] == [(n, n) for n in range(4)]
        assert counts(graph) == {"fed": 8, "delivered": 8}


@pytest.mark.parametrize(("depth", "replicas", "finish"), [(40, 2, 40), (1, 8, 15)])
def test_one_slow_item_of_a_map_does_not_idle_the_replicas(depth, replicas, finish):
    gate = Gate(closed_to=[0])
    node = df.pyflow(gate, depth=depth, replicas=replicas)
    with graph_from(lambda port: df.pyflow(same)(node(port))) as graph, gate:
        reader = Client(by_map, graph, range(100))
        until(lambda: len(gate.seen) >= finish)
        gate.open()
        assert reader.result() == list(range(100))


@pytest.mark.parametrize("nested", [False, True])
def test_calls_that_have_returned_keep_their_order_behind_latest(nested):
    tracked = []
    with Gate(closed_to=[0]) as gate:

        def track(port):
            return df.pyflow(tracked.append)(df.pyflow(gate, replicas=2)(port))

        frame = df.FlowData()
        step = df.pyflow(df.FlowGraph([track(df.FlowData())]), replicas=4) if nested else track
        with df.FlowGraph([df.pyflow(lambda a, _: a)(frame, df.latest(step(frame)))]) as graph:
            assert [graph(number) for number in range(4)] == [0, 1, 2, 3]
            until(lambda: 3 in gate.seen)
            gate.open()
            until(lambda: len(tracked) == 4)
    assert tracked == [0, 1, 2, 3]


@pytest.mark.parametrize(("nested", "count"), [(False, 3), (False, 2000), (True, 3)])
def test_the_parts_of_a_stuck_call_keep_their_order_and_hold_up_no_other(nested, count):
    seen = []

    def parts(name):
        yield from ((name, number) for number in range(count))

    with Gate(closed_to=[("stuck", 0)]) as gate:

        def work(port):
            return df.pyflow(seen.append)(df.pyflow(gate, replicas=8)(port))

        items = df.pyflow(parts, replicas=2)(df.FlowData())
        step = df.pyflow(df.FlowGraph([work(df.FlowData())]), replicas=8) if nested else work
        with df.FlowGraph([df.gather(step(items))]) as graph:
            stuck = Client(graph, "stuck")
            gate.wait_until_entered()
            assert len(Client(graph, "other").result()) == count
            gate.open()
            assert len(stuck.result()) == count
    assert seen == [(name, number) for name in ("other", "stuck") for number in range(count)]
