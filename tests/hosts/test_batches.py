"""Batches are right on every placement, also between two nodes that are placed alike."""

import numpy as np
import pytest
from support.batches import detector, halving, positional
from support.onnx_models import summing

import dflow as df

WAIT_MS = 60_000  # so that the batches are full


def between_peers(node, run_on, inputs=1):
    """On Ray the values then go from actor to actor, and the batch is made there."""
    relay = df.pyflow(lambda value: value, run_on=run_on)
    ports = node(*(relay(df.FlowData()) for _ in range(inputs)))
    return df.FlowGraph([relay(ports[-1] if isinstance(ports, tuple) else ports)])


def test_unlike_items_and_masks(run_on):
    items = [np.ones(2, ">f4"), np.ma.array([1, 2], "<f4", mask=[0, 1]), np.ones(2, "<f4")]
    items += [df.Tensor.wrap(np.int8([1, 2]), encoding=df.ScaleOffset(s)) for s in (0.5, 0.25)]
    node = df.pyflow(lambda batch: batch, run_on=run_on, batch=df.DynamicBatch(5, WAIT_MS))
    with between_peers(node, run_on) as graph:
        results = list(graph.map(items))
    assert [result.tolist() for result in results] == [item.tolist() for item in items]
    assert [result.encoding.scale for result in results[3:]] == [0.5, 0.25]


def test_a_cost(run_on):
    batch = df.DynamicBatch(4, WAIT_MS, max_cost=5, cost=len)
    node = df.pyflow(lambda texts: ["+".join(texts)] * len(texts), run_on=run_on, batch=batch)
    with between_peers(node, run_on) as graph:
        assert list(graph.map(["ab", "cde", "f", "ghijkl"])) == ["ab+cde", "ab+cde", "f", "ghijkl"]


def test_a_second_batch_axis(run_on):
    h, x = np.arange(24, dtype="f4").reshape(4, 2, 3), np.arange(12, dtype="f4").reshape(4, 3)
    shape = "float[2, ?, 3]"
    node = df.model(summing(shape, shape), run_on=run_on, batch=df.DynamicBatch(2, WAIT_MS))
    with between_peers(node, run_on, inputs=2) as graph:
        assert np.array_equal(list(graph.map(h, x)), h.sum(axis=1) + 2 * x)


@pytest.mark.parametrize("options", [{}, {"call_timeout": 60}])
def test_a_downsampled_output_and_an_overlong_item(run_on, options):
    options = options | {"run_on": run_on, "batch": df.DynamicBatch(3, WAIT_MS, pad=0, trim=True)}
    halved = df.model(halving(), **options)(df.FlowData())
    with df.FlowGraph([df.model(positional(4), **options)(halved)]) as graph:
        first, overlong, last = graph.map([np.ones(n, "f4") for n in (3, 20, 6)], on_error="return")
    assert (first.tolist(), last.tolist()) == ([1, 2], [1, 2, 3])
    assert isinstance(overlong, df.NodeError)


def test_a_list_of_findings(run_on):
    batch = df.DynamicBatch(2, WAIT_MS)
    node = df.model(detector(), run_on=run_on, batch=batch, batch_axis={"found": None})
    with between_peers(node, run_on) as graph:
        results = graph.map(np.float32([[0, 0, 0], [1, 2, 0]]))
        assert [result.tolist() for result in results] == [[], [[1], [2]]]


def test_a_bad_message_leaves_the_states_of_its_batch_alone(run_on):
    batch = df.DynamicBatch(2, WAIT_MS, pad=0)
    node = df.model(summing(), state={"h": "h2"}, run_on=run_on, batch=batch)
    with df.FlowGraph([node(df.FlowData())]) as graph:
        good = graph.stream([[1, 2, 3], [1, 1, 1]])
        bad = graph.stream([["a", "b", "c"], [5, 5, 5]], on_error="return")
        assert [y.tolist() for y in good] == [[2, 4, 6], [4, 6, 8]]
        error, y = bad
    assert "takes float32" in str(error) and y.tolist() == [10, 10, 10]
