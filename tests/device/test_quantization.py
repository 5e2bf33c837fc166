import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support.kernels import layouts, on_every_path, seeds

import dflow as df
from dflow.device import (
    AxisScaleOffset,
    BlockwiseExpansion,
    BwAxisScaleOffset,
    BwScaleOffset,
    ScaleOffset,
    blockwise_encoding,
    dequantize,
    quantize,
)

shapes = st.one_of(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.tuples(st.integers(1, 5), st.integers(1, 1300)),
    st.tuples(st.integers(1, 1300), st.integers(1, 5)),
).map(tuple)
containers = st.sampled_from([np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32])


def both_ways(values, encoding, dtype, layout=np.asarray):
    stored = on_every_path(lambda: quantize(layout(values), encoding, dtype))
    return stored, on_every_path(lambda: dequantize(layout(stored), encoding))


def onnx_reference(op_type, x, scale, zero_point, **attributes):
    feed = {"x": x, "scale": scale, "zero_point": zero_point}
    node = helper.make_node(op_type, list(feed), ["y"], **attributes)
    return ReferenceEvaluator(node, opsets={"": 21}).run(None, feed)[0]


def random_scales(rng, count):
    """Half are powers of two, so that ties are exact."""
    exact = 2.0 ** rng.integers(-8, 4, count)
    return np.where(rng.random(count) < 0.5, exact, rng.uniform(1e-3, 9, count)).astype(np.float32)


def near_ties(rng, shape, scales, reach):
    """Whole and half steps up to `reach`, and the floats on either side of them."""
    values = (rng.integers(-2 * reach, 2 * reach, shape) / 2 * scales).astype(np.float32)
    return np.nextafter(values, values + np.abs(values) * rng.integers(-1, 2, shape, np.int8))


def along(axis, shape, values):
    return values.reshape([-1 if index == axis else 1 for index in range(len(shape))])


def test_worked_example_per_tensor():
    encoding = ScaleOffset(0.5, -11)
    tensor = quantize([-7, -0.75, 0, 0.25, 0.75, 1.3, 200], encoding, np.uint8)
    assert (tensor.encoding, tensor.dtype) == (encoding, np.uint8)
    assert tensor.tolist() == [0, 9, 11, 11, 13, 14, 255]
    assert dequantize(tensor).tolist() == [-5.5, -1, 0, 0, 1, 1.5, 122]


def test_worked_example_four_bits_per_axis():
    tensor = quantize([[0.5, -0.8, 2.5], [-3, 5, -20]], BwAxisScaleOffset(4, 0, [0.25, 2]), "int8")
    assert tensor.tobytes() == bytes.fromhex("02 0D 07 0E 02 08")
    assert dequantize(tensor).tolist() == [[0.5, -0.75, 1.75], [-4, 4, -16]]


def test_worked_example_blockwise():
    encoding = blockwise_encoding([[0.5, 0.11], [0.001, 0.25]], axis=0)
    assert (encoding.scales, encoding.block_scales) == ((0.03125, 0.015625), (16, 4, 1, 16))
    real = [[3.5, -4, 0.375, -0.125], [0.078125, -0.03125, -1.75, 1]]
    tensor = quantize(real, encoding, df.DT_INT8)
    assert tensor.tolist() == [[7, -8, 3, -1], [5, -2, -7, 4]]
    assert dequantize(tensor).tolist() == real


def test_only_the_low_bits_of_a_narrow_value_count():
    stored = np.tile(np.array([0x0D, 0xFD, 0x7D], np.uint8).view(np.int8), 11)
    assert set(on_every_path(lambda: dequantize(stored, BwScaleOffset(4, 1)))) == {-3}


@given(
    shapes,
    st.sampled_from([np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4]),
    st.booleans(),
    layouts,
    seeds,
)
def test_every_path_equals_the_onnx_reference(shape, onnx_type, per_axis, layout, rng):
    info, axis = ml_dtypes.iinfo(onnx_type), int(rng.integers(len(shape)))
    count = shape[axis] if per_axis else 1
    scales, zeros = random_scales(rng, count), rng.integers(info.min, info.max + 1, count)
    values = near_ties(rng, shape, along(axis, shape, scales), 2**info.bits)
    fields = (axis, scales, -zeros) if per_axis else (scales[0], -zeros[0])
    if info.bits == 4:
        encoding = (BwAxisScaleOffset if per_axis else BwScaleOffset)(4, *fields)
        dtype = np.int8 if info.min else np.uint8
    else:
        encoding, dtype = (AxisScaleOffset if per_axis else ScaleOffset)(*fields), onnx_type

    stored, real = both_ways(values, encoding, dtype, layout)

    parameters = [p if per_axis else p.reshape(()) for p in (scales, zeros.astype(onnx_type))]
    expected = onnx_reference("QuantizeLinear", values, *parameters, axis=axis)
    np.testing.assert_array_equal(
        stored, expected.astype(dtype) & dtype(15 if info.bits == 4 else ~dtype(0))
    )
    np.testing.assert_array_equal(
        real, onnx_reference("DequantizeLinear", expected, *parameters, axis=axis)
    )


@given(st.integers(1, 6), st.integers(1, 5), st.integers(1, 150), st.integers(0, 1), layouts, seeds)
def test_blocks_equal_the_onnx_reference(channels, blocks, size, axis, layout, rng):
    scales, multipliers = random_scales(rng, channels), rng.integers(1, 17, (channels, blocks))
    encoding = BlockwiseExpansion(
        axis, scales, num_blocks_per_axis=blocks, block_scales=multipliers.flat
    )
    block_scales = scales[:, None] * multipliers.astype(np.float32)
    values = near_ties(rng, (channels, blocks * size), block_scales.repeat(size, 1), 10)
    if axis:
        values, block_scales = values.T, block_scales.T

    stored, real = both_ways(values, encoding, np.int8, layout)

    parameters = block_scales, np.zeros(block_scales.shape, ml_dtypes.int4)
    blocking = {"axis": 1 - axis, "block_size": size}
    expected = onnx_reference("QuantizeLinear", values, *parameters, **blocking)
    np.testing.assert_array_equal(stored, expected.astype(np.int8))
    np.testing.assert_array_equal(
        real, onnx_reference("DequantizeLinear", expected, *parameters, **blocking)
    )


@given(shapes, containers, st.sampled_from([8, 23, 31]), layouts, seeds)
def test_any_width_and_offset_follows_the_formula(shape, dtype, offset_bits, layout, rng):
    info, axis = np.iinfo(dtype), int(rng.integers(len(shape)))
    bits = int(rng.choice([info.bits, rng.integers(1, info.bits + 1)]))
    scales = random_scales(rng, shape[axis])
    offsets = rng.integers(-(2**offset_bits), 2**offset_bits, shape[axis])
    scale, offset = along(axis, shape, scales), along(axis, shape, offsets)
    values = (near_ties(rng, shape, scale, 2**bits) + offset * scale).astype(np.float32)

    stored, real = both_ways(values, BwAxisScaleOffset(bits, axis, scales, offsets), dtype, layout)

    low = -(2 ** (bits - 1)) if info.min else 0
    q = np.clip(np.rint(values / scale).astype(np.int64) - offset, low, low + 2**bits - 1)
    np.testing.assert_array_equal(stored, (q % 2**bits).astype(dtype))
    np.testing.assert_array_equal(real, (q + offset).astype(np.float32) * scale)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("offset", [0, 32512, -32512, 32513, -32768, 40000])
def test_bytes_are_right_where_16_bit_arithmetic_would_saturate(dtype, offset):
    values = np.arange(-41000, 41000, dtype=np.float32)
    stored, _ = both_ways(values, ScaleOffset(1, offset), dtype)
    info = np.iinfo(dtype)
    np.testing.assert_array_equal(stored, np.clip(values - offset, info.min, info.max))


@given(containers)
def test_nan_becomes_real_zero_and_infinities_saturate(dtype):
    values = np.tile(np.float32([np.nan, np.inf, -np.inf, 3e38, -np.nan]), 15)
    stored, real = both_ways(values, ScaleOffset(0.1, -7), dtype)
    info = np.iinfo(dtype)
    assert stored.tolist() == [7, info.max, info.min, info.max, 7] * 15
    assert real[0] == 0


@pytest.mark.parametrize("source", ["f2", ">f4", "f8", "i8", ml_dtypes.bfloat16])
def test_any_real_type_is_quantized_as_float32(source):
    values = np.arange(-20, 20).astype(source)
    assert quantize(values, ScaleOffset(0.5), np.int8).tolist() == list(range(-40, 40, 2))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_scalars_and_empty_arrays_keep_their_shape(shape):
    real = dequantize(quantize(np.ones(shape), ScaleOffset(0.5), np.int8))
    np.testing.assert_array_equal(real, np.ones(shape, np.float32), strict=True)


@pytest.mark.parametrize("scale", [0, -1, math.inf, math.nan, 1e-60])
def test_a_scale_must_be_positive_and_finite(scale):
    with pytest.raises(ValueError, match="positive and finite"):
        quantize([1], ScaleOffset(scale), np.int8)


def blocks(count, **options):
    return BlockwiseExpansion(
        0, [1, 1], num_blocks_per_axis=count, block_scales=[1] * 2 * count, **options
    )


@pytest.mark.parametrize(
    ("encoding", "dtype", "error", "text"),
    [
        (AxisScaleOffset(1, [1, 1]), "int8", ValueError, "has 2 scales, but axis 1"),
        (AxisScaleOffset(2, [1, 1]), "int8", ValueError, "axis 2"),
        (blocks(3), "int8", ValueError, "do not form 3 equal blocks"),
        (blocks(2, block_scale_bitwidth=8), "int8", ValueError, "leave no bits"),
        (BwScaleOffset(12, 1), "int8", ValueError, "12 bits do not fit"),
        (ScaleOffset(1), "float32", TypeError, "8, 16 or 32 bits"),
        (ScaleOffset(1), "int64", TypeError, "8, 16 or 32 bits"),
        (ScaleOffset(1), "int4", TypeError, "BwScaleOffset"),
        (0.5, "int8", TypeError, "expected an encoding"),
    ],
)
def test_an_encoding_that_does_not_fit_is_refused(encoding, dtype, error, text):
    with pytest.raises(error, match=text):
        quantize(np.ones((2, 4)), encoding, dtype)


def test_quantizing_twice_and_dequantizing_plain_values_are_refused():
    with pytest.raises(ValueError, match="already quantized"):
        quantize(quantize([1], ScaleOffset(1), "int8"), ScaleOffset(2), "int8")
    with pytest.raises(ValueError, match="no encoding"):
        dequantize(df.Tensor(np.int8([1])))
    with pytest.raises(TypeError, match="real numbers"):
        quantize(["one"], ScaleOffset(1), "int8")
