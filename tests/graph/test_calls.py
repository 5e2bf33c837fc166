import asyncio
import concurrent.futures
import gc
import pickle
import threading

import pytest
from support.graphs import PATIENCE, Gate, chain, counts, same, until, warm

import dflow as df


def fussy(value):
    if value == "bad":
        raise KeyError("no such word")
    return df.SKIP if value == "skip" else value


WAYS = {
    "call": lambda graph, value: graph(value),
    "timeout": lambda graph, value: graph(value, timeout=PATIENCE),
    "submit": lambda graph, value: graph.submit(value).result(PATIENCE),
    "acall": lambda graph, value: asyncio.run(graph.acall(value)),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("warmed", [0, 200])
def test_a_bad_message_fails_alone_and_says_where(way, warmed):
    with chain(same, fussy, same) as graph:
        assert list(graph.map(range(warmed))) == list(range(warmed))
        with pytest.raises(df.NodeError, match=r"'fussy'.*no such word") as caught:
            way(graph, "bad")
        with pytest.raises(df.NoResult) as absent:
            way(graph, "skip")
        assert way(graph, None) is None
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.node, error.transaction_id) == ("fussy", warmed + 1)
    assert isinstance(caught.value.__cause__, KeyError)
    assert (absent.value.node, absent.value.reason) == ("fussy", "skipped")
    assert counts(graph) == {"fed": warmed + 3, "delivered": warmed + 1, "failed": 1, "skipped": 1}
    nodes = graph.stats().nodes
    assert [node.calls - warmed for node in nodes.values()] == [3, 3, 1]
    assert [node.failed for node in nodes.values()] == [0, 1, 0]


def test_a_node_that_exits_fails_only_its_message():
    with chain(lambda value: value or __import__("sys").exit(3)) as graph:
        warm(graph, 1)
        with pytest.raises(df.NodeError, match="SystemExit"):
            graph(0)
        assert graph(1) == 1


def test_several_outputs_give_a_tuple_with_skip_where_one_had_none():
    x = df.FlowData()
    with df.FlowGraph([df.pyflow(fussy)(x), df.pyflow(len)(x)]) as graph:
        assert graph("skip") == (df.SKIP, 4)
        with pytest.raises(df.NodeError):
            graph("bad")
    assert counts(graph) == {"fed": 2, "delivered": 1, "failed": 1}


def test_an_error_outranks_a_skip_in_a_join():
    x = df.FlowData()
    joined = df.pyflow(max)(df.pyflow(lambda _: df.SKIP)(x), df.pyflow(fussy)(x))
    with df.FlowGraph([joined]) as graph, pytest.raises(df.NodeError):
        graph("bad")


@pytest.mark.parametrize("workers", [None, 1, 0])
def test_64_threads_each_get_their_own_answers(workers):
    x = df.FlowData()
    negated = df.pyflow(lambda v: -v, replicas=3, depth=2)(x)
    with df.FlowGraph([df.pyflow(lambda a, b: (a, b))(x, negated)], workers=workers) as graph:

        def ask(thread):
            values = range(thread * 100, thread * 100 + 40)
            if thread % 4 == 0:
                return list(graph.map(values)) == [(v, -v) for v in values]
            way = list(WAYS.values())[thread % 4 - 1]
            return all(way(graph, value) == (value, -value) for value in values)

        with concurrent.futures.ThreadPoolExecutor(64) as pool:
            assert all(pool.map(ask, range(64)))
    assert counts(graph) == {"fed": 2560, "delivered": 2560}


def test_asyncio_callers_get_their_own_answers_and_never_block_the_loop():
    gate, threads = Gate(), set()

    def note(value):
        threads.add(threading.current_thread())
        return value

    async def main(graph):
        tasks = [asyncio.create_task(graph.acall(i)) for i in range(300)]
        await asyncio.to_thread(gate.wait_until_entered)  # the loop runs while the graph is full
        gate.open()
        return await asyncio.gather(*tasks)

    with chain(gate, note, depth=1) as graph:
        assert asyncio.run(main(graph)) == list(range(300))
    assert threading.current_thread() not in threads


def test_a_cancelled_task_removes_its_work_even_before_admission():
    gate = Gate()

    async def main(graph):
        tasks = [asyncio.create_task(graph.acall(i)) for i in range(4)]
        await asyncio.to_thread(until, lambda: graph.stats().fed == 2)
        tasks[1].cancel(), tasks[3].cancel()
        await asyncio.wait([tasks[1], tasks[3]])
        gate.open()
        return await asyncio.gather(tasks[0], tasks[2])

    with chain(gate, depth=1) as graph:
        graph.start()
        assert asyncio.run(main(graph)) == [0, 2]
    assert gate.seen == [0, 2]


@pytest.mark.parametrize("held_at", range(3))
@pytest.mark.parametrize("options", [{}, {"run_on": "thread"}, {"depth": 1}])
def test_cancelling_at_each_stage_removes_what_has_not_started(held_at, options):
    gates = [Gate(closed_to=[0] if stage == held_at else []) for stage in range(3)]
    with chain(*gates, **options) as graph:
        running = graph.submit(0)
        gates[held_at].wait_until_entered()
        queued = graph.submit(1)
        until(lambda: list(graph.stats().nodes.values())[held_at].queued == 1)
        assert queued.cancel() and running.cancel()
        assert not concurrent.futures.wait([running, queued], PATIENCE).not_done
        assert counts(graph) == {"fed": 2, "cancelled": 1, "in_flight": 1}
        gates[held_at].open()
        assert graph(2) == 2
    expected = [[0, 1, 2]] * held_at + [[0, 2]] + [[2]] * (2 - held_at)
    assert [gate.seen for gate in gates] == expected
    assert counts(graph) == {"fed": 3, "cancelled": 2, "delivered": 1}


def test_cancelling_frees_a_partner_that_waits_in_a_join():
    gate, x = Gate(closed_to=[0]), df.FlowData()
    with df.FlowGraph([df.pyflow(lambda a, b: (a, b))(x, df.pyflow(gate)(x))]) as graph:
        first, second = graph.submit(0), graph.submit(1)
        gate.wait_until_entered()
        first.cancel()
        gate.open()
        assert second.result(PATIENCE) == (1, 1)


TIMED = {
    "call": lambda graph: graph(1, timeout=0.02),
    "submit": lambda graph: graph.submit(1, timeout=0.02).result(PATIENCE),
    "acall": lambda graph: asyncio.run(graph.acall(1, timeout=0.02)),
}


@pytest.mark.parametrize("timed", TIMED.values(), ids=TIMED)
@pytest.mark.parametrize("ahead", [1, 2], ids=["queued", "not admitted"])
def test_a_timeout_explains_and_removes_the_work(timed, ahead):
    gate = Gate()
    with chain(gate, depth=1, workers=1) as graph:
        futures = [graph.submit(0) for _ in range(ahead)]
        gate.wait_until_entered()
        with pytest.raises(TimeoutError, match="'gate' is running"):
            timed(graph)
        gate.open()
        assert [future.result(PATIENCE) for future in futures] == [0] * ahead
    assert 1 not in gate.seen
    assert graph.stats().cancelled == 2 - ahead


def test_a_timeout_covers_a_slow_constructor():
    gate = Gate()

    @df.pyflow
    class Slow:
        def __init__(self):
            gate(None)

        def __call__(self, value):
            return value

    with df.FlowGraph([Slow.fnode()(df.FlowData())]) as graph:
        with pytest.raises(TimeoutError, match=r"within 0\.02 s.*loading"):
            graph(1, timeout=0.02)
        gate.open()
        assert graph(2) == 2


def test_submit_blocks_while_the_graph_is_full():
    gate, futures = Gate(), []
    with chain(gate, depth=2) as graph:
        thread = threading.Thread(target=lambda: futures.extend(map(graph.submit, range(10))))
        thread.start()
        until(lambda: "New input waits" in graph.explain() and gate.seen)
        until(lambda: graph.stats().fed == 3)
        assert thread.is_alive()
        gate.open()
        thread.join()
        assert [future.result(PATIENCE) for future in futures] == list(range(10))
        assert graph.stats().nodes["gate"].max_queued == 2


def test_a_future_keeps_its_graph_alive():
    gate = Gate()
    future = chain(gate).submit(5)
    gc.collect()
    gate.open()
    assert future.result(PATIENCE) == 5


@pytest.mark.parametrize("workers", [None, 1])
def test_a_done_callback_may_call_the_graph(workers):
    gate, answer = Gate(), concurrent.futures.Future()
    with chain(gate, workers=workers) as graph:
        graph.submit(1).add_done_callback(
            lambda done: answer.set_result(graph(done.result() + 1, timeout=PATIENCE))
        )
        gate.open()
        assert answer.result(PATIENCE) == 2


def test_an_error_is_logged_only_if_nobody_collects_it(caplog):
    with chain(fussy) as graph:
        with pytest.raises(df.NodeError):
            graph("bad")
        assert isinstance(graph.submit("bad").exception(PATIENCE), df.NodeError)
        graph.submit("bad")
    gc.collect()
    assert [record.getMessage() for record in caplog.records] == [
        "node 'fussy' failed on transaction 3: KeyError: 'no such word'"
    ]
    assert "raise KeyError" in caplog.text
