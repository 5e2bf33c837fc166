"""`previous`, in every way of calling."""

import asyncio
import itertools

import numpy as np
import pytest
from support.graphs import PATIENCE, Gate, counts, in_thread, same, until
from support.sensors import pair

import dflow as df


def add(value, total):
    return value + total


def summing(*behind, initial=0, workers=None, **options):
    loop = df.previous(initial)
    port = df.pyflow(add, **options)(df.FlowData(), loop)
    for function in behind:
        port = df.pyflow(function)(port)
    loop.connect(port)
    return df.FlowGraph([port], workers=workers)


@pytest.mark.parametrize(
    "options",
    [{"workers": 0}, {"run_on": "thread"}, {"run_on": "process"}, {"replicas": 2, "depth": 1}],
)
def test_each_stream_has_a_loop_of_its_own_and_all_calls_share_one(options):
    with summing(**options) as graph:
        first, second = graph.map(range(300)), graph.map(range(300))
        sums = list(itertools.accumulate(range(300)))
        assert list(zip(first, second, strict=True)) == list(zip(sums, sums, strict=True))
        assert [graph(1), graph.submit(2).result(PATIENCE), graph(3)] == [1, 3, 6]


def test_a_warm_loop_gives_the_same_whoever_looks_in_and_whatever_is_skipped():
    def odd(total):
        if total % 100 == 7:
            in_thread(graph.stats).result(PATIENCE)
        return df.SKIP if total % 10 == 0 else total

    values, expected = np.random.default_rng(0).integers(1, 9, 5000).tolist(), [0]
    for value in values:
        expected += [expected[-1] + value] * ((expected[-1] + value) % 10 != 0)
    with summing(odd) as graph:
        assert list(graph.map(values)) == expected[1:]


def test_a_feed_that_recovers_from_a_lost_instance_waits_for_no_feedback_that_it_dropped():
    gate = Gate()
    with summing(gate) as graph:
        port = graph._inputs[0]
        graph.feed({port: 1})
        gate.wait_until_entered()
        graph._runtime.feeding.forget()
        gate.open()
        graph.feed({port: 2})
        assert graph.fetch(timeout=1000 * PATIENCE) == ([2], 0)


def test_a_batch_serves_the_loops_of_many_streams():
    with summing(initial=np.zeros(1), batch=df.DynamicBatch(8)) as graph:
        streams = [graph.stream(np.full((20, 1), float(n))) for n in range(8)]
        assert [list(stream)[-1] for stream in streams] == [20 * n for n in range(8)]


def test_calls_of_many_threads_see_one_order_at_every_node_that_takes_the_loop():
    port, loop = df.FlowData(), df.previous(0)
    left, right = (df.pyflow(add)(df.pyflow(same, replicas=3)(port), loop) for _ in range(2))
    total = df.pyflow(lambda a, b: a if a == b else None)(left, right)
    loop.connect(total)
    with df.FlowGraph([total], independent_calls=True) as graph:
        clients = [in_thread(lambda: [graph(1) for _ in range(200)]) for _ in range(4)]
        assert sorted(n for client in clients for n in client.result(PATIENCE)) == [*range(1, 801)]
        assert asyncio.run(graph.acall(1)) == 801


def test_a_cancelled_call_and_an_interrupt_keep_the_older_value():
    gate = Gate(closed_to=[101, 111])
    with summing(gate) as graph:
        stream = graph.stream()
        stream.send(1)
        assert graph(11) == 11 and stream.receive(PATIENCE) == 1
        stream.send(100)
        gate.wait_until_entered()
        stream.interrupt()
        cancelled, later = graph.submit(100), graph.submit(1)
        until(lambda: "what 'gate' makes of the previous message" in graph.explain())
        assert cancelled.cancel()
        stream.send(2)
        gate.open()
        assert (stream.receive(PATIENCE), later.result(PATIENCE)) == (3, 12)


@pytest.mark.parametrize(("on_full", "total"), [("drop_oldest", 1001), ("drop_newest", 11)])
def test_a_node_that_drops_does_so_while_it_waits_for_its_feedback(on_full, total):
    gate = Gate(closed_to=[1])
    with summing(gate, depth=1, on_full=on_full) as graph:
        with graph.stream() as stream:
            stream.send(1)
            gate.wait_until_entered()
            for value in (10, 100, 1000):
                stream.send(value)
            gate.open()
        assert list(stream) == [1, total]
        assert counts(graph) == {"fed": 4, "delivered": 2, "dropped": 2}


def test_no_stream_can_change_the_initial_value_of_another():
    def append(value, seen):
        seen.append(value)
        return seen

    loop = df.previous([])
    loop.connect(seen := df.pyflow(append)(df.FlowData(), loop))
    with df.FlowGraph([df.pyflow(len)(seen)]) as graph:
        assert list(graph.map("a")) == list(graph.map("b")) == [1]


def test_a_loop_may_go_round_a_generator_that_is_gathered_or_lie_behind_a_window():
    loop = df.previous([0])
    count = df.pyflow(lambda n, last: n + len(last))(df.FlowData(), loop)
    loop.connect(parts := df.gather(df.pyflow(lambda n: (yield from range(n)))(count)))
    with df.FlowGraph([parts]) as graph:
        assert list(graph.map([1, -2, 1])) == [[0, 1], [], [0]]
    loop, windows = df.previous(None), df.chunk(df.FlowData(), 2)
    loop.connect(windows)
    with df.FlowGraph([df.pyflow(pair)(windows, loop)]) as graph:
        assert list(graph.map("abc")) == [(["a", "b"], None), (["c"], ["a", "b"])]


def test_a_nested_graph_keeps_a_loop_for_each_stream():
    with df.FlowGraph([df.pyflow(summing())(df.FlowData())]) as graph:
        first, second = graph.stream([1, 2, 3]), graph.stream([10, 20])
        assert (list(first), list(second)) == ([1, 3, 6], [10, 30])


def test_pictures_show_the_loop():
    assert "previous" in summing().to_mermaid() and "previous" in summing(same)._repr_svg_()


def test_a_loop_that_cannot_work_is_refused():
    loop = df.previous(0)
    total = df.pyflow(add)(df.FlowData(), loop)
    with pytest.raises(df.GraphError, match=r"df.previous that nothing feeds"):
        df.FlowGraph([total])
    with pytest.raises(df.GraphError, match="not the result of previous"):
        loop.connect(loop)
    loop.connect(df.pyflow(lambda n: (yield n), name="parts")(total))
    with pytest.raises(df.GraphError, match=r"because of 'parts'.*df.gather"):
        df.FlowGraph([total])
    with pytest.raises(df.GraphError, match="already connected"):
        loop.connect(total)
    with summing() as graph, pytest.raises(df.GraphError, match=r"df.previous of successive"):
        graph.map_unordered([1])
