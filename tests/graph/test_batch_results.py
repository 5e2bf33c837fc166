"""A batched function's items and results go to the right places, or the reason is given."""

import collections
import weakref

import numpy as np
import pandas as pd
import pytest
from support.batches import all_at_once, batched, rows
from support.graphs import same

import dflow as df

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VECTORS = [(np.float32([i, 9 - i, 4]),) for i in range(6)]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_labels_and_scores_from_a_node_with_one_output_are_refused(size):
    results, _ = batched(lambda x: (x.argmax(1), x.max(1)), VECTORS, max_size=size)
    assert all("num_returns=2" in str(error) for error in results)


def test_a_named_tuple_is_never_taken_for_rows():
    pair = collections.namedtuple("Pair", "low high")
    results, _ = batched(lambda x: pair(x.min(1), x.max(1)), VECTORS, max_size=2)
    assert all("several results" in str(error) for error in results)


def test_a_tuple_that_could_be_rows_or_outputs_warns_unless_an_earlier_batch_has_shown_which():
    extremes = lambda x: (x.min(1), x.max(1))  # noqa: E731
    with pytest.warns(UserWarning, match=r"'note'.*tuple of 2 parts.*num_returns=2"):
        batched(extremes, VECTORS[:2], max_size=2)
    results, _ = batched(extremes, VECTORS[:5], max_size=3)
    assert all("several results" in str(error) for error in results)
    results, _ = batched(lambda x: tuple(x[:, :2]), VECTORS[:5], max_size=3)
    assert np.array_equal(results, [x[:2] for (x,) in VECTORS[:5]])


def test_rows_of_unlike_types_are_not_refused_once_the_tuple_is_known_to_hold_rows():
    items = [(["a", 1],), ([2, "b"],), ([3, 4],), (["c", 5],), ([6, "d"],)]
    assert batched(tuple, items, max_size=3)[0] == [item for (item,) in items]


def test_two_dicts_of_batched_values_for_two_items_warn():
    with pytest.warns(UserWarning, match="num_returns=2"):
        batched(lambda x: ({"low": x.min(1)}, {"high": x.max(1)}), VECTORS[:2], max_size=2)


def test_replicas_give_a_warning_once_between_them():
    node = df.pyflow(lambda x: (x.min(1), x.max(1)), replicas=3, batch=df.DynamicBatch(2))
    with pytest.warns(UserWarning, match="num_returns=2") as caught:
        all_at_once(node, VECTORS)
    assert len(caught) == 1


@pytest.mark.parametrize("columns", [[0, 1], ["a", "b"]])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_data_frame_is_split_by_rows(columns, size):
    def table(values):
        return pd.DataFrame(zip(values, [v / 2 for v in values], strict=True), columns=columns)

    results, _ = batched(table, [(1,), (2,), (3,)], max_size=size)
    assert results == [dict(zip(columns, (v, v / 2), strict=True)) for v in (1, 2, 3)]
    assert type(results[0][columns[0]]) is int


def test_an_arrow_table_is_split_by_rows():
    arrow = pytest.importorskip("pyarrow")
    results, _ = batched(lambda v: arrow.table({"a": v, "b": v[::-1]}), [(1,), (2,)], max_size=2)
    assert results == [{"a": 1, "b": 2}, {"a": 2, "b": 1}]


def test_an_index_that_is_out_of_order_is_named():
    items = [(5,), (3,)]
    results, _ = batched(lambda v: pd.DataFrame({"v": v}).sort_values("v"), items, max_size=2)
    assert all("sort_index()" in str(error) for error in results)
    with pytest.warns(UserWarning, match="split by that index"):
        assert batched(lambda v: pd.Series(v).sort_values(), items, max_size=2)[0] == [5, 3]
    assert batched(lambda v: pd.Series(v, index=[7, 1]), items, max_size=2)[0] == [5, 3]


def test_masks_go_in_and_come_out_and_padding_is_masked():
    items = [
        (np.ma.array([1, 2, 9], mask=[0, 0, 1]),),
        (np.array([4, 5]),),
        (np.ma.array([7], mask=[0]),),
        (np.ma.array([3, 8], mask=[1, 0], fill_value=-1),),
    ]
    function = lambda x: (x, x.min(axis=1))  # noqa: E731
    results, calls = batched(function, items, outputs=2, max_size=4, pad=0, trim=0)
    assert [(x.tolist(), low) for x, low in results] == [(x.tolist(), x.min()) for (x,) in items]
    assert [type(x) for x, _ in results] == [type(x) for (x,) in items]
    assert results[3][0].filled().tolist() == [-1, 8] and len(calls) == 3


def test_the_elements_of_a_masked_array_may_be_items():
    values = np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 1])
    results, _ = batched(same, [(value,) for value in values], max_size=4)
    assert results[0] == 1 and results[1] is results[2] is np.ma.masked
    with df.FlowGraph([df.pyflow(same, batch=df.CountBatch(3))(df.FlowData())]) as graph:
        assert [result.tolist() for result in graph.map(list(values))] == [[1, None, None]]


CHUNKS = [np.array([0, 1]), np.ma.array([2, 3], mask=[0, 1]), np.array([4, 5], ">i8")]
SAMPLES = [0, 1, 2, None, 4, 5]


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        (df.CountBatch(3), [SAMPLES[:2], SAMPLES[2:4], SAMPLES[4:]]),
        (df.CountBatch(4, padding=True), [SAMPLES[:2], SAMPLES[2:4], SAMPLES[4:], [0, 0]]),
        (df.TimeBatch(-1), [SAMPLES[:2], SAMPLES[2:4], SAMPLES[4:]]),
        (df.TimeBatch(-1, batch_dim=0), SAMPLES),
    ],
)
def test_count_and_time_batches_keep_masks_and_take_any_byte_order(batch, expected):
    with df.FlowGraph([df.pyflow(same, batch=batch)(df.FlowData())]) as graph:
        assert [result.tolist() for result in graph.map(CHUNKS)] == [expected]


@pytest.mark.parametrize(
    ("size", "hop", "tail", "expected"),
    [
        (3, 1, "drop", [SAMPLES[i : i + 3] for i in range(4)]),
        (1, 3, "drop", [[0], [None]]),
        (4, 3, "keep", [SAMPLES[:4], SAMPLES[3:]]),
        (4, 4, "pad", [SAMPLES[:4], [4, 5, 0, 0]]),
    ],
)
def test_windows_keep_masks_and_take_any_byte_order(size, hop, tail, expected):
    with df.FlowGraph([df.window(df.FlowData(), size, hop, tail=tail)]) as graph:
        assert [window.tolist() for window in list(graph.map(CHUNKS))] == expected


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (np.ones(2, "<f4"), np.ones(2, ">f4")),
        (np.ones(2, "m8[s]"), np.ones(2, "m8[ms]")),
        (np.ones(2, [("a", "i4")]), np.ones(2, [("b", "f4")])),
    ],
)
def test_items_of_unlike_dtypes_are_batched_apart_and_counted_once(one, other):
    items = [(one,), (other,)] * 3
    results, graph = all_at_once(df.pyflow(same, batch=df.DynamicBatch(8)), items)
    assert [(r.dtype, r.tobytes()) for r in results] == [(x.dtype, x.tobytes()) for (x,) in items]
    stats = graph.stats().nodes["same"]
    assert (stats.calls, stats.messages, stats.mean_batch_size) == (2, 6, 3)


def embedding(batch):
    return np.ones((len(batch), 4))


def test_trim_leaves_an_embedding_that_has_kept_its_width():
    results, _ = batched(embedding, rows(2, 3, 2, 4, 1, 4), max_size=2, pad=0, trim=True)
    assert [len(result) for result in results] == [4] * 6


def test_trim_warns_of_what_may_be_an_embedding_and_of_padding_that_stays():
    with pytest.warns(UserWarning, match=r"'note'.*an embedding of that width.*trim=\[0\]"):
        batched(embedding, rows(2, 4), max_size=2, pad=0, trim=True)
    with pytest.warns(UserWarning, match="wrong to cut it in an earlier batch"):
        batched(lambda x: np.ones((2, 4, 9)), rows(2, 4, 2, 3), max_size=2, pad=0, trim=True)
    with pytest.warns(UserWarning, match="leaves its padding in"):
        batched(lambda x: x[:, ::2], rows(2, 4, 2, 8), max_size=2, pad=0, trim=True)


def test_trim_leaves_lists_of_unlike_lengths():
    found = [[1, 2, 3], [4, 5]]
    assert batched(lambda _: found, rows(3, 1), max_size=2, pad=0, trim=True)[0] == found


def test_trim_warns_if_it_cannot_tell_which_input_an_output_follows():
    items = [(np.ones(1), np.ones(3)), (np.ones(3), np.ones(2))]
    with pytest.warns(UserWarning, match=r"as long as the padded inputs \[0, 1\]"):
        batched(lambda a, b: b, items, max_size=2, pad=0, trim=0)


@pytest.mark.parametrize("pad", [(7, -1), [7, -1], {1: -1, 0: 7}])
def test_pad_takes_a_value_for_each_input(pad):
    items = [(np.ones(n, int), np.ones(n, int)) for n in (1, 2)]
    _, [(a, b)] = batched(lambda a, b: a, items, max_size=2, pad=pad)
    assert (a.tolist(), b.tolist()) == ([[1, 7], [1, 1]], [[1, -1], [1, 1]])


def test_an_input_with_no_pad_is_batched_by_shape():
    items = [(np.ones(a), np.ones(b)) for a, b in [(1, 1), (2, 2), (3, 1)]]
    _, calls = batched(lambda a, b: a, items, max_size=4, pad=(0, None))
    assert [(a.shape, b.shape) for a, b in calls] == [((2, 3), (2, 1)), ((1, 2), (1, 2))]


def test_a_pad_that_is_one_point_still_is():
    items = [(np.ones((n, 2)),) for n in (1, 2)]
    assert batched(same, items, max_size=2, pad=(8, 9))[0][0].tolist() == [[1, 1], [8, 9]]
    with pytest.warns(UserWarning, match=r"taken as one value.*\{0: 8, 1: 9\}"):
        results, _ = batched(lambda a, b: b, [2 * item for item in items], max_size=2, pad=(8, 9))
    assert results[0].tolist() == [[1, 1], [8, 9]]


def test_a_wrong_pad_is_named():
    results, _ = batched(same, rows(1, 4), max_size=2, pad=(0, 0, 0))
    assert "one for each input" in str(results[0])
    with pytest.raises(df.GraphError, match="pad names the input 1"):
        batched(same, rows(1), max_size=2, pad={1: 0})


@pytest.mark.parametrize("width", [4, 4096])
@pytest.mark.parametrize("wrap", [same, np.ma.array, df.Tensor.wrap, lambda x: {"key": x}])
@pytest.mark.parametrize("trim", [False, 0])
def test_a_kept_row_does_not_keep_its_batch(width, wrap, trim):
    made = []

    def function(batch):
        result = np.ones((*batch.shape, width))
        made.append(weakref.ref(result))
        return wrap(result)

    results, _ = batched(function, rows(2, 3), max_size=2, pad=0, trim=trim)
    assert not isinstance(results[0], Exception) and made[0]() is None


@pytest.mark.extras
def test_a_kept_row_of_pytorchs_does_not_either():
    torch = pytest.importorskip("torch")
    results, _ = batched(lambda v: torch.ones(len(v), 4), [(1,), (2,)], max_size=2)
    assert [result.untyped_storage().nbytes() for result in results] == [16, 16]
