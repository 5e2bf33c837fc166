import itertools

import numpy as np
import pytest
from support.callers import Client, Gate, every_shape, graph_from, shaped
from support.graphs import counts, same, until

import dflow as df


def judge(value):
    return df.SKIP if value == "skip" else 6 // value


@every_shape
def test_each_result_comes_as_it_is_ready(shape):
    gate = Gate(closed_to=["slow"])
    with shaped(shape, gate, replicas=2) as graph, gate:
        results = graph.map_unordered(["slow", *range(1, 1000)])
        early = Client(list, itertools.islice(results, 990)).result()
        gate.open()
        assert all(index == value for index, value in early)
        assert dict([*early, *results]) == {0: "slow", **{n: n for n in range(1, 1000)}}


@pytest.mark.parametrize("workers", [None, 0])
def test_a_generator_gives_several_results_for_an_index_in_their_order(workers):
    count = df.pyflow(lambda limit: (yield from range(limit)), replicas=3)
    limits = [300, 0, 2, 200]
    with graph_from(lambda p: df.pyflow(same, replicas=2)(count(p)), workers=workers) as graph:
        pairs = sorted(graph.map_unordered(limits), key=lambda pair: pair[0])
    assert pairs == [(index, n) for index, limit in enumerate(limits) for n in range(limit)]


def test_it_takes_several_iterables_and_gives_a_tuple_for_several_outputs():
    a, b = df.FlowData(), df.FlowData()
    with df.FlowGraph([df.pyflow(max, replicas=2)(a, b), df.pyflow(min)(a, b)]) as graph:
        assert dict(graph.map_unordered([1, 5, 3], [2, 4])) == {0: (2, 1), 1: (5, 4)}
        with pytest.raises(df.GraphError, match="2 input"):
            graph.map_unordered([1])


@pytest.mark.parametrize("workers", [None, 0])
def test_on_error(workers, caplog):
    values = [1, "skip", 0, 2]
    with graph_from(df.pyflow(judge), workers=workers) as graph:
        found = dict(graph.map_unordered(values, on_error="return"))
        assert (found[0], found[1].reason, found[2].index, found[3]) == (6, "skipped", 2, 3)
        with pytest.raises(df.NodeError) as raised:
            list(graph.map_unordered(values))
        assert (raised.value.index, caplog.records) == (2, [])
        assert dict(graph.map_unordered(values, on_error="skip")) == {0: 6, 3: 3}
        assert "ZeroDivisionError" in caplog.text
        with pytest.raises(df.GraphError, match="on_error"):
            graph.map_unordered(values, on_error="ignore")


def test_it_reads_no_further_ahead_than_asked():
    pulled = []
    with graph_from(df.pyflow(same, replicas=2)) as graph:
        results = graph.map_unordered((pulled.append(n) for n in range(200)), read_ahead=3)
        assert not pulled
        assert max(len(pulled) - read for read, _ in enumerate(results, 1)) <= 3
        assert len(pulled) == 200


def test_the_results_before_an_error_of_the_input_come_first():
    found = []
    with graph_from(df.pyflow(same, replicas=2)) as graph, pytest.raises(ZeroDivisionError):
        for pair in graph.map_unordered(6 // n for n in (3, 2, 1, 0)):
            found.append(pair)
    assert sorted(found) == [(0, 2), (1, 3), (2, 6)]


def test_closing_it_cancels_its_work():
    gate = Gate(closed_to=[1])
    with graph_from(df.pyflow(gate)) as graph, gate:
        results = graph.map_unordered(range(10))
        assert next(results) == (0, 0)
        results.close()
        gate.open()
        until(lambda: graph.stats().in_flight == 0)
        assert max(gate.seen) <= 1
        assert counts(graph).get("cancelled", 0) == graph.stats().fed - 1


def test_the_progress_bar_counts_every_input(capsys):
    with graph_from(df.pyflow(judge)) as graph:
        assert dict(graph.map_unordered([1, "skip", 2], progress=True)) == {0: 6, 2: 3}
    assert "3/3" in capsys.readouterr().err


def aligned():
    graph = graph_from(lambda port: df.pyflow(max)(port, df.pyflow(same)(port)))
    graph.set_inputs_align_attrs(4, -1)
    return graph


def joined_by_arrival():
    choose = df.pyflow(same, choice_output=lambda _: True)
    return graph_from(lambda port: df.pyflow(max)(port, choose(port)))


NEED_ORDER = {
    "window": lambda: graph_from(lambda port: df.window(port, 2)),
    "count batch": lambda: graph_from(df.pyflow(same, batch=df.CountBatch(2))),
    "time batch": lambda: graph_from(df.pyflow(same, batch=df.TimeBatch(2))),
    "stream input": lambda: graph_from(df.pyflow(lambda q: q.get(), stream_input="Queue")),
    "nested window": lambda: graph_from(
        df.pyflow(graph_from(lambda p: df.gather(df.window(p, 2))))
    ),
    "alignment": aligned,
    "join by arrival": joined_by_arrival,
}


@pytest.mark.filterwarnings("ignore:.*arrival")
@pytest.mark.parametrize("kind", NEED_ORDER)
def test_it_refuses_a_graph_whose_nodes_need_the_order(kind):
    with NEED_ORDER[kind]() as graph:
        with pytest.raises(df.GraphError, match="order"):
            graph.map_unordered([np.ones(2)])
        assert graph.stats().fed == 0
