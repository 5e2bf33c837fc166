"""`explain` names who waits for whom, and what to change."""

import time

import numpy as np
import pytest
from support.feeds import WAIT_MS, Gate, identity, until

import dflow as df
from dflow.errors import QUEUE_FULL


def named(name, function=identity, **options):
    return df.pyflow(function, name=name, **options)


def test_an_output_that_nobody_reads_is_named_as_the_cause_of_the_stall():
    port = df.FlowData()
    with df.FlowGraph([named("boxes")(port), named("masks")(port)]) as graph:
        while (code := graph.feed({port: 0}, 0)) == 0:
            assert graph.fetch([0], WAIT_MS) == ([0], 0)
        until(lambda: graph.stats().in_flight == 0)
        assert code == QUEUE_FULL
        [line] = [line for line in graph.explain().splitlines() if "hold up feed" in line]
        assert "'masks'" in line
        assert graph(1) == (1, 1)


def test_a_timeout_tells_the_chain_of_waits_from_its_cause():
    gate, port = Gate(), df.FlowData(name="frames")
    slow = named("slow", gate, depth=1)(named("resize", depth=1)(port))
    with df.FlowGraph([named("draw")(slow)]) as graph:
        for number in range(4):
            graph.submit(number)
        until(lambda: "'resize' waits" in graph.explain())
        with pytest.raises(TimeoutError) as timeout:
            graph(4, timeout=0.01)
        gate.open()
    lines = str(timeout.value).splitlines()
    assert "4 transaction(s) in flight" in lines[0]
    assert lines[1] == "- Node 'slow' is running, and its queue of 1 is full."
    assert lines[2] == "- Node 'resize' waits for room in the queue of 'slow', which is full."


def test_a_join_says_which_input_it_lacks():
    left, right = df.FlowData(), df.FlowData()
    with df.FlowGraph([named("add", max)(left, right)]) as graph:
        graph.feed({left: 1}, partial_inputs=True)
        assert (
            f"'add' holds 1 message(s) from input {left.name!r} and waits for input {right.name!r}"
            in graph.explain()
        )


def test_a_nested_graph_says_which_of_its_nodes_is_running():
    gate = Gate()
    inner = df.FlowGraph([named("culprit", gate)(df.FlowData())])
    with df.FlowGraph([df.pyflow(inner, name="chain")(df.FlowData())]) as graph:
        graph.submit(0)
        gate.wait_until_entered()
        text = graph.explain()
        gate.open()
    assert "In 'chain': Node 'culprit' is running" in text


def test_the_bottleneck_is_named_with_an_option_to_try():
    slow = named("decode", time.sleep)(named("read")(df.FlowData()))
    with df.FlowGraph([named("store")(slow)]) as graph:
        graph(0.1)
        assert "bottleneck is node 'decode'" in graph.explain()
        assert "Try replicas=" in graph.explain()


def test_it_speaks_at_every_stage_of_a_graphs_life():
    port = df.FlowData()
    graph = df.FlowGraph([df.window(port, 4)], workers=0)
    assert "not started" in graph.explain()
    graph.feed({port: np.zeros(3)})
    assert "idle" in graph.explain()
    assert "'window' holds data" in graph.explain()
    graph.close()
    assert "closed" in graph.explain()
