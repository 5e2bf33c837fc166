import threading

import numpy as np
import pytest
from support.graphs import PATIENCE, Gate, chain, counts, same, until

import dflow as df

MS = PATIENCE * 1000


def test_feed_data_makes_tensors_and_fetch_data_gives_them_with_the_header():
    with chain(lambda tensor: tensor.numpy() * 2) as graph:
        info = df.FlowInfo(start_time=3, end_time=5)
        assert graph.feed_data({graph.source: [2, 3, 4]}, info) == 0
        (tensor,), header, code = graph.fetch_data()
    assert (type(tensor), tensor.tolist(), code) == (df.Tensor, [4, 6, 8], 0)
    assert header == df.FlowInfo(3, 5, 0, 1)


def test_a_plain_array_is_copied_unless_told_otherwise():
    array = np.arange(4)
    with chain(same) as graph:
        for feed in (graph.feed, graph.feed_data):
            for copy in (True, False):
                feed({graph.source: array}, copy=copy)
                (result,), _ = graph.fetch()
                assert np.shares_memory(np.asarray(result), array) is not copy
                assert result.tolist() == [0, 1, 2, 3]


def test_an_error_gives_its_code_in_its_place_and_is_logged(caplog):
    gate = Gate()
    with chain(lambda value: 6 // value, gate) as graph:
        for value in (1, 0, 2):
            graph.feed({graph.source: value})
        until(lambda: graph.stats().failed == 1)
        assert graph.fetch(timeout=0) == ([], 207013)
        gate.open()
        assert [graph.fetch() for _ in range(3)] == [([6], 0), ([], 564000), ([3], 0)]
    assert "ZeroDivisionError" in caplog.text


def test_an_error_with_nothing_behind_it_is_fetched_once_its_turn_comes():
    gate = Gate()
    with chain(lambda value: 6 // value, lambda value: gate(value) and df.SKIP) as graph:
        graph.feed({graph.source: 1}), graph.feed({graph.source: 0})
        until(lambda: graph.stats().failed == 1)
        gate.open()
        _, info, code = graph.fetch_data(timeout=MS)
    assert (info.transaction_id, code) == (2, 564000)


def test_codes_for_wrong_feeds_and_fetches():
    x, y = df.FlowData(), df.FlowData(schema=df.TensorDesc(df.DT_INT32, [2]))
    with df.FlowGraph([df.pyflow(lambda a, b: "text")(x, y)]) as graph:
        assert graph.fetch() == ([], 0xFFFFFFFF)
        assert graph.feed_data({x: 1}) == 145000
        assert graph.feed_data({}) == 145000
        assert graph.feed_data({df.FlowData(): 1}, partial_inputs=True) == 145000
        assert graph.feed_data({x: 1, y: [1, 2, 3]}) == 145021
        assert graph.feed_data({x: 1j, y: [1, 2]}) == 145022
        assert graph.feed({x: 1, y: df.Tensor([1.0, 2.0])}) == 145000
        assert graph.stats().fed == 0
        assert graph.fetch(timeout=0) == ([], 207013)
        assert graph.fetch(timeout=5) == ([], 545601)
        assert graph.fetch([1]) == graph.fetch([-1]) == ([], 145000)
        assert graph.fetch([0, 0]) == graph.fetch(timeout=-2) == ([], 0xFFFFFFFF)
        assert graph.feed({x: 1, y: 2}) == 0
        assert graph.fetch_data()[2] == 145000


def test_a_fetch_that_times_out_takes_nothing():
    gate, x = Gate(), df.FlowData()
    with df.FlowGraph([df.pyflow(same)(x), df.pyflow(gate)(x)]) as graph:
        graph.feed({x: 7})
        until(lambda: "1 unread" in graph.explain())
        assert graph.fetch(timeout=5) == ([], 545601)
        gate.open()
        assert graph.fetch([1, 0]) == ([7, 7], 0)


def test_unfetched_results_hold_up_only_feed():
    with chain(same, depth=4) as graph:
        fed = 0
        while (code := graph.feed({graph.source: fed}, timeout=0)) == 0:
            fed += 1
            until(lambda: graph.stats().in_flight == 0)
        assert code == 207014
        assert 128 <= fed <= 140
        assert (graph("a"), list(graph.map("bc"))) == ("a", ["b", "c"])
        assert [graph.fetch() for _ in range(fed)] == [([i], 0) for i in range(fed)]
        assert graph.fetch(timeout=0) == ([], 207013)


def test_work_that_is_never_fetched_still_finishes():
    done = threading.Semaphore(0)
    with chain(same, lambda _: done.release()) as graph:
        for _ in range(100):  # by the last, the nodes are short and no worker is woken for them
            graph.feed({graph.source: 0}), graph.feed({graph.source: 0})
            assert done.acquire(timeout=PATIENCE) and done.acquire(timeout=PATIENCE)


@pytest.mark.parametrize("workers", [None, 1, 0])
def test_one_thread_feeds_while_another_fetches(workers):
    with chain(same, same, depth=2, workers=workers) as graph:
        graph.start()
        feed = lambda: [graph.feed({graph.source: i}) for i in range(5000)]  # noqa: E731
        thread = threading.Thread(target=feed)
        thread.start()
        assert [graph.fetch()[0][0] for _ in range(5000)] == list(range(5000))
        thread.join()
    assert counts(graph) == {"fed": 5000, "delivered": 5000}


def test_closing_wakes_a_fetch_and_keeps_what_was_delivered():
    graph, results = chain(same), []
    graph.start()
    thread = threading.Thread(target=lambda: results.append(graph.fetch()))
    thread.start()
    graph.close()
    thread.join()
    assert results == [([], 0xFFFFFFFF)]

    with chain(same) as graph:
        graph.feed({graph.source: 1})
    assert graph.feed({graph.source: 2}) == 0xFFFFFFFF
    assert [graph.fetch(), graph.fetch()] == [([1], 0), ([], 0xFFFFFFFF)]
