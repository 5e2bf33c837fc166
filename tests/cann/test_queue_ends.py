"""A node's attributes set the queues out of it, and those from a graph input into it."""

import pytest
from support.graphs import Gate, same, until

import dflow as df


def attributes(port, depth, policy):
    port.node.set_attr("_flow_attr_depth", depth)
    port.node.set_attr("_flow_attr_enqueue_policy", policy)
    return port


def seen_by(gate, graph, x):
    """What the gate gets of ten values, if it is shut until all have come."""
    with graph:
        graph.feed({x: 0})
        gate.wait_until_entered()
        for n in range(1, 10):
            graph.feed({x: n})
            until(lambda n=n: graph.stats().nodes["same"].calls > n)
        until(lambda: (node := graph.stats().nodes["gate"]).queued + node.dropped == 9)
        gate.open()
    return gate.seen


def test_a_consumers_attributes_do_not_reach_the_queue_from_another_node():
    x, gate = df.FlowData(), Gate()
    output = attributes(df.pyflow(gate)(df.pyflow(same)(x)), 2, "OVERWRITE")
    assert seen_by(gate, df.FlowGraph([output]), x) == list(range(10))


@pytest.mark.parametrize(
    ("options", "seen"), [({}, [0, 8, 9]), ({"depth": 3}, [0, 7, 8, 9])], ids=["bare", "depth"]
)
def test_a_producers_attributes_set_it_unless_the_consumer_has_options(options, seen):
    x, gate = df.FlowData(), Gate()
    between = attributes(df.pyflow(same)(x), 2, "OVERWRITE")
    output = attributes(df.pyflow(gate, **options)(between), 64, "FIFO")
    assert seen_by(gate, df.FlowGraph([output]), x) == seen


def test_the_last_nodes_attributes_set_the_queue_that_fetch_reads():
    x = df.FlowData()
    with df.FlowGraph([attributes(df.pyflow(same)(df.pyflow(abs)(x)), 2, "OVERWRITE")]) as graph:
        for n in range(10):
            graph.feed({x: n})
        until(lambda: graph.stats().delivered == 10)
        assert [graph.fetch(timeout=0)[0] for _ in range(3)] == [[8], [9], []]
