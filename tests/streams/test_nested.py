"""A graph as a node."""

import threading

import numpy as np
import pytest
from support.feeds import WAIT, WAIT_MS, Gate, identity, until

import dflow as df


def graph_of(*functions, **settings):
    port = df.FlowData()
    for function in functions:
        port = function(port)
    return df.FlowGraph([port], **settings)


@df.pyflow
def count(limit):
    yield from range(limit)


@pytest.mark.parametrize("workers", [None, 0, 1])
def test_it_has_the_ports_of_its_graph_and_carries_the_header_in(workers):
    a, b = df.FlowData(), df.FlowData()
    started = df.pyflow(lambda _: df.current_info().start_time)
    inner = df.FlowGraph([df.pyflow(divmod)(a, b), started(a)])
    with df.FlowGraph(df.pyflow(inner)(df.FlowData(), 4), workers=workers) as graph:
        assert graph(df.FlowMsg(9, df.FlowInfo(start_time=77))) == ((2, 1), 77)


def test_with_drop_oldest_the_whole_chain_sees_only_fresh_frames():
    first, gate, port = [], Gate(), df.FlowData()
    chain = graph_of(df.pyflow(lambda n: first.append(n) or n), df.pyflow(gate))
    with df.FlowGraph([df.pyflow(chain, depth=1, on_full="drop_oldest")(port)]) as graph:
        for number in range(50):
            graph.feed({port: number}, WAIT_MS)
            gate.wait_until_entered()
        gate.open()
    assert first == gate.seen == [0, 49]


def test_replicas_is_how_many_transactions_it_admits():
    first, gate = [], Gate()
    chain = graph_of(df.pyflow(lambda n: first.append(n) or n), df.pyflow(gate))
    with graph_of(df.pyflow(chain, replicas=3), workers=1) as graph:
        futures = [graph.submit(number) for number in range(10)]
        until(lambda: len(first) == 3)
        assert graph.stats().nodes[chain.name].queued == 7
        gate.open()
        assert [future.result(WAIT) for future in futures] == list(range(10))


def test_the_nodes_inside_see_transactions_in_order_whatever_the_replicas():
    for _ in range(10):
        seen = []
        with graph_of(df.pyflow(graph_of(df.pyflow(seen.append)), replicas=8)) as graph:
            list(graph.map(range(50)))
        assert seen == list(range(50))


@pytest.mark.parametrize("workers", [None, 0, 1])
def test_replicas_of_a_long_generator_do_not_wait_for_each_other(workers):
    with graph_of(df.pyflow(graph_of(count), replicas=3, depth=2), workers=workers) as graph:
        assert list(graph.map([700] * 4)) == list(range(700)) * 4


def test_a_failure_or_skip_inside_ends_only_its_own_item():
    inverse = df.pyflow(lambda n: df.SKIP if n == 2 else 1 / (n - 1), name="inverse")
    with graph_of(df.pyflow(graph_of(count, inverse), name="chain")) as graph:
        first, error, absence, last = graph.map([4], on_error="return")
    assert (first, absence.reason, last) == (-1, "skipped", 0.5)
    assert "'inverse'" in str(error)


def test_an_error_inside_names_both_nodes_and_keeps_its_cause():
    inner = graph_of(df.pyflow(lambda n: 1 / n, name="inverse"))
    with graph_of(df.pyflow(inner, name="chain")) as graph:
        with pytest.raises(df.NodeError, match=r"'chain'.*'inverse'") as failure:
            graph(0)
        assert graph(2) == 0.5
    assert (failure.value.node, type(failure.value.__cause__)) == ("inverse", ZeroDivisionError)


def test_closing_the_outer_graph_ends_the_threads_of_the_inner():
    before = threading.active_count()
    with graph_of(df.pyflow(graph_of(df.pyflow(graph_of(df.pyflow(identity)))))) as graph:
        assert graph(1) == 1
    assert threading.active_count() <= before


def test_a_window_inside_needs_a_gather():
    with pytest.raises(df.GraphError, match=r"df\.gather"):
        df.pyflow(graph_of(lambda port: df.window(port, 2)))
    inner = graph_of(lambda port: df.window(port, 2), df.gather)
    with graph_of(df.pyflow(inner)) as graph:
        assert [len(windows) for windows in graph.map(np.zeros((3, 3)))] == [1, 2, 1]


def test_a_graph_cannot_be_sent_to_another_process():
    with pytest.raises(df.GraphError, match="give that to its nodes"):
        graph_of(df.pyflow(graph_of(df.pyflow(identity)), run_on="process"))
