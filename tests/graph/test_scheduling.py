import threading

import pytest
from support.graphs import PATIENCE, Gate, chain, dflow_threads, same, until, warm

import dflow as df


def whose_thread(_):
    return threading.current_thread()


def test_a_caller_runs_a_node_itself_only_once_it_is_measured_to_be_short():
    me = threading.current_thread()
    with chain(whose_thread) as graph:
        assert graph(0) is not me
        until(lambda: graph(0) is me)
        assert all(graph(0, timeout=PATIENCE) is not me for _ in range(50))
        assert all(graph.submit(0).result(PATIENCE) is not me for _ in range(50))


def test_a_node_that_turns_long_goes_back_to_the_pool():
    def wait(seconds):
        if seconds:
            threading.Event().wait(seconds)
        return threading.current_thread()

    with chain(same, wait) as graph:
        warm(graph)
        assert [graph(0.0003) for _ in range(40)][-1] is not threading.current_thread()


def test_long_stages_overlap():
    both_inside = threading.Barrier(2, timeout=PATIENCE)

    def meet_on(wanted):
        return lambda value: (value == wanted and both_inside.wait(), value)[1]

    with chain(meet_on(1), meet_on(0)) as graph:
        assert list(graph.map(range(3))) == [0, 1, 2]


def test_replicas_work_at_once_and_keep_their_order():
    all_inside = threading.Barrier(8, timeout=PATIENCE)
    with chain(lambda value: (all_inside.wait(), value)[1], replicas=8) as graph:
        assert list(graph.map(range(64))) == list(range(64))


@pytest.mark.parametrize("warmed", [False, True])
def test_a_node_that_blocks_never_starves_another(warmed):
    met, x = threading.Barrier(3, timeout=PATIENCE), df.FlowData()
    meet = df.pyflow(lambda value: value and met.wait())
    with df.FlowGraph([meet(x), meet(x), meet(x)]) as graph:
        if warmed:
            warm(graph)
        assert sorted(graph(1)) == [0, 1, 2]


def test_workers_caps_the_pool():
    gate, before = Gate(), set(dflow_threads())
    with chain(gate, replicas=6, workers=2) as graph:
        futures = [graph.submit(i) for i in range(6)]
        gate.wait_until_entered(2)
        assert graph.stats().nodes["gate"].queued == 4
        gate.open()
        assert [future.result(PATIENCE) for future in futures] == list(range(6))
        assert len(set(dflow_threads()) - before) == 2


@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_one_instance_runs_one_call_at_a_time_across_its_methods(run_on):
    @df.pyflow(run_on=run_on, replicas=2)
    class Guarded:
        def __init__(self):
            self.lock = threading.Lock()

        def visit(self, value):
            assert self.lock.acquire(blocking=False)
            threading.Event().wait(0.0002)
            self.lock.release()
            return value

        @df.method()
        def left(self, value):
            return self.visit(value)

        @df.method()
        def right(self, value):
            return self.visit(value)

    x, node = df.FlowData(), Guarded.fnode()
    with df.FlowGraph([node.left(x), node.right(x)]) as graph:
        assert list(graph.map(range(100))) == [(i, i) for i in range(100)]


def test_a_thread_node_has_one_thread_for_life_constructor_included():
    @df.pyflow(run_on="thread", replicas=2)
    class Homebody:
        def __init__(self):
            self.home = threading.current_thread()

        def __call__(self, _):
            assert threading.current_thread() is self.home
            return self.home

    after = df.pyflow(lambda home: (home, threading.current_thread()))
    with df.FlowGraph([after(Homebody.fnode()(df.FlowData()))], workers=1) as graph:
        homes, others = map(set, zip(*graph.map(range(500)), strict=True))
    assert len(homes) == 2 and not homes & others
    assert not any(home.is_alive() for home in homes)


def test_without_workers_no_thread_starts_and_the_order_repeats():
    def trace():
        order, x = [], df.FlowData()

        def note(name):
            return df.pyflow(lambda *values: order.append((name, values[0])) or values[0], depth=2)

        before = threading.enumerate()
        with df.FlowGraph([note("d")(note("b")(x), note("c")(note("a")(x)))], workers=0) as graph:
            assert list(graph.map(range(200))) == list(range(200))
            assert graph.submit(-1).done()
            assert graph.feed({x: -2}) == 0 and order[-1] == ("d", -2)
            assert set(threading.enumerate()) <= set(before)
        return order

    assert trace() == trace()


def test_without_workers_the_deadline_is_checked_between_nodes():
    later = []
    with chain(lambda _: threading.Event().wait(0.03), later.append, workers=0) as graph:
        with pytest.raises(TimeoutError):
            graph(0, timeout=0.005)
        assert (later, graph.stats().cancelled) == ([], 1)


def test_a_node_that_waits_for_another_graph_gives_up_its_place():
    gate, x = Gate(), df.FlowData()
    with chain(gate) as inner:
        waits = df.pyflow(lambda value: inner(value))(x)
        with df.FlowGraph([waits, df.pyflow(lambda _: gate.open())(x)], workers=1) as graph:
            assert graph(5, timeout=PATIENCE) == (5, None)


def test_a_stuck_short_node_is_named_and_counted_as_its_own():
    gate = Gate(closed_to=[1])
    with chain(same, gate, same) as graph:
        warm(graph)
        future = graph.submit(1)
        gate.wait_until_entered()
        assert "'gate' is running" in graph.explain()
        assert "'same' is running" not in graph.explain()
        gate.open()
        assert future.result(PATIENCE) == 1
        assert [node.calls for node in graph.stats().nodes.values()] == [201] * 3


def test_stats_time_the_busy_node_and_explain_names_it():
    def slow(value):
        threading.Event().wait(0.005)
        return value

    with chain(same, slow) as graph:
        list(graph.map(range(10)))
        assert graph.stats().nodes["slow"].busy_seconds >= 0.05
        assert "bottleneck is node 'slow'" in graph.explain()
