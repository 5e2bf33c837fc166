"""GraphBuilder's inputs, constants and builds, and what holds across chains of operators."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.device_graphs import assert_matches, evaluate, random_array, run

from dflow.device import (
    DeviceProfile,
    GraphBuilder,
    InvalidStateError,
    OperationError,
    create_context,
    events,
)
from dflow.device.limits import WHOLE_BYTES


@pytest.fixture
def context():
    with create_context() as context:
        yield context


@pytest.fixture
def builder(context):
    return GraphBuilder(context)


def constant(context, *arguments):
    return evaluate(context, lambda b: b.identity(b.constant(*arguments)))


def test_a_built_graph_is_dispatched_by_name(context, builder):
    x, unused = builder.input("x 名", np.float32, [2]), builder.input("unused", "int8", [])
    builder.neg(unused)
    double = builder.add(x, x)
    graph = builder.build({"x 名": double, "again": double})
    assert [port.name for port in graph.inputs] == ["x 名"]
    source, first, second = (context.create_tensor("float32", [2], True, True) for _ in range(3))
    context.write_tensor(source, np.float32([1, 2]))
    context.dispatch(graph, {"x 名": source}, {"again": second, "x 名": first})
    assert context.read_tensor(first).tolist() == context.read_tensor(second).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("", "float32", [1]), "not empty"),
        ((3, "float32", [1]), "must be a str"),
        (("x", "float32", [1]), "already is an input named 'x'"),
        (("y", "float64", [1]), "input 'y'.*float64"),
        (("y", "float32", [0]), "input 'y'.*below 1"),
    ],
)
def test_a_bad_input_is_refused(builder, arguments, problem):
    builder.input("x", "float32", [1])
    with pytest.raises(TypeError, match=problem):
        builder.input(*arguments)


def test_a_refused_build_leaves_the_builder_usable_and_a_build_ends_it(context, builder):
    x, other = builder.input("x", "float32", [1]), GraphBuilder(context)
    y = builder.relu(x)
    strange = other.relu(other.constant(1.0))
    for outputs in {}, y, {"": y}, {"y": x}, {"y": builder.constant(1)}, {"y": 1}, {"y": strange}:
        with pytest.raises(TypeError, match=r"output|named operands"):
            builder.build(outputs)
    builder.build({"y": y})
    for use in (
        lambda: builder.build({"y": y}),
        lambda: builder.constant(1),
        lambda: builder.input("z", "int8", []),
    ):
        with pytest.raises(InvalidStateError, match="new GraphBuilder"):
            use()


def test_a_builder_stops_with_its_context(context, builder):
    y = builder.relu(builder.input("x", "float32", [1]))
    context.destroy()
    for use in (
        lambda: builder.relu(y),
        lambda: builder.build({"y": y}),
        lambda: GraphBuilder(context),
    ):
        with pytest.raises(InvalidStateError, match="lost"):
            use()
    with pytest.raises(TypeError, match="create_context"):
        GraphBuilder("npu")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (([1.5, 2],), np.float32([1.5, 2])),
        (([[1], [2]],), np.int32([[1], [2]])),
        ((np.float16(2),), np.float16(2)),
        ((np.arange(6, dtype=">i4")[::-2], "int8"), np.int8([5, 3, 1])),
        (([True, False],), np.uint8([1, 0])),
        (([2**64 - 1, 1], "uint64"), np.uint64([2**64 - 1, 1])),
        ((np.array([1e9, 0.1]), "float16"), np.float16([np.inf, 0.1])),
        ((np.array([-8, 7], ml_dtypes.int4),), np.int8([-8, 7])),
        ((300, "uint8"), np.uint8(255)),
        ((2**70, "int64"), np.int64(2**63 - 1)),
        ((-20, "int4"), np.int8(-8)),
        ((2.5, "int8"), np.int8(2)),
        ((float("nan"), "int32"), np.int32(0)),
        (("float16", 1.5), np.float16(1.5)),
    ],
)
def test_constants_take_the_type_asked_for(context, arguments, expected):
    np.testing.assert_array_equal(constant(context, *arguments), expected, strict=True)


@pytest.mark.parametrize(
    "arguments",
    [
        (np.zeros(2),),
        ([],),
        ([[1], [1, 2]],),
        (["1"], "float32"),
        ([1j], "float32"),
        (None, "float32"),
        ([256], "uint8"),
        ([8], "int4"),
        ([0.5], "int32"),
        ([np.nan], "int32"),
        ([2**31],),
        (2**31,),
    ],
)
def test_data_that_does_not_fit_a_constant_is_refused(builder, arguments):
    with pytest.raises(TypeError, match=r"^constant: "):
        builder.constant(*arguments)


def test_a_constant_is_copied_at_the_call(builder):
    data = np.float32([1, 2])
    y = builder.identity(builder.constant(data))
    data[:] = 0
    assert builder.build({"y": y}).run()[0].tolist() == [1, 2]


def test_only_a_live_constant_tensor_of_this_context_is_a_constant(context, builder):
    tensor = context.create_constant_tensor("int4", [3], bytes([0x2F, 0x08]))
    graph = builder.build({"y": builder.identity(builder.constant(tensor))})
    tensor.destroy()
    assert graph.run()[0].tolist() == [-1, 2, -8]
    with create_context() as other:
        foreign = other.create_constant_tensor("int8", [1], b"\1")
        for wrong in tensor, foreign, context.create_tensor("int8", [1]):
            with pytest.raises(TypeError, match=r"^constant: "):
                GraphBuilder(context).constant(wrong)


def test_a_graph_takes_device_memory_for_the_constants_that_it_uses(context, builder):
    builder.constant(np.zeros(1000, np.float32))
    graph = builder.build({"y": builder.identity(builder.constant(np.zeros(64, np.int8), "int4"))})
    assert context.memory_used == graph.nbytes == 32


def test_constants_past_the_size_of_one_model_are_refused(builder, monkeypatch):
    monkeypatch.setattr("dflow.device.builder._MAX_CONSTANT_BYTES", 100)
    with pytest.raises(OperationError, match=r"104 bytes.*at most 100"):
        builder.build({"y": builder.relu(builder.constant(np.zeros(26, np.float32)))})


def test_the_modelled_time_is_the_sum_of_each_operators_roofline(monkeypatch):
    profile = DeviceProfile(peak_ops={"float32": 1e9}, memory_bandwidth=1e9, launch_seconds=0)
    seen = []
    monkeypatch.setattr(events, "listeners", [seen.append])
    x = np.ones((100, 100), np.float32)
    with create_context(device_profile=profile) as context:
        evaluate(context, lambda b, x: b.relu(b.matmul(x, x)), x)
    (modelled,) = (event.modelled_seconds for event in seen if event.kind == "dispatch")
    assert modelled == pytest.approx((2 * 100**3 + 2 * x.nbytes) / 1e9)


def test_a_chain_may_be_deeper_than_pythons_stack(context):
    def chain(builder, x):
        for _ in range(1201):
            x = builder.neg(x)
        return x

    assert evaluate(context, chain, np.float32(2)) == -2


@pytest.mark.parametrize("between", ["identity", "reshape", "transpose", "relu", "tile"])
@pytest.mark.parametrize("folded", [False, True])
def test_float16_is_rounded_after_every_operator(context, between, folded):
    def square_and_divide(builder, x):
        x = builder.constant([[300, 3]], "float16") if folded else x
        arguments = {"reshape": [[2]], "tile": [[1, 1]]}.get(between, [])
        square = getattr(builder, between)(builder.mul(x, x), *arguments)
        return builder.div(builder.reshape(square, [1, 2]), x)

    assert evaluate(context, square_and_divide, np.float16([[300, 3]])).tolist() == [[np.inf, 3]]


def test_float16_products_overflow_before_they_are_scaled(context):
    def network(b, x):
        small = b.constant(2**-10, "float16")
        product = b.matmul(x, b.constant([[300]], "float16"))
        convolved = b.conv2d(b.reshape(x, [1] * 4), b.constant([[[[300]]]], "float16"))
        return [b.mul(product, small), b.mul(convolved, small), b.div(b.mul(x, x), x)]

    assert np.isinf([y.item() for y in evaluate(context, network, np.float16([[300]]))]).all()


@pytest.mark.parametrize("source", WHOLE_BYTES)
def test_no_cast_in_a_chain_is_skipped(context, source):
    x = random_array(np.random.default_rng(1), source, [64])
    x = np.abs(x) if x.dtype.kind == "f" else x
    chains = [
        (first, second)
        for first, second in itertools.product(WHOLE_BYTES, repeat=2)
        if x.dtype.kind == "f" or "float" in second or "float" not in first  # else out of range
    ]

    def casts(builder, x):
        return [builder.cast(builder.cast(x, first), second) for first, second in chains]

    with np.errstate(over="ignore"):
        for result, (first, second) in zip(evaluate(context, casts, x), chains, strict=True):
            np.testing.assert_array_equal(result, x.astype(first).astype(second), f"via {first}")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "uint64"])
def test_integers_wrap_after_every_operator(context, dtype):
    x = random_array(np.random.default_rng(2), dtype, [64])
    result = evaluate(context, lambda b, x: b.max(b.sub(b.mul(x, x), x), x), x)
    assert_matches(result, np.maximum(x * x - x, x))


def test_padding_before_a_pool_counts_as_data(context):
    def pools(b, x):
        options = {"window_dimensions": [2, 2], "strides": [2, 2]}
        narrow, wide = (b.pad(x, [0, 0, n, n], [0] * 4) for n in (1, 3))
        return [b.max_pool2d(narrow, **options), b.average_pool2d(wide, **options)]

    greatest, mean = evaluate(context, pools, np.full((1, 1, 1, 1), -4, np.float32))
    assert (greatest.item(), mean.ravel().tolist()) == (0, [0, 0, 0, -1])


@pytest.mark.parametrize("constant_statistics", [False, True])
def test_batch_normalization_after_a_convolution(context, constant_statistics):
    def network(b, x, mean):
        mean = b.constant([1.0, 2.0]) if constant_statistics else mean
        y = b.conv2d(x, b.constant(np.float32([3, 4]).reshape(2, 1, 1, 1)))
        return b.batch_normalization(y, mean, b.constant([3.0, 15.0]), epsilon=1)

    result = evaluate(context, network, np.full((1, 1, 1, 1), 2, np.float32), np.float32([1, 2]))
    assert result.ravel().tolist() == [2.5, 1.5]


@pytest.mark.parametrize(
    ("x", "bounds", "expected"),
    [
        (np.float32([-np.inf, np.nan, np.inf]), {}, [-np.inf, np.nan, np.inf]),
        (
            np.float16([-np.inf, 1, np.inf]),
            {"min_value": np.nan, "max_value": 1e9},
            [-np.inf, 1, np.inf],
        ),
        (np.int8([-128, 0, 127]), {"min_value": -1000, "max_value": 2.5}, [-128, 0, 2]),
        (np.int8([-5, 5]), {"min_value": np.nan}, [0, 5]),
        (np.int64([2**62]), {"min_value": 2**62 + 1}, [2**62 + 1]),
    ],
)
def test_clamps_bounds_are_cast_to_the_inputs_type(context, x, bounds, expected):
    assert_matches(evaluate(context, lambda b, x: b.clamp(x, **bounds), x), expected)


def test_activations_keep_their_relative_accuracy_in_the_tails(context):
    x = np.float32([-60, -20, -1e-6, -1e-20])
    results = evaluate(context, lambda b, x: [b.sigmoid(x), b.softplus(x), b.elu(x), b.tanh(x)], x)
    x = x.astype(float)
    expected = [1 / (1 + np.exp(-x)), np.logaddexp(x, 0), np.expm1(x), np.tanh(x)]
    np.testing.assert_allclose(results, expected, rtol=1e-6)


def test_log_sum_exp_neither_overflows_nor_makes_nan(context):
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    result = evaluate(context, lambda b, x: b.reduce_log_sum_exp(x, axes=[1]), x)
    assert_matches(result, [1000 + np.log(2), -np.inf, np.inf])


@pytest.mark.parametrize("real", ["float32", "float16"])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int4", -8, 7),
        ("uint4", 0, 15),
        ("int8", -128, 127),
        ("uint8", 0, 255),
        ("int32", -(2**31), 2**31 - 1),
        ("uint32", 0, 2**32 - 1),
    ],
)
def test_quantization_in_blocks_that_span_several_axes(builder, real, dtype, low, high):
    rng = np.random.default_rng(3)
    x = (rng.integers(-600, 600, (4, 6, 3)) / 4).astype(real)  # many ties
    x[0, 0] = np.nan, np.inf, -np.inf
    scale = rng.choice([0.5, 1, 4], (2, 3, 1))
    zero = rng.integers(low // 2, high // 2, scale.shape)
    parameters = builder.constant(scale, real), builder.constant(zero, dtype)
    levels = builder.quantize_linear(builder.input("x", real, x.shape), *parameters)
    graph = builder.build({"q": levels, "y": builder.dequantize_linear(levels, *parameters)})
    results = run(graph, {"x": x})
    scale, zero = (np.kron(p, np.ones((2, 2, 3))) for p in (scale, zero))
    expected = np.clip(np.rint(np.where(np.isnan(x), 0, x) / scale) + zero, low, high)
    assert levels.dtype == dtype
    assert_matches(results["q"], expected)
    with np.errstate(over="ignore"):
        assert_matches(results["y"], (expected - zero) * scale)
