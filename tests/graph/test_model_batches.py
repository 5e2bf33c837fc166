"""A model in a batch gives each item what it would have got alone, or says why not."""

import numpy as np
import pytest
from support.batches import all_at_once, detector, halving, positional, rows
from support.onnx_models import from_text, summing

import dflow as df
from dflow._core.runners.single_runs import SingleRuns
from dflow._core.runners.unpadded_shapes import UnpaddedShape
from dflow.models.sized_by_data import outputs_sized_by_data
from dflow.plan.axes import ModelAxes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RANDOM = np.random.default_rng(0)
STATES = list(zip(RANDOM.random((6, 2, 3), "f4"), RANDOM.random((6, 3), "f4"), strict=True))
PICTURES = [(np.float32(x),) for x in ([0, 0, 0], [1, 2, 0], [0, 3, 0], [4, 0, 0])]


def run(source, items, size, batch_axis=None, **settings):
    """The results, and the mean size of their batches."""
    node = df.model(source, batch=df.DynamicBatch(size, **settings), batch_axis=batch_axis)
    results, graph = all_at_once(node, items)
    return results, graph.stats().nodes["model"].mean_batch_size


def floats(*lengths):
    return rows(*lengths, dtype=np.float32)


@pytest.mark.parametrize("shape", ["float[2, n, 3]", "float[2, ?, 3]"])
@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_batch_axis_may_be_the_second(shape, fill, size):
    results, mean = run(summing(shape, shape), STATES, size, fill=fill)
    for (h, x), (h2, y) in zip(STATES, results, strict=True):
        assert np.allclose(h2, h + x) and np.allclose(y, (h + x).sum(axis=0))
    assert mean == size


def running_total(shape):
    return from_text(f"""
        total (float[{shape}] x) => (float[{shape}] y) {{
            axis = Constant<value = int64 {{0}}>()
            y = CumSum(x, axis)
        }}""")


@pytest.mark.parametrize(
    ("shape", "given"), [("time, batch", None), ("T, N", None), ("?, ?", {"x": 1, "y": -1})]
)
def test_time_may_come_first(shape, given):
    results, mean = run(running_total(shape), floats(1, 3, 2), 3, given, pad=0, trim=True)
    assert [result.tolist() for result in results] == [[1], [1, 3, 6], [1, 3]] and mean == 3


def test_a_guess_that_mixes_rows_is_found_out_by_single_runs():
    items = [(np.zeros(2, "f4"),)] * 40 + [(np.float32([i, 1]),) for i in range(4)]
    with pytest.warns(UserWarning, match=r"'model'.*'y' differs.*runs alone.*batch_axis"):
        results, _ = run(running_total("?, ?"), items, 2)
    assert np.array_equal(results, [x for (x,) in items])


def test_a_random_model_stays_batched():
    source = from_text("noise (float[?, 9] x) => (float[?, 9] y) { y = RandomNormalLike(x) }")
    assert run(source, floats(9, 9, 9, 9), 2)[1] == 2


def test_a_model_with_room_for_one_runs_each_alone():
    source = from_text("one (float[1, n] x) => (float[1, n] y) { y = Neg(x) }")
    with pytest.warns(UserWarning, match="no room for a batch"):
        results, mean = run(source, floats(2, 2), 2)
    assert np.array_equal(results, [[-1, -2]] * 2) and mean == 1


def node_of(kind, source, tmp_path, batch):
    if kind == "model":
        return df.model(source, batch=batch)
    (tmp_path / "m.onnx").write_bytes(source)
    point = df.GraphProcessPoint(df.Framework.ONNX, tmp_path / "m.onnx")
    return point.fnode(1, 1).options(batch=batch)


@pytest.mark.parametrize("kind", ["model", "point"])
def test_full_batches_of_a_fixed_size_need_no_fill(kind, tmp_path):
    source = from_text("three (float[3, ?] x) => (float[3, ?] y) { y = Neg(x) }")
    items = floats(2, 900, 1, 700, 3, 4)  # a learnt limit would cut these up
    batch = df.DynamicBatch(3, pad=0, trim=True)
    results, _ = all_at_once(node_of(kind, source, tmp_path, batch), items)
    assert [y.tolist() for y in results] == [(-x).tolist() for (x,) in items]


def test_a_wrong_guess_is_not_mixed_with_the_rows_of_fill():
    source = from_text("share (float[?, ?] x) => (float[?, ?] y) { y = Softmax<axis = 0>(x) }")
    with pytest.warns(UserWarning, match="runs alone"):
        assert run(source, floats(2), 4, fill=True)[0][0].tolist() == [1, 1]


def test_a_guess_is_checked_with_no_zero_divisors():
    seen = []
    checker = SingleRuns(lambda x: seen.append(x) or x, ModelAxes.unknown(1, 1), (), filled=0)
    batch = np.int64([[1], [2]])
    assert checker.difference([batch], [batch], 2) is None
    assert np.all(seen)  # a division by zero kills ONNX Runtime 1.23


def test_a_fixed_size_that_may_or_may_not_be_the_batch_warns():
    source = from_text("two (float[2, ?] x) => (float[2, ?] y) { y = Neg(x) }")
    with pytest.warns(UserWarning, match="could be another"):
        assert run(source, floats(3), 2, fill=True)[0][0].tolist() == [-1, -2, -3]
    assert run(source, floats(2), 2, {"x": 1}, fill=True)[0][0].tolist() == [-1, -2]
    named = from_text("two (float[2, seq] x) => (float[2, seq] y) { y = Neg(x) }")
    assert run(named, floats(1), 2, fill=True)[0][0].tolist() == [-1]


@pytest.mark.parametrize("count", ["boxes", "?", "batch"])
@pytest.mark.parametrize("size", [2, 4])
def test_a_list_of_findings_is_never_shared_out(count, size):
    with pytest.warns(UserWarning, match=r"size of output 'found' depends on the data"):
        none, two, *ones = run(detector(count), PICTURES, size)[0]
    assert all("batch_axis={'found': None}" in str(error) for error in (none, two))
    assert [one.tolist() for one in ones] == [[3], [4]]
    results, _ = run(detector(count), PICTURES, size, {"found": None})
    assert [result.tolist() for result in results] == [[], [[1], [2]], [[3]], [[4]]]


def test_such_a_list_is_found_without_the_files_operators_too(tmp_path):
    (tmp_path / "detector.onnx").write_bytes(detector())
    point = df.GraphProcessPoint(df.Framework.ONNX, str(tmp_path / "detector.onnx"))
    node = point.fnode(1, 1).options(batch=df.DynamicBatch(2))
    with pytest.warns(UserWarning, match="runs alone"):
        results, _ = all_at_once(node, PICTURES[::-1])
    assert [result.tolist() for result in results[:2]] == [[4], [3]]
    assert all("is not its batch axis" in str(error) for error in results[2:])


def test_a_size_that_depends_on_data_is_followed_into_branches_but_not_through_a_scatter():
    source = from_text("""
        mixed (float[n] x, bool go) => (float[n] scattered, int64[1, k] listed) {
            places = NonZero(x)
            indices = Transpose(places)
            values = GatherND(x, indices)
            scattered = ScatterND(x, indices, values)
            listed = If(go) <
                then_branch = a () => (int64[1, k] p) { p = Identity(places) },
                else_branch = b () => (int64[1, k] q) { q = Constant<value = int64[1, 1] {0}>() }
            >
        }""")
    assert outputs_sized_by_data(source) == [1]


@pytest.mark.parametrize("shapes", [("batch, 4", "batch, time, time"), ("?, ?", "?, ?, ?")])
def test_trim_leaves_an_embedding_as_wide_as_the_longest_text_and_cuts_every_length(shapes):
    source = from_text(
        f"""
        encoder (float[batch, time] x) => (float[{shapes[0]}] vector, float[{shapes[1]}] pairs) {{
            one = Constant<value = int64[1] {{1}}>()
            total = ReduceSum(x, one)
            vector = MatMul(total, w)
            pairs = Einsum<equation = "bi,bj->bij">(x, x)
        }}""",
        w=np.ones((1, 4), "f4"),
    )
    items = floats(2, 4, 1, 3)
    results, mean = run(source, items, 4, pad=0, trim=True)
    for (x,), (vector, pairs) in zip(items, results, strict=True):
        assert vector.tolist() == [x.sum()] * 4 and np.array_equal(pairs, np.outer(x, x))
    assert mean == 4


@pytest.mark.parametrize("length", ["half", "?", "time"])
@pytest.mark.parametrize("size", [1, 2, 8])
def test_trim_cuts_a_downsampled_output(length, size):
    items = floats(*RANDOM.integers(1, 60, 64))
    results, _ = run(halving(length), items, size, pad=-1, trim=True)
    assert [result.tolist() for result in results] == [x[::2].tolist() for (x,) in items]


@pytest.mark.parametrize(
    ("size_for", "most_runs"),
    [
        (lambda n: n, 25),
        (lambda n: 384, 25),
        (lambda n: 256 * n + 3, 25),
        (lambda n: (((n - 10) // 5 + 1) - 3) // 2 + 1, 60),
        (lambda n: -(-n // 8) * 8, 500),
    ],
)
def test_sizes_are_foretold_rightly_or_not_at_all(size_for, most_runs):
    shape, runs = UnpaddedShape([None], [None]), 0
    for length in np.random.default_rng(1).integers(50, 5000, 500).tolist():
        foretold = shape.of({0: length}, {0: 5000}, (size_for(5000),))
        assert foretold in (None, (size_for(length),))
        if foretold is None:
            shape.learn({0: length}, (size_for(length),))
            runs += 1
    assert runs <= most_runs


@pytest.mark.parametrize("size", [2, 3, 16])
def test_trim_never_cuts_to_anothers_size_an_output_whose_size_the_data_sets(size):
    source = from_text("""
        speak (int64[batch, time] durations) => (bool[batch, frames] sound) {
            axis = Constant<value = int64[1] {1}>()
            own = ReduceSum(durations, axis)
            most = ReduceMax<keepdims = 0>(own)
            zero = Constant<value = int64 {0}>()
            one = Constant<value = int64 {1}>()
            frames = Range(zero, most, one)
            sound = Less(frames, own)
        }""")
    random = np.random.default_rng(size)
    items = [(random.integers(1, 9, random.integers(1, 5)),) for _ in range(48)]
    with pytest.warns(UserWarning, match="cannot cut output 'sound'.*runs alone"):
        results, _ = run(source, items, size, pad=0, trim=True)
    assert [sound.sum() for sound in results] == [x.sum() for (x,) in items]


@pytest.mark.parametrize("trim", [False, True])
def test_one_pad_for_all_extends_an_inner_axis_only_if_that_changes_no_result(trim):
    source = from_text("""
        mean (float[batch, 2, frames] x) => (float[batch, 2] y) {
            axis = Constant<value = int64[1] {2}>()
            y = ReduceMean<keepdims = 0>(x, axis)
        }""")
    items = [(np.ones((2, n), "f4"),) for n in (1, 4, 2, 2, 3, 3, 3, 3)]
    results, graph = all_at_once(
        df.model(source, batch=df.DynamicBatch(4, pad=0, trim=trim)), items
    )
    assert np.array_equal(results, np.ones((8, 2)))
    assert graph.stats().nodes["model"].mean_batch_size == 4


def test_the_length_may_lie_after_a_fixed_axis_and_pad_may_name_inputs():
    source = from_text("""
        mel (float[batch, 2, frames] x, float[batch, frames] m) => (float[batch, 2, frames] y) {
            y = Einsum<equation = "bcf,bf->bcf">(x, m)
        }""")
    items = [(np.ones((2, n), "f4"), np.ones(n, "f4")) for n in (1, 2)]
    results, _ = run(source, items, 2, pad={"m": 3, "x": 5})
    assert results[0].tolist() == [[1, 15], [1, 15]]
    assert [y.shape for y in run(source, items, 2, pad=0, trim=True)[0]] == [(2, 1), (2, 2)]
    with pytest.raises(df.GraphError, match=r"pad names the input 'mm'.*'m'"):
        run(source, items, 2, pad={"mm": 0})


def test_one_overlong_text_fails_alone():
    items = floats(2, 9, 3)
    first, overlong, last = run(positional(4), items, 8, pad=0, trim=True)[0]
    assert (first.tolist(), last.tolist()) == ([1, 3], [1, 3, 5])
    assert isinstance(overlong, df.NodeError)


def test_batches_that_fail_only_as_batches_are_reported():
    with pytest.warns(UserWarning, match=r"ran well alone.*pad='x' cannot extend"):
        results, mean = run(halving("time"), floats(1, 3), 2, pad="x")
    assert [y.tolist() for y in results] == [[1], [1, 3]] and mean == 1


def test_an_optional_number_may_be_given_for_some_items_only():
    source = from_text("""
        scale (float[n] x, optional(float[n]) factor) => (float[n] y) {
            given = OptionalHasElement(factor)
            y = If(given) <
                then_branch = a () => (float[n] r) { f = OptionalGetElement(factor) r = Mul(x, f) },
                else_branch = b () => (float[n] r) { r = Identity(x) }
            >
        }""")
    assert run(source, [(1, None), (2, 10), (3, None), (4, 10)], 4) == ([1, 20, 3, 40], 2)


def test_a_mask_that_a_model_cannot_see_warns():
    with pytest.warns(UserWarning, match="cannot see the mask of input 'x'"):
        run(halving(), [(np.ma.array([1, 2], "f4", mask=[0, 1]),)], 2)


def test_batch_axis_settles_a_state_too():
    shape, initial = "float[?, ?, 3]", {"h": np.zeros((1, 1, 3), "f4")}
    options = {"state": {"h": "h2"}, "initial_state": initial, "batch": df.DynamicBatch(2)}
    node = df.model(summing(shape, shape), batch_axis={"h": 1}, **options)
    assert [y.tolist() for y in all_at_once(node, floats(3, 3))[0]] == [[1, 2, 3], [2, 4, 6]]
    with pytest.raises(df.GraphError, match="must have size 1 on its batch axis"):
        df.FlowGraph(
            [df.model(summing(shape, shape), batch_axis={"h": 2}, **options)(df.FlowData())]
        )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (1, "must map names"),
        ({"z": 0}, "names 'z'"),
        ({"x": 2}, "no axis 2"),
        ({"x": None}, "must be an int"),
        ({"y": "0"}, "an int or None"),
    ],
)
def test_a_wrong_batch_axis(given, words):
    with pytest.raises(df.GraphError, match=words):
        df.model(halving(), batch_axis=given)
