"""A map's errors say where they belong; it can be closed from anywhere, and it keeps ahead."""

import itertools
import pickle
import time

import numpy as np
import pytest
from support.callers import Client, Gate, cold_and_warmed, every_shape, graph_from, shaped
from support.graphs import PATIENCE, counts, same, until

import dflow as df

both_maps = pytest.mark.parametrize("method", ["map", "map_unordered"])


def invert(value):
    return 1 / (value - 7)


@every_shape
@cold_and_warmed
def test_an_error_has_its_input_s_place_in_its_own_map(shape, warmed):
    def places(values):
        results = graph.map(values, on_error="return")
        return [result.index for result in results if isinstance(result, df.NodeError)]

    with shaped(shape, invert, warmed) as graph:
        clients = [Client(places, [0] * n + [7, 0, 7]) for n in (0, 5, 300)]
        assert [client.result() for client in clients] == [[0, 2], [5, 7], [300, 302]]
        with pytest.raises(df.NodeError) as raised:
            list(graph.map([0, 0, 7]))
        assert raised.value.index == 2
        with pytest.raises(df.NodeError) as raised:
            graph(7)
        assert raised.value.index is None
        assert graph.submit(7).exception(PATIENCE).index is None


def test_the_index_counts_inputs_and_not_results():
    def repeat(count):
        yield from [df.SKIP, 0, 0][:count]
        if count > 3:
            raise ValueError

    with graph_from(df.pyflow(repeat)) as graph:
        *_, error = graph.map([3, 0, 1, 4], on_error="return")
    assert error.index == 3


def test_a_batch_that_fails_for_several_maps_gives_each_its_own_index():
    node = df.pyflow(lambda values: 1 / 0, batch=df.DynamicBatch(5, max_wait_ms=PATIENCE * 1000))
    with graph_from(node) as graph:
        clients = [Client(list, graph.map([0] * n, on_error="return")) for n in (2, 3)]
        assert [[error.index for error in c.result()] for c in clients] == [[0, 1], [0, 1, 2]]


def test_a_value_that_the_input_refuses_has_its_index():
    port = df.FlowData(schema=df.TensorDesc(df.DT_DOUBLE, [1]))
    with df.FlowGraph([df.pyflow(same)(port)]) as graph:
        _, error = graph.map([np.ones(1), np.ones(2)], on_error="return")
    assert error.index == 1


def test_a_full_batch_has_its_last_input_s_index_and_a_flushed_one_has_none():
    with graph_from(df.pyflow(lambda _: 1 / 0, batch=df.CountBatch(2))) as graph:
        errors = graph.map([np.ones(1)] * 3, on_error="return")
        assert [error.index for error in errors] == [1, None]


def test_the_index_survives_pickling_and_is_none_in_older_pickles():
    error = df.NodeError("text", "node", 3)
    assert "index" not in vars(error)
    assert pickle.loads(pickle.dumps(error)).index is None
    error.index = 5
    assert pickle.loads(pickle.dumps(error)).index == 5


@every_shape
@both_maps
@pytest.mark.parametrize("progress", [False, True])
def test_closing_a_map_from_another_thread_ends_its_reader_and_its_work(shape, method, progress):
    gate = Gate()
    with shaped(shape, gate, replicas=1) as graph, gate:
        graph.submit("hold")
        gate.wait_until_entered()
        results = getattr(graph, method)(range(10), progress=progress)
        reader = Client(list, results)
        until(lambda: graph.stats().nodes["node"].queued == 10)
        results.close()
        assert reader.result() == list(results) == []
        gate.open()
        assert graph(1) == 1
        until(lambda: counts(graph) == {"fed": 12, "delivered": 2, "cancelled": 10})
        assert gate.seen == ["hold", 1]


@both_maps
@pytest.mark.parametrize("workers", [None, 0])
@pytest.mark.parametrize("inside", ["a node", "its input"])
def test_a_map_may_be_closed_while_its_reader_is_busy(method, workers, inside):
    gate = Gate(closed_to=[500])
    node, source = (gate, same) if inside == "a node" else (same, gate)
    with graph_from(df.pyflow(node), workers=workers) as graph, gate:
        results = getattr(graph, method)(map(source, itertools.count()))
        reader = Client(list, results)
        gate.wait_until_entered()
        Client(results.close).result()
        gate.open()
        assert len(reader.result()) <= 500
        assert graph(1) == 1
        until(lambda: graph.stats().in_flight == 0)


def slow(value):
    time.sleep(0.001)
    return value


@both_maps
@pytest.mark.parametrize("kind", [list, tuple, same, np.array])
def test_the_read_ahead_of_a_sequence_is_topped_up_for_a_slow_reader(method, kind):
    with graph_from(df.pyflow(slow)) as graph:
        results = getattr(graph, method)(kind(range(30)), read_ahead=8)
        for read, _ in enumerate(itertools.islice(results, 20), 1):
            until(lambda: graph.stats().in_flight == 0)
            assert 7 <= graph.stats().fed - read <= 8


def test_an_input_that_may_block_is_not_pulled_while_a_result_is_ready():
    with graph_from(df.pyflow(slow)) as graph:
        results = graph.map((number for number in range(30)), read_ahead=8)
        assert next(results) == 0
        until(lambda: graph.stats().in_flight == 0)
        fed = graph.stats().fed
        assert list(itertools.islice(results, fed - 1)) == list(range(1, fed))
        assert graph.stats().fed == fed
