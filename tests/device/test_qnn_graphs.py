"""QNN graphs: quantized tensors in every encoding, wiring, and what `compile` refuses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.qnn_graphs import op, pairs, tensor

from dflow.device import (
    BlockwiseExpansion,
    DeviceProfile,
    NotSupportedError,
    create_context,
    dequantize,
    qnn,
    quantize,
)


@pytest.fixture(scope="module")
def context():
    with create_context() as context:
        yield context


def round_trip(context, x, dtype, encoding, **info):
    """The stored levels of `x`, and the values that they stand for."""
    x = np.float32(x)
    q = tensor("q", "APP_READ", x.shape, dtype, encoding, **info)
    ops = [
        op("Quantize", [tensor("x", "APP_WRITE", x.shape)], [q], "down"),
        op("Dequantize", [q], [tensor("y", "APP_READ", x.shape)], "up"),
    ]
    return qnn.compile(context, ops).run(x)


def blockwise(axis, scales, multipliers):
    return {
        "axis": axis,
        "block_scale_offset": pairs(scales),
        "num_blocks_per_axis": len(multipliers) // len(scales),
        "block_scale_bitwidth": 4,
        "block_storage_type": qnn.QNN_BLOCKWISE_EXPANSION_BITWIDTH_SCALE_STORAGE_8,
        "block_scales": np.uint8(multipliers),
    }


def test_per_tensor_example(context):
    x = [-7, -0.75, 0, 0.25, 0.75, 1.3, 200]
    q, y = round_trip(context, x, "uint8", "SCALE_OFFSET", scale=0.5, offset=-11)
    assert q.tolist() == [0, 9, 11, 11, 13, 14, 255]
    assert y.tolist() == [-5.5, -1, 0, 0, 1, 1.5, 122]


def test_four_bit_per_axis_example(context):
    x, info = [[0.5, -0.8, 2.5], [-3, 5, -20]], {"axis": 0, "scale_offset": pairs([0.25, 2])}
    q, y = round_trip(context, x, "int8", "BW_AXIS_SCALE_OFFSET", bitwidth=4, **info)
    assert q.tobytes() == bytes.fromhex("02 0D 07 0E 02 08")
    assert y.tolist() == [[0.5, -0.75, 1.75], [-4, 4, -16]]


@pytest.mark.parametrize("axis", [0, 1])
def test_blockwise_example(context, axis):
    real = np.moveaxis(
        np.array([[3.5, -4, 0.375, -0.125], [0.078125, -0.03125, -1.75, 1]]), 0, axis
    )
    info = blockwise(axis, [0.03125, 0.015625], [16, 4, 1, 16])
    q, y = round_trip(context, real, "int8", "BLOCKWISE_EXPANSION", **info)
    assert np.moveaxis(q, axis, 0).tolist() == [[7, -8, 3, -1], [5, -2, -7, 4]]
    assert y.tolist() == real.tolist()


@given(
    dtype=st.sampled_from(["int8", "uint8", "int16", "uint16", "int32", "uint32"]).map(np.dtype),
    narrow=st.booleans(),
    per_axis=st.booleans(),
    seed=st.integers(0, 2**32 - 1),
)
def test_quantizing_follows_the_formula_in_every_type(context, dtype, narrow, per_axis, seed):
    rng = np.random.default_rng(seed)
    bits = int(rng.integers(2, 8 * dtype.itemsize)) if narrow else 8 * dtype.itemsize
    scales = rng.choice([0.5, 0.1, 3], 4 if per_axis else 1).astype(np.float32)
    offsets = rng.integers(-200, 50, scales.shape)
    x = np.float32(rng.integers(-(2**bits), 2**bits, (6, 4)) / 2 * scales)  # half are ties
    x[0] = np.nan, np.inf, -np.inf, 0
    info = {"scale": scales[0], "offset": offsets[0], "bitwidth": bits, "axis": 1}
    info["scale_offset"] = pairs(scales, offsets.tolist())
    encoding = "BW_" * narrow + "AXIS_" * per_axis + "SCALE_OFFSET"
    q, y = round_trip(context, x, dtype, encoding, **info)
    low = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    steps = np.rint(np.where(np.isnan(x), np.float32(0), x) / scales).astype(float)
    levels = np.clip(steps - offsets, low, low + 2**bits - 1).astype(np.int64)
    np.testing.assert_array_equal(q, levels % 2**bits if narrow else levels)
    np.testing.assert_array_equal(y, np.float32(levels + offsets) * scales)


def test_blocks_of_a_filter_are_those_of_the_hosts_kernels(context):
    rng = np.random.default_rng(2)
    x = rng.uniform(-30, 30, (2, 1, 6, 2)).astype(np.float32)
    scales, multipliers = [0.3, 0.7], rng.integers(1, 17, 8)
    q, y = round_trip(
        context, x, "int8", "BLOCKWISE_EXPANSION", **blockwise(3, scales, multipliers)
    )
    encoding = BlockwiseExpansion(3, scales, num_blocks_per_axis=4, block_scales=multipliers)
    on_host = quantize(x, encoding, "int8")
    assert (q.tolist(), y.tolist()) == (on_host.tolist(), dequantize(on_host).tolist())


def test_pairs_may_be_a_structured_array(context):
    rows = np.array([(0.25, 0), (2, -3)], [("scale", np.float32), ("offset", np.int32)])
    x = [[0.5, 1.25], [-4, 6]]
    q, y = round_trip(context, x, "int8", "AXIS_SCALE_OFFSET", axis=0, scale_offset=rows)
    assert (q.tolist(), y.tolist()) == ([[2, 5], [1, 6]], x)
    rows["offset"] = 0
    info = blockwise(0, [1, 1], [1, 2]) | {"block_scale_offset": rows}
    assert round_trip(context, x, "int8", "BLOCKWISE_EXPANSION", **info)[0][1].tolist() == [-1, 2]


@pytest.mark.parametrize("given", [[300, 2], [44, 1, 2, 0], np.uint8([44, 1, 2, 0]), b",\1\2\0"])
def test_16_bit_block_scales_are_numbers_or_their_bytes(context, given):
    info = blockwise(0, [1], [1, 1]) | {
        "block_storage_type": qnn.QNN_BLOCKWISE_EXPANSION_BITWIDTH_SCALE_STORAGE_16,
        "block_scale_bitwidth": 12,
        "block_scales": given,
    }
    q, _ = round_trip(context, [[900, 10]], "int16", "BLOCKWISE_EXPANSION", **info)
    assert q.tolist() == [[3, 5]]
    with pytest.raises(ValueError, match="each must be a byte"):
        info["block_scales"] = [300, 0, 2, 0]
        tensor("q", "NATIVE", [1, 2], "int16", "BLOCKWISE_EXPANSION", **info)


def test_only_the_low_bits_of_a_narrow_value_count(context):
    info = {"bitwidth": 4, "scale": 1, "offset": 0}
    q = tensor("q", "STATIC", [2], "int8", "BW_SCALE_OFFSET", np.uint8([0x0D, 0xFD]), **info)
    graph = qnn.compile(context, [op("Dequantize", [q], [tensor("y", "APP_READ", [2])])])
    assert graph.run()[0].tolist() == [-3, -3]


def per_tensor(name, role, dims, scale, offset, dtype="uint8", **rest):
    return tensor(name, role, dims, dtype, "SCALE_OFFSET", scale=scale, offset=offset, **rest)


def test_convert_keeps_the_real_values_and_cast_the_stored_ones(context):
    x = per_tensor("x", "APP_WRITE", [3], 0.5, -10)
    ops = [
        op("Convert", [x], [per_tensor("wide", "APP_READ", [3], 0.125, -1000, "uint16")]),
        op("Cast", [x], [tensor("plain", "APP_READ", [3], "int32")]),
    ]
    wide, plain = qnn.compile(context, ops).run(np.uint8([0, 10, 255]))
    assert (wide.tolist(), plain.tolist()) == ([960, 1000, 1980], [0, 10, 255])


def test_a_pad_value_is_real_unless_its_type_is_fixed_point(context):
    x, y = per_tensor("x", "APP_WRITE", [1], 0.5, -10), per_tensor("y", "APP_READ", [2], 0.5, -10)
    for data_type, level in (qnn.QNN_DATATYPE_FLOAT_32, 16), (qnn.QNN_DATATYPE_UFIXED_POINT_8, 3):
        pad = op("Pad", [x], [y], scheme=0, pad_amount=[[1, 0]])
        pad.AddScalarParam("pad_constant_value", data_type, {"data": 3})
        assert qnn.compile(context, [pad]).run(np.uint8([7]))[0].tolist() == [level, 7]


@pytest.mark.parametrize("profile", ["default", "micro-npu"])
def test_a_quantized_network_is_requantized_after_every_op(profile):
    rng = np.random.default_rng(1)
    image = rng.integers(0, 256, (1, 2, 2, 3), np.uint8)
    filters, bias = rng.integers(-9, 9, (1, 1, 3, 2)), np.array([300, -500])
    weights, multipliers = rng.integers(-8, 8, (3, 8)), rng.integers(1, 17, 6)
    scales = np.array([0.25, 0.125])
    per_channel = {"axis": 3, "scale_offset": pairs(scales)}
    x = per_tensor("x", "APP_WRITE", image.shape, 0.5, -128)
    w = tensor("w", "STATIC", filters.shape, "int8", "AXIS_SCALE_OFFSET", filters, **per_channel)
    b = per_tensor("b", "STATIC", [2], 0.0625, 0, "int32", data=bias)
    hidden = per_tensor("hidden", "NATIVE", [1, 2, 2, 2], 2, -100)
    blocks = blockwise(0, [2**-6] * 3, multipliers)
    v = tensor("v", "STATIC", [3, 8], "int8", "BLOCKWISE_EXPANSION", weights, **blocks)
    y = per_tensor("y", "APP_READ", [1, 3], 8, 0, "int8")
    ops = [  # not in the order in which they run
        op("FullyConnected", [hidden, v, tensor("", "NULL", [])], [y]),
        op("Conv2d", [x, w, b], [hidden], stride=[1, 1], pad_amount=[[0, 0], [0, 0]]),
    ]
    with create_context(device_profile=profile) as context:
        graph = qnn.compile(context, ops)
        assert context.memory_used == 6 + 8 + 24
        source = context.create_tensor("uint8", image.shape, writable=True)
        target = context.create_tensor("int8", [1, 3], readable=True)
        context.write_tensor(source, image)
        context.dispatch(graph, {"x": source}, {"y": target})
        result = context.read_tensor(target)
    real = (image - 128.0) / 2 @ (filters[0, 0] * scales) + bias / 16
    real = (np.clip(np.rint(real / 2) + 100, 0, 255) - 100) * 2
    real = real.reshape(1, 8) @ (weights * np.repeat(multipliers, 4).reshape(3, 8) / 64).T
    assert result.tolist() == np.clip(np.rint(real / 8), -128, 127).tolist()


X, Y = tensor("x", "APP_WRITE", [2, 3]), tensor("y", "APP_READ", [2, 3])
INNER = tensor("inner", "NATIVE", [2, 3])


def test_the_profile_limits_operators_and_the_tensors_types():
    x, y = per_tensor("x", "APP_WRITE", [1], 1, 0), per_tensor("y", "APP_READ", [1], 1, 0)
    with create_context(device_profile="micro-npu") as context:
        with pytest.raises(TypeError, match=r"Gelu 'layer'.*'micro-npu' does not have"):
            qnn.compile(context, [op("Gelu", [x], [y])])
        with pytest.raises(TypeError, match=r"tensor 'x'.*'micro-npu' lacks float32"):
            qnn.compile(context, [op("Relu", [X], [Y])])


def test_every_op_that_is_not_covered_is_named(context):
    ops = [op("RoiAlign", [X], [INNER], "best"), qnn.OpWrapper("mine", "acme", "Relu")]
    with pytest.raises(
        NotSupportedError, match=r"RoiAlign \(op 'best'\), Relu of the package 'acme'"
    ):
        qnn.compile(context, ops)


def test_borrowed_data_is_read_at_compile_and_copied_data_at_once(context):
    for copy, expected in (True, [1, 1]), (False, [2, 2]):
        data = np.ones(4, np.float32)[::2]
        kinds = qnn.QNN_DATATYPE_FLOAT_32, qnn.QNN_QUANTIZATION_ENCODING_UNDEFINED
        w = qnn.TensorWrapper("w", qnn.QNN_TENSOR_TYPE_STATIC, *kinds, {}, 1, [2], [], data, copy)
        data += 1
        graph = qnn.compile(context, [op("Relu", [w], [tensor("y", "APP_READ", [2])])])
        assert graph.run()[0].tolist() == expected


@pytest.mark.parametrize(
    ("ops", "problem"),
    [
        ([], "no output"),
        ([X], "list of op wrappers"),
        ([op("Relu", [X], [INNER])], "no output"),
        ([op("Relu", [INNER], [Y])], "'inner': no op writes it"),
        ([op("Relu", [tensor("w", "STATIC", [2, 3])], [Y])], "'w': no op writes it"),
        ([op("Relu", [Y], [X])], "writes 'x', which is QNN_TENSOR_TYPE_APP_WRITE"),
        ([op("Relu", [X], [Y], "a"), op("Tanh", [X], [Y], "b")], "'a' and 'b' both write 'y'"),
        ([op("Relu", [INNER], [Y], "a"), op("Tanh", [Y], [INNER], "b")], "cycle"),
        ([op("Prelu", [X, tensor("x", "APP_WRITE", [3])], [Y])], "different tensors are named"),
        ([op("Relu", [X, X], [Y])], "Relu 'layer': the number of inputs is 2, expected 1"),
        ([op("Relu", [tensor("", "NULL", [])], [Y])], "input 0 is required"),
        ([op("Relu", [X], [Y, INNER])], "number of outputs is 2, expected 1"),
        ([op("Relu", [X], [])], "no outputs"),
        ([op("Relu", [X], [tensor("y", "APP_READ", [3, 2])])], r"result has \[2, 3\]"),
        ([op("Relu", [X], [tensor("y", "APP_READ", [2, 3], "int8")])], "real numbers"),
        ([op("Relu", [X], [Y], alpha=1.0)], "no parameter 'alpha'"),
        ([op("Transpose", [X], [Y])], "'perm' is missing"),
        ([op("Softmax", [X], [Y], axis=2)], "there are 2 axes"),
        ([op("Softmax", [X], [Y], axis=1.0)], "integer type"),
        ([op("ElementWiseNeuron", [X], [Y], operation=9)], "expected 0 to 8"),
        ([op("Pad", [X], [Y], pad_amount=[1, 1])], "2 values, expected 4"),
        ([op("Split", [X], [Y], axis=1, split_index=[3])], "must rise"),
        ([op("StridedSlice", [X], [Y], ranges=[[1, 1, 1], [0, 3, 1]])], "selects nothing"),
        ([op("MatMul", [X, X], [Y])], "MatMul 'layer': matmul: a has 3 columns"),
        ([op("DepthWiseConv2d", [X, X], [Y])], "NHWC"),
    ],
)
def test_a_wrong_graph_is_refused(context, ops, problem):
    with pytest.raises(TypeError, match=problem):
        qnn.compile(context, ops)


def test_a_tensor_with_more_axes_than_the_profile_allows_is_refused():
    x, y = (
        per_tensor(n, role, [2] * 5, 1, 0) for n, role in (("x", "APP_WRITE"), ("y", "APP_READ"))
    )
    with pytest.raises(TypeError, match=r"'x': it has rank 5.*allows 4"):
        qnn.compile(create_context(device_profile="ethos-u55-256"), [op("Convert", [x], [y])])


def test_a_graph_past_the_limits_of_micro_npu_runs_with_one_warning(caplog):
    x = per_tensor("x", "APP_WRITE", [1, 1, 5, 5, 1], 1, 0)
    image = per_tensor("image", "NATIVE", [1, 5, 5, 1], 1, 0)
    w = per_tensor("w", "STATIC", [1, 1, 1, 1], 1, 0, data=np.uint8([[[[2]]]]))
    y = per_tensor("y", "APP_READ", [1, 2, 2, 1], 1, 0)
    ops = [
        op("Reshape", [x], [image], "flatten"),
        op("Conv2d", [image, w], [y], stride=[4, 4], pad_amount=[[0, 0], [0, 0]]),
    ]
    with create_context(device_profile="micro-npu") as context:
        (result,) = qnn.compile(context, ops).run(
            np.arange(25, dtype="uint8").reshape(1, 1, 5, 5, 1)
        )
    assert result.ravel().tolist() == [0, 8, 40, 48]
    (record,) = caplog.records
    assert "'x': it has rank 5" in record.getMessage()


def test_the_limit_on_rank_does_not_count_the_values_within_an_op():
    x, y = tensor("x", "APP_WRITE", [1, 1, 4]), tensor("y", "APP_READ", [1, 1, 4])
    with create_context(device_profile=DeviceProfile(max_rank=3)) as context:
        graph = qnn.compile(context, [op("GroupNorm", [x], [y], group=2)])
        (result,) = graph.run(np.float32([[[1, 3, 8, 4]]]))
    assert result.ravel() == pytest.approx([-1, 1, 1, -1], abs=1e-4)
