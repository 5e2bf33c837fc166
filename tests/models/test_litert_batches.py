"""A LiteRT model, whose axes have no names, gives each item of a batch what it would get alone."""

import numpy as np
import pytest

import dflow as df

pytest.importorskip("ai_edge_litert")

from support.batches import all_at_once, rows
from support.litert_models import Builder

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PLACEMENTS = [{}, {"run_on": "process"}, {"providers": ["CPU"], "replicas": 2}]


def run(source, items, batch, **options):
    """The results, and the mean size of their batches."""
    ports = df.model(source, batch=batch, **options)(*(df.FlowData() for _ in items[0]))
    with df.FlowGraph([*ports] if isinstance(ports, tuple) else [ports]) as graph:
        results = list(graph.map(*zip(*items, strict=True), on_error="return"))
    return results, graph.stats().nodes["model"].mean_batch_size


def full(size, **settings):
    return df.DynamicBatch(size, 60_000, **settings)


def doubling_the_second_axis():
    b = Builder()
    h, y = b.tensor("h", [2, -1, 3]), b.tensor("y", [2, -1, 3])
    b.add("ADD", [h, h], [y], "AddOptions")
    return b.finish([h], [y])


def halving_and_summing():
    """Gives every second sample, and their sum four times."""
    b = Builder()
    x, half = b.tensor("x", [-1, -1]), b.tensor("half", [-1, -1])
    total, vector = b.tensor("total", [-1, 1]), b.tensor("vector", [-1, 4])
    bounds = [b.constant(np.int32(each)) for each in ([0, 0], [0, 0], [1, 2])]
    b.add("STRIDED_SLICE", [x, *bounds], [half], "StridedSliceOptions", beginMask=3, endMask=3)
    b.add("SUM", [half, b.constant(np.int32([1]))], [total], "ReducerOptions", keepDims=True)
    b.add("TILE", [total, b.constant(np.int32([1, 4]))], [vector])
    return b.finish([x], [half, vector])


def detector():
    """Lists the places of the positive values of its whole batch."""
    b = Builder()
    x, positive = b.tensor("x", [-1, 3]), b.tensor("positive", [-1, 3], "BOOL")
    found = b.tensor("found", [-1, 2], "INT64")
    b.add("GREATER", [x, b.constant(np.float32([0]))], [positive])
    b.add("WHERE", [positive], [found])
    return b.finish([x], [found])


def looking_up(table):
    b = Builder()
    ids, y = b.tensor("ids", [-1, -1], "INT32"), b.tensor("y", [-1, -1])
    b.add("GATHER", [b.constant(table), ids], [y], "GatherOptions")
    return b.finish([ids], [y])


@pytest.mark.parametrize("options", PLACEMENTS, ids=str)
def test_a_batch_axis_may_be_the_second(options):
    states = np.arange(36, dtype="f4").reshape(6, 2, 3)
    results, mean = run(doubling_the_second_axis(), [*zip(states)], full(3), **options)
    assert np.array_equal(results, 2 * states) and mean == 3


@pytest.mark.parametrize("options", PLACEMENTS, ids=str)
def test_trim_cuts_a_downsampled_output_and_leaves_an_embedding(options):
    items = rows(4, 1, 3, 2, *np.random.default_rng(0).integers(1, 30, 60), dtype="f4")
    results, mean = run(halving_and_summing(), items, full(4, pad=0, trim=True), **options)
    for (x,), (half, vector) in zip(items, results, strict=True):
        assert half.tolist() == x[::2].tolist() and vector.tolist() == [x[::2].sum()] * 4
    assert mean > 1


@pytest.mark.parametrize("options", PLACEMENTS, ids=str)
def test_an_item_that_the_model_refuses_fails_alone(options):
    items = [(np.int32(ids),) for ids in ([1], [0, 9], [2, 1], [2], [0], [1, 1, 1])]
    source = looking_up(np.float32([5, 6, 7]))
    (first, bad, *others), _ = run(source, items, full(3, pad=0, trim=True), **options)
    assert [y.tolist() for y in (first, *others)] == [[6], [7, 6], [7], [5], [6, 6, 6]]
    assert isinstance(bad, df.NodeError)


def test_a_list_of_findings_is_never_shared_out():
    pictures = [*zip(np.float32([[0, 0, 0], [1, 0, 2]]))]
    with pytest.warns(UserWarning, match="size of output 'found' depends on the data"):
        results, _ = run(detector(), pictures, full(2))
    assert all("batch_axis={'found': None}" in str(error) for error in results)
    results, _ = run(detector(), pictures, full(2), batch_axis={"found": None})
    assert [found.tolist() for found in results] == [[], [[0, 0], [0, 2]]]


def test_quantized_items_of_another_scale_fail_alone():
    b = Builder()
    x, y = b.tensor("x", [-1, 2], "INT8", quantized=(0.5, 0)), b.tensor("y", [-1, 2])
    b.add("DEQUANTIZE", [x], [y])
    items = [(df.Tensor.wrap(np.int8([2, 4]), encoding=df.ScaleOffset(s)),) for s in (0.5, 1, 0.5)]
    first, other, last = all_at_once(df.model(b.finish([x], [y]), batch=full(3)), items)[0]
    assert first.tolist() == last.tolist() == [1, 2] and "quantize it with" in str(other)
