import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.batches import batched, rows
from support.graphs import PATIENCE, Gate, chain, counts, same, until

import dflow as df


def test_arrays_are_stacked_and_other_values_listed():
    items = [(np.full(2, i), f"item {i}") for i in range(5)]
    results, calls = batched(lambda a, t: (a * 2, t), items, outputs=2, max_size=4)
    assert [(a.shape, t) for a, t in calls] == [
        ((4, 2), ["item 0", "item 1", "item 2", "item 3"]),
        ((1, 2), ["item 4"]),
    ]
    assert [(a.tolist(), t) for a, t in results] == [([2 * i] * 2, f"item {i}") for i in range(5)]


def test_a_dict_is_split_and_an_item_may_be_skipped():
    results, _ = batched(lambda v: {"a": np.array(v), "b": v}, [(1,), (2,)], max_size=4)
    assert results == [{"a": 1, "b": 1}, {"a": 2, "b": 2}]
    results, _ = batched(lambda v: [df.SKIP, 5], [(1,), (2,)], max_size=4)
    assert (results[0].reason, results[1]) == ("skipped", 5)


def test_each_shape_and_dtype_has_its_own_batch_and_the_order_is_kept():
    items = [*rows(2, 3, 2, 3), (np.ones(2, np.float32),)]
    results, calls = batched(same, items, max_size=8)
    assert [call[0].shape for call in calls] == [(2, 2), (2, 3), (1, 2)]
    assert [(len(r), r.dtype) for r in results] == [(len(a), a.dtype) for (a,) in items]


def test_pad_extends_axis_0_and_trim_cuts_back_what_has_that_length():
    function = lambda a: (a * 10, a.sum(axis=1, keepdims=True))  # noqa: E731
    with pytest.warns(UserWarning, match="cuts output 0"):
        results, calls = batched(function, rows(1, 3), outputs=2, max_size=4, pad=-1, trim=True)
    assert calls[0][0].tolist() == [[1, -1, -1], [1, 2, 3]]
    assert [(a.tolist(), b.tolist()) for a, b in results] == [([10], [-1]), ([10, 20, 30], [6])]
    results, _ = batched(lambda a: (a, a), rows(1, 3), outputs=2, max_size=4, pad=0, trim=[1])
    assert [len(value) for value in results[0]] == [3, 1]


def test_fill_adds_rows_that_never_come_out():
    results, calls = batched(lambda a, t: a, [(np.ones(2), "a")], max_size=3, fill=True)
    assert calls[0][0].tolist() == [[1, 1], [0, 0], [0, 0]] and len(calls[0][1]) == 3
    assert len(results) == 1


def test_sort_window_groups_similar_lengths():
    lengths = [9, 1, 8, 2, 9, 1, 7, 2]
    results, calls = batched(same, rows(*lengths), max_size=4, pad=0, trim=0, sort_window=8)
    assert [call[0].shape for call in calls] == [(4, 9), (4, 2)]
    assert [len(result) for result in results] == lengths


def test_sort_window_starves_no_odd_one_out():
    def endless():
        yield np.ones(50)
        while True:
            yield np.ones(1)

    with chain(same, batch=df.DynamicBatch(4, pad=0, sort_window=16), workers=0) as graph:
        assert len(next(graph.map(endless()))) == 50


@pytest.mark.parametrize("result", [np.zeros(2), [1] * 4, 7, "abc", {"a": [1]}])
def test_a_result_of_the_wrong_length_fails_its_batch(result):
    results, _ = batched(lambda _: result, [(1,)] * 3, max_size=4)
    assert len(results) == 3
    for error in results:
        assert error.node == "note" and "for a batch of 3" in str(error)


@pytest.mark.parametrize("isolate", [False, True])
def test_isolate_errors_fails_only_the_bad_item(isolate):
    items = [(value,) for value in (1, 0, 2, 3)]
    results, _ = batched(lambda v: [6 // i for i in v], items, max_size=3, isolate_errors=isolate)
    shown = [r.transaction_id * -1 if isinstance(r, df.NodeError) else r for r in results]
    assert shown == ([6, -2, 3, 2] if isolate else [-1, -2, -3, 2])


def test_tensors_stay_tensors_and_keep_their_encoding():
    def quantized(scale):
        encoding = df.AxisScaleOffset(0, [scale, 2.0])
        return (df.Tensor.wrap(np.ones(2, np.int8), encoding=encoding),)

    results, calls = batched(same, [quantized(0.5)] * 3, max_size=4)
    assert (calls[0][0].shape, calls[0][0].encoding.axis) == ((3, 2), 1)
    assert [result.encoding for result in results] == [quantized(0.5)[0].encoding] * 3
    items = [quantized(scale) for scale in (0.5, 0.25, 0.5, 0.25)]
    results, calls = batched(same, items, max_size=4)
    assert [result.encoding for result in results] == [item.encoding for (item,) in items]
    assert [call[0].shape for call in calls] == [(2, 2), (2, 2)]


def test_a_batch_is_formed_when_the_node_is_free_from_what_is_waiting():
    gate = Gate()
    with chain(gate, batch=df.DynamicBatch(4)) as graph:
        futures = [graph.submit(0)]
        gate.wait_until_entered()
        futures += map(graph.submit, range(1, 8))
        futures.pop(2).cancel()
        gate.open()
        assert [future.result(PATIENCE) for future in futures] == [0, 1, 3, 4, 5, 6, 7]
        assert gate.seen == [[0], [1, 3, 4, 5], [6, 7]]
        assert graph.stats().nodes["gate"].calls == 3


def test_max_wait_holds_a_short_batch_until_its_time_or_until_it_is_full():
    with chain(lambda v: [len(v)] * len(v), batch=df.DynamicBatch(3, max_wait_ms=50)) as graph:
        graph.start()
        graph._runtime.set_clock(0)
        assert [f.result(PATIENCE) for f in list(map(graph.submit, range(3)))] == [3] * 3
        futures = [graph.submit(0), graph.submit(0)]
        graph._runtime.set_clock(0.049)
        assert "waiting for a batch" in graph.explain()
        graph._runtime.set_clock(0.05)
        assert [future.result(PATIENCE) for future in futures] == [2, 2]
        assert list(graph.map(range(4))) == [3, 3, 3, 1]  # the end of input does not wait


def test_max_wait_runs_out_on_the_real_clock():
    with chain(same, batch=df.DynamicBatch(3, max_wait_ms=2)) as graph:
        assert [graph(i) for i in range(20)] == list(range(20))


def test_concurrent_callers_share_batches():
    gate, results = Gate(), {}
    with chain(gate, batch=df.DynamicBatch(16)) as graph:
        threads = [
            threading.Thread(target=lambda i=i: results.update({i: graph(i)})) for i in range(12)
        ]
        for thread in threads:
            thread.start()
        until(lambda: graph.stats().fed == 12)
        gate.open()
        for thread in threads:
            thread.join()
    assert results == {i: i for i in range(12)} and len(gate.seen) <= 2


@pytest.mark.parametrize(
    "settings",
    [{"max_size": 0}, {"max_size": 2, "max_wait_ms": -1}, {"max_size": 2, "trim": True}],
)
def test_wrong_settings(settings):
    with pytest.raises(df.GraphError, match=list(settings)[-1]):
        df.DynamicBatch(**settings)


@given(
    lengths=st.lists(st.integers(0, 6), max_size=60),
    size=st.integers(1, 5),
    window=st.sampled_from([0, 3, 16]),
    pad=st.booleans(),
    limits=st.sampled_from(
        [{}, {"max_cost": 8}, {"max_padding": 0.2}, {"max_cost": 8, "cost": len}]
    ),
    options=st.fixed_dictionaries({"replicas": st.integers(1, 3), "depth": st.integers(1, 8)}),
    workers=st.sampled_from([None, 1, 0]),
)
def test_batching_is_invisible(lengths, size, window, pad, limits, options, workers):
    def double(batch):
        assert len(batch) <= size
        return batch * 2

    padding = {"pad": 0, "trim": 0} if pad else {}
    batch = df.DynamicBatch(size, sort_window=window, **padding, **limits)
    x = df.FlowData()
    kept = df.pyflow(lambda a: df.SKIP if len(a) == 5 else a)(x)
    pair = df.pyflow(lambda a, b: (a.tolist(), b.tolist()), depth=1)
    items = [np.arange(length) + i for i, length in enumerate(lengths)]
    with df.FlowGraph(
        [pair(x, df.pyflow(double, batch=batch, **options)(kept))], workers=workers
    ) as graph:
        assert list(graph.map(items)) == [
            (a.tolist(), (2 * a).tolist()) for a in items if len(a) != 5
        ]
    assert "in_flight" not in counts(graph)
