"""dflow.ops, wired and called directly, on every kernel path."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.c_nodes import chain
from support.kernels import layouts, on_every_path, seeds

import dflow as df
from dflow import device, ops
from dflow.dtypes import AxisScaleOffset, BlockwiseExpansion, BwScaleOffset, ScaleOffset

shapes = st.lists(st.integers(0, 5), max_size=2).flatmap(
    lambda outer: st.integers(0, 133).map(lambda inner: (*outer, inner))
)
storage = st.sampled_from([np.uint8, np.int8, np.uint16, np.int16, np.int32])
IMAGE = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


def every_way(operation, array, *arguments):
    """The result, once it is known to have the same bits as a node and as a call, on each path."""
    direct = on_every_path(lambda: operation(array, *arguments))
    with chain(lambda x: operation(x, *arguments), workers=0) as graph:
        wired = on_every_path(lambda: graph(array))
    assert (wired.dtype, wired.shape) == (direct.dtype, direct.shape)
    assert wired.tobytes() == direct.tobytes()
    return direct


@given(
    st.lists(st.integers(0, 3), max_size=1),
    st.tuples(st.integers(0, 9), st.integers(0, 75), st.integers(1, 5)),
    st.booleans(),
    layouts,
    seeds,
)
def test_normalize_image_equals_numpy(batch, shape, per_channel, layout, rng):
    image = rng.integers(0, 256, (*batch, *shape), np.uint8)
    mean, std = rng.uniform(0.1, 255, (2, shape[-1] if per_channel else 1)).astype(np.float32)
    result = every_way(ops.normalize_image, layout(image), mean, std)
    np.testing.assert_array_equal(result, np.moveaxis((image - mean) / std, -1, -3), strict=True)


@pytest.mark.parametrize("shape", [(1080, 1920, 3), (1081, 1921, 3), (1, 2**22 + 8, 1)])
def test_a_frame_too_large_for_the_cache_comes_out_the_same(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = np.moveaxis((image - np.float32(3)) / np.float32(7), -1, 0)
    assert np.array_equal(on_every_path(lambda: ops.normalize_image(image, 3, 7)), expected)


@given(shapes, st.sampled_from("?bBhHiqefd"), st.sampled_from("?bBhHiqefd"), layouts, seeds)
def test_cast_equals_numpy(shape, source, target, layout, rng):
    values = rng.uniform(0, 127, shape).astype(source)
    result = every_way(ops.cast, layout(values), np.dtype(target))
    np.testing.assert_array_equal(result, values.astype(target), strict=True)


def test_cast_saturates():
    values = np.tile([-1e9, 300, np.nan, np.inf, -1.9], 13).astype(np.float32)
    assert every_way(ops.cast, values, df.DT_INT8).tolist() == [-128, 127, 0, 127, -1] * 13


@given(shapes, storage, st.booleans(), layouts, seeds)
def test_quantize_and_dequantize_follow_their_formulas(shape, dtype, per_axis, layout, rng):
    axis = int(rng.integers(len(shape)))
    count = shape[axis] if per_axis and shape[axis] else 1
    scales, offsets = rng.uniform(0.01, 2, count).astype(np.float32), rng.integers(-99, 1, count)
    encoding = ScaleOffset(float(scales[0]), int(offsets[0]))
    if count > 1:
        encoding = AxisScaleOffset(axis, scales.tolist(), offsets.tolist())
    along = (-1, *[1] * (len(shape) - axis - 1))
    scales, offsets = scales.reshape(along), offsets.reshape(along)
    values = (rng.integers(-600, 600, shape) / 2 * scales).astype(np.float32)  # half are ties

    stored = every_way(ops.quantize, layout(values), encoding, dtype)
    expected = np.clip(np.rint(values / scales) - offsets, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(stored, expected.astype(dtype), strict=True)
    restored = every_way(ops.dequantize, layout(stored), encoding)
    expected = (stored + offsets).astype(np.float32) * scales
    np.testing.assert_array_equal(restored, expected, strict=True)


@pytest.mark.parametrize(
    "encoding",
    [
        BwScaleOffset(4, 0.25, -8),
        BlockwiseExpansion(0, [0.5, 0.25], num_blocks_per_axis=2, block_scales=[1, 2, 3, 4]),
    ],
    ids=lambda encoding: type(encoding).__name__,
)
def test_the_other_encodings_agree_with_the_device(encoding):
    values = np.linspace(-5, 5, 44, dtype=np.float32).reshape(2, 22)
    tensor = device.quantize(values, encoding, np.int8)
    stored = every_way(ops.quantize, values, encoding, np.int8)
    np.testing.assert_array_equal(stored, tensor)
    restored = every_way(ops.dequantize, stored, encoding)
    np.testing.assert_array_equal(restored, device.dequantize(tensor))
    np.testing.assert_array_equal(restored, ops.dequantize(tensor))


@pytest.mark.parametrize("run_on", ["pool", "thread", "process"])
def test_the_operations_chain_in_every_place_and_batches_are_invisible(run_on):
    encoding = AxisScaleOffset(0, [0.5, 1, 2], [-3, 0, -1])

    def pipeline(x, **options):
        planes = ops.normalize_image(x, [1, 2, 3], 2, **options)
        stored = ops.quantize(planes, encoding, np.uint8, **options)
        return ops.cast(ops.dequantize(stored, encoding, **options), np.float16, **options)

    images = [IMAGE + n for n in range(9)]
    with chain(lambda x: pipeline(x, run_on=run_on, batch=df.DynamicBatch(4, 20))) as graph:
        np.testing.assert_array_equal(list(graph.map(images)), list(map(pipeline, images)))
        assert list(graph.stats().nodes) == ["normalize_image", "quantize", "dequantize", "cast"]


@pytest.mark.parametrize(
    ("operation", "arguments", "good", "bad", "text"),
    [
        (ops.normalize_image, (0, 1), IMAGE, IMAGE / 2, "uint8"),
        (ops.normalize_image, (0, 1), IMAGE, IMAGE[0], "grey image"),
        (ops.normalize_image, ([0, 0, 0], 1), IMAGE, IMAGE[..., :2], "channels"),
        (ops.cast, (np.int8,), IMAGE, np.array(["text"]), "numbers"),
        (ops.quantize, (AxisScaleOffset(0, [1, 1]), np.int8), IMAGE / 2, IMAGE[0] / 2, "axis"),
        (ops.dequantize, (ScaleOffset(1),), IMAGE, IMAGE / 2, "integer"),
    ],
)
def test_a_wrong_array_fails_alone_and_says_why(operation, arguments, good, bad, text):
    with pytest.raises((TypeError, ValueError), match=text):
        operation(bad, *arguments)
    with chain(lambda x: operation(x, *arguments)) as graph:
        with pytest.raises(df.NodeError, match=text):
            graph(bad)
        np.testing.assert_array_equal(graph(good), operation(good, *arguments))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: ops.normalize_image(x, 0, [1, 0, 1]), "std must be positive"),
        (lambda x: ops.normalize_image(x, np.nan, 1), "mean must be a finite number"),
        (lambda x: ops.cast(x, complex), "real number"),
        (lambda x: ops.cast(x, np.int8, dept=1), "depth"),
        (lambda x: ops.quantize(x, 0.5, np.int8), "expected an encoding"),
        (lambda x: ops.quantize(x, ScaleOffset(1), np.float32), "float32"),
        (lambda x: ops.dequantize(x), "expected an encoding"),
    ],
)
def test_wrong_arguments_are_refused_at_the_call(call, text):
    for x in (IMAGE, df.FlowData()):
        with pytest.raises((TypeError, ValueError), match=text):
            call(x)


def test_the_end_of_a_fed_stream_goes_past():
    x, info = df.FlowData(), df.FlowInfo()
    info.flow_flags = df.FlowFlag.DATA_FLOW_FLAG_EOS
    with df.FlowGraph([ops.cast(x, np.int8)]) as graph:
        assert graph.feed_data({}, info) == 0
        values, fetched, code = graph.fetch_data()
    assert (values, fetched.flow_flags, code) == ([], info.flow_flags, 0)
