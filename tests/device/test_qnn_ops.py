"""Each QNN op against NumPy."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.device_graphs import assert_matches
from support.qnn_graphs import op, tensor

from dflow.device import create_context, qnn
from dflow.device.qnn.compiler import TRANSLATIONS

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.uniform(-3, 3, shape).astype(np.float32)


X, Y, IMAGE = floats(2, 3, 4), floats(3, 1), floats(2, 5, 6, 4)
POSITIVE, GAIN, BIAS = np.abs(X), floats(4), floats(4)
P, Q = np.array([True, True, False, False]), np.array([True, False, True, False])
M, N = np.int32([7, -7, 7, -7, 6, -6]), np.int32([2, 2, -2, -2, 3, 3])
PADS = [[1, 0], [2, 1]]


def windows(size, stride=(1, 1), pads=((0, 0), (0, 0)), dilation=(1, 1), fill=0):
    """IMAGE as [batch, y, x, channel, window y, window x]."""
    padded = np.pad(IMAGE.astype(float), [(0, 0), *pads, (0, 0)], constant_values=fill)
    span = (np.array(size) - 1) * dilation + 1
    view = sliding_window_view(padded, span, (1, 2))
    return view[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def convolve(filters, groups, **how):
    parts = np.split(windows(filters.shape[:2], **how), groups, 3), np.split(filters, groups, 3)
    return np.concatenate([np.einsum("nyxihw,hwio->nyxo", *p) for p in zip(*parts, strict=True)], 3)


def convolve_transposed(filters):
    """Two groups, stride (2, 1), PADS and output padding (1, 0)."""
    full = np.zeros((2, 12, 7, 4))
    for h, w, group in np.ndindex(3, 2, 2):
        channels = slice(2 * group, 2 * group + 2)
        full[:, h : h + 9 : 2, w : w + 6, channels] += (
            IMAGE[..., channels] @ filters[h, w, channels]
        )
    return full[:, 1:, 2:-1]


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def group_norm(x, groups, epsilon=1e-5):
    parts = x.astype(float).reshape(len(x), -1, groups, x.shape[-1] // groups)
    centred = parts - parts.mean((1, 3), keepdims=True)
    return (centred / np.sqrt(parts.var((1, 3), keepdims=True) + epsilon)).reshape(x.shape)


def bilinear(ys, xs):
    """IMAGE at these coordinates."""
    rows = np.apply_along_axis(lambda line: np.interp(ys, range(5), line), 1, IMAGE)
    return np.apply_along_axis(lambda line: np.interp(xs, range(6), line), 2, rows)


def depth_to_space(x, split, order):
    return x.reshape(2, 5, 6, *split).transpose(order).reshape(2, 10, 18, 2)


DEEP, TIED = floats(2, 5, 6, 12), np.uint8([[3, 200, 3, 200, 1]])
BINARY = [
    ("Add", [X, Y], X + Y),
    ("And", [P, Q], P & Q),
    ("Divide", [X, Y], X / Y),
    ("Equal", [M, -N * 2], M == -N * 2),
    ("FloorDiv", [M, N], M // N),
    ("Fmod", [M, N], np.fmod(M, N)),
    ("Greater", [M, N * 2], M > N * 2),
    ("GreaterEqual", [M, N * 2], M >= N * 2),
    ("Less", [M, N * 2], M < N * 2),
    ("LessEqual", [M, N * 2], M <= N * 2),
    ("Maximum", [X, Y], np.maximum(X, Y)),
    ("Minimum", [X, Y], np.minimum(X, Y)),
    ("Mod", [M, N], M % N),
    ("Multiply", [X, Y], X * Y),
    ("NotEqual", [M, N * 2], M != N * 2),
    ("Or", [P, Q], P | Q),
    ("Power", [POSITIVE, Y], POSITIVE**Y),
    ("SquaredDifference", [X, Y], (X - Y) ** 2),
    ("Subtract", [X, Y], X - Y),
    ("Xor", [P, Q], P ^ Q),
]
SINES = np.linspace(-1, 1, 41, dtype=np.float32)
SLOPES = np.float32([*X.flat, 0, 1, -1, 1e20, np.inf])
UNARY = [
    ("Abs", [X], POSITIVE),
    ("Asin", [SINES], np.arcsin(SINES)),
    ("Atan", [SLOPES], np.arctan(SLOPES)),
    ("Ceil", [X], np.ceil(X)),
    ("Cos", [X], np.cos(X)),
    ("Exp", [X], np.exp(X)),
    ("Floor", [X], np.floor(X)),
    ("Log", [POSITIVE], np.log(POSITIVE)),
    ("Neg", [X], -X),
    ("Not", [P], ~P),
    ("Reciprocal", [X], 1 / X),
    ("Round", [X], np.rint(X)),
    ("Rsqrt", [POSITIVE], POSITIVE**-0.5),
    ("Sign", [X], np.sign(X)),
    ("Sin", [X], np.sin(X)),
    ("SquareRoot", [POSITIVE], np.sqrt(POSITIVE)),
]
NEURONS = [
    ("Elu", {"alpha": 2.0}, np.where(X < 0, 2 * np.expm1(X), X)),
    ("Gelu", {}, X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2),
    ("HardSigmoid", {"alpha": 0.25, "beta": 0.5}, np.clip(X / 4 + 0.5, 0, 1)),
    ("HardSwish", {}, X * np.clip(X + 3, 0, 6) / 6),
    ("Relu", {}, np.maximum(X, 0)),
    ("ReluMinMax", {"min_value": -1.0, "max_value": 2.0}, np.clip(X, -1, 2)),
    ("Sigmoid", {}, 1 / (1 + np.exp(-X))),
    ("Softplus", {"beta": 2.0, "threshold": 1.0}, np.where(X > 0.5, X, np.logaddexp(2 * X, 0) / 2)),
    ("Tanh", {}, np.tanh(X)),
]
FILTERS, DEPTHWISE, WEIGHTS = floats(3, 2, 2, 4), floats(2, 2, 1, 8), floats(4, 4)
SLIDE = {"stride": [2, 1], "pad_amount": PADS}
POOL = {"filter_size": [2, 3], **SLIDE}
CEIL = {"filter_size": [2, 2], "stride": [2, 2], "pad_amount": [[1, 1], [0, 0]], "rounding_mode": 1}
WIDTHS = [[0, 1], [2, 0], [1, 3]]
CENTRED = X - X.mean(-1, keepdims=True)
NORMALIZED = CENTRED / np.sqrt((CENTRED**2).mean(-1, keepdims=True) + 0.01)
INDICES = np.int32([[2, 0], [1, 1]])
RANGES = [[1, 1, 1], [2, -1, -1], [1, 4, 2]]
POOLED = windows((2, 3), (2, 1), PADS, fill=np.nan)

CASES = [
    *((f"ElementWise{name}", inputs, {}, y) for name, inputs, y in BINARY + UNARY),
    *(("ElementWiseBinary", x, {"operation": i}, y) for i, (_, x, y) in enumerate(BINARY)),
    *(("ElementWiseUnary", x, {"operation": i}, y) for i, (_, x, y) in enumerate(UNARY)),
    *((name, [X], params, y) for name, params, y in NEURONS),
    *(("ElementWiseNeuron", [X], {"operation": i, **p}, y) for i, (_, p, y) in enumerate(NEURONS)),
    ("ElementWiseFloorDiv", [X, Y], {}, X // Y),
    ("ElementWiseFmod", [X, Y], {}, np.fmod(X, Y)),
    ("ElementWiseMod", [X, Y], {}, X % Y),
    ("ElementWiseAdd", [np.int16([32767, 1]), np.int16([1])], {}, np.int16([-32768, 2])),
    ("ElementWiseMultiply", [np.float16([300, 3])] * 2, {}, np.float16([np.inf, 9])),
    ("ElementWiseSelect", [P, X, Y], {}, np.where(P, X, Y)),
    ("Prelu", [X, GAIN], {}, np.where(X < 0, X * GAIN, X)),
    ("Relu1", [X], {}, np.clip(X, -1, 1)),
    ("Relu6", [3 * X], {}, np.clip(3 * X, 0, 6)),
    ("Softmax", [X], {}, softmax(X, -1)),
    ("Softmax", [X], {"axis": 1, "beta": 0.5}, softmax(X / 2, 1)),
    ("LogSoftmax", [X + 1000], {"axis": 2}, np.log(softmax((X + 1000) - 1000, 2))),
    (
        "Conv2d",
        [IMAGE, FILTERS, BIAS],
        {"group": 2, "dilation": [1, 2], **SLIDE},
        convolve(FILTERS, 2, stride=(2, 1), pads=PADS, dilation=(1, 2)) + BIAS,
    ),
    (
        "DepthWiseConv2d",
        [IMAGE, DEPTHWISE],
        SLIDE,
        convolve(DEPTHWISE, 4, stride=(2, 1), pads=PADS),
    ),
    (
        "TransposeConv2d",
        [IMAGE, FILTERS.swapaxes(2, 3), BIAS],
        {"group": 2, "output_padding": [1, 0], **SLIDE},
        convolve_transposed(FILTERS.swapaxes(2, 3)) + BIAS,
    ),
    ("FullyConnected", [X, WEIGHTS, BIAS], {}, X @ WEIGHTS.T + BIAS),
    ("FullyConnected", [X, WEIGHTS], {"keep_dims": True}, X @ WEIGHTS.T),
    ("FullyConnected", [X, X.reshape(2, 12)], {}, X.reshape(2, 12) @ X.reshape(2, 12).T),
    ("MatMul", [X, WEIGHTS, BIAS], {"transpose_in1": True}, X @ WEIGHTS.T + BIAS),
    ("MatMul", [X, Y], {"transpose_in0": True}, X.swapaxes(1, 2) @ Y),
    ("PoolAvg2d", [IMAGE], POOL, np.nanmean(POOLED, (4, 5))),
    ("PoolAvg2d", [IMAGE], {"count_pad_for_edges": True, **POOL}, np.nansum(POOLED, (4, 5)) / 6),
    ("PoolMax2d", [IMAGE], POOL, np.nanmax(POOLED, (4, 5))),
    ("PoolMax2d", [IMAGE], CEIL, windows((2, 2), (2, 2), [(1, 0), (0, 0)], fill=-9).max((4, 5))),
    ("L2Pool2d", [IMAGE], POOL, np.sqrt(np.nansum(POOLED**2, (4, 5)))),
    ("LayerNorm", [X, GAIN[None], BIAS], {"axes": [2], "epsilon": 0.01}, NORMALIZED * GAIN + BIAS),
    ("RmsNorm", [CENTRED, GAIN], {"axes": [2], "epsilon": 0.01}, NORMALIZED * GAIN),
    ("GroupNorm", [IMAGE, GAIN, BIAS], {"group": 2}, group_norm(IMAGE, 2) * GAIN + BIAS),
    ("GroupNorm", [X], {"epsilon": 0.5}, group_norm(X, 1, 0.5)),
    ("InstanceNorm", [IMAGE, GAIN, BIAS], {}, group_norm(IMAGE, 4) * GAIN + BIAS),
    ("InstanceNorm", [X, GAIN], {"epsilon": 0.5, "mode": 0}, group_norm(X, 4, 0.5) * GAIN),
    ("ResizeBilinear", [IMAGE], {}, bilinear(np.arange(8) * 5 / 8, np.arange(4) * 1.5)),
    (
        "ResizeBilinear",
        [IMAGE],
        {"align_corners": True, "half_pixel_centers": False},
        bilinear(np.linspace(0, 4, 8), [0]),
    ),
    (
        "ResizeBilinear",
        [IMAGE],
        {"half_pixel_centers": True},
        bilinear(np.arange(10) / 2 - 0.25, [0.5, 2.5, 4.5]),
    ),
    *(
        ("ResizeNearestNeighbor", [IMAGE], flags, IMAGE[:, rows][:, :, columns])
        for flags, rows, columns in [
            ({}, [0, 0, 1, 2, 2, 3, 4], [0, 2, 4]),
            ({"half_pixel_centers": True}, [0, 1, 1, 2, 3, 3, 4], [1, 3, 5]),
            ({"align_corners": True}, [0, 1, 1, 2, 3, 3, 4], [0, 3, 5]),
        ]
    ),
    (
        "DepthToSpace",
        [DEEP],
        {"block_size": [2, 3]},
        depth_to_space(DEEP, (2, 3, 2), (0, 1, 3, 2, 4, 5)),
    ),
    (
        "DepthToSpace",
        [DEEP],
        {"block_size": [2, 3], "mode": 1},
        depth_to_space(DEEP, (2, 2, 3), (0, 1, 4, 2, 5, 3)),
    ),
    ("TopK", [X], {"k": 2}, [-np.sort(-X)[..., :2], np.argsort(-X)[..., :2].astype(np.uint32)]),
    ("TopK", [TIED], {"k": 3, "largest": False}, [np.uint8([[1, 3, 3]]), np.int32([[4, 0, 2]])]),
    ("Batchnorm", [X, GAIN, BIAS], {}, X * GAIN + BIAS),
    ("ReduceMax", [X], {"axes": [0, 2], "keep_dims": True}, X.max((0, 2), keepdims=True)),
    ("ReduceMean", [X], {"axes": [0, 1, 2]}, X.mean().reshape(1)),
    ("ReduceMin", [X], {"axes": [1]}, X.min(1)),
    ("ReduceProd", [X], {"axes": [1]}, X.prod(1)),
    ("ReduceSum", [X], {"axes": [1]}, X.sum(1)),
    ("ReduceSumSquare", [X], {"axes": [1]}, (X * X).sum(1)),
    ("Argmax", [X], {"axis": 1}, X.argmax(1).astype(np.uint32)),
    ("Argmin", [X], {"axis": 2, "keep_dims": True}, X.argmin(2, keepdims=True)),
    ("CumulativeSum", [X], {"axis": 1, "reverse": True}, X[:, ::-1].cumsum(1)[:, ::-1]),
    ("Reshape", [X], {}, X.reshape(6, 4)),
    ("Squeeze", [Y], {}, Y[:, 0]),
    ("ExpandDims", [X], {"axis": 1}, X[:, None]),
    ("Transpose", [X], {"perm": [2, 0, 1]}, X.transpose(2, 0, 1)),
    ("Concat", [X, -X], {"axis": 1}, np.concatenate([X, -X], 1)),
    ("Pack", [X, -X], {"axis": 3}, np.stack([X, -X], 3)),
    ("Split", [X], {"axis": 2, "split_index": [1, 3]}, np.split(X, [1, 3], 2)),
    ("UnPack", [X], {"axis": 0}, list(X)),
    ("Gather", [X, INDICES], {"axis": 1}, X[:, INDICES]),
    ("GatherElements", [X[:, 0], INDICES], {"axis": 1}, np.take_along_axis(X[:, 0], INDICES, 1)),
    ("Tile", [X], {"multiples": [2, 1, 3]}, np.tile(X, [2, 1, 3])),
    (
        "Pad",
        [X],
        {"scheme": 0, "pad_amount": WIDTHS, "pad_constant_value": 1.5},
        np.pad(X, WIDTHS, constant_values=1.5),
    ),
    *(
        ("Pad", [X], {"scheme": i, "pad_amount": WIDTHS}, np.pad(X, WIDTHS, mode))
        for i, mode in enumerate(["symmetric", "reflect", "edge"], 1)
    ),
    ("StridedSlice", [X], {"ranges": RANGES, "shrink_axes": 1}, X[1, ::-1, 1::2]),
    (
        "StridedSlice",
        [X],
        {"ranges": RANGES, "begin_mask": 4, "end_mask": 1, "new_axes_mask": 2},
        X[1:, None, ::-1, ::2],
    ),
    ("Cast", [X], {}, X.astype(np.int16)),
    ("Cast", [np.float32([0, 0.5, 256])], {}, np.array([False, True, True])),
    ("Cast", [np.int32([-1, 65536])], {}, np.uint16([65535, 0])),
    ("Cast", [P], {}, P.astype(np.float16)),
]


@pytest.fixture(scope="module")
def context():
    with create_context() as context:
        yield context


@pytest.mark.parametrize(
    ("op_type", "inputs", "params", "expected"), CASES, ids=[c[0] for c in CASES]
)
def test_op_equals_numpy(context, op_type, inputs, params, expected):
    expected = expected if isinstance(expected, list) else [expected]
    expected = [y.astype(np.float32) if y.dtype == np.float64 else y for y in expected]
    first, *others = inputs
    sources = [tensor("x", "APP_WRITE", first.shape, first.dtype)]
    sources += [tensor(f"w{i}", "STATIC", w.shape, w.dtype, data=w) for i, w in enumerate(others)]
    outputs = [tensor(f"y{i}", "APP_READ", y.shape, y.dtype) for i, y in enumerate(expected)]
    graph = qnn.compile(context, [op(op_type, sources, outputs, **params)])
    for result, y in zip(graph.run(first.astype(graph.inputs[0].dtype)), expected, strict=True):
        assert result.dtype == {"int16": "int32", "uint16": "int32", "bool": "uint8"}.get(
            y.dtype.name, y.dtype
        )
        assert_matches(result, y)


def test_every_op_type_has_a_case():
    tested_with_encodings = {"Quantize", "Dequantize", "Convert"}
    assert set(TRANSLATIONS) - tested_with_encodings == {case[0] for case in CASES}


@pytest.mark.parametrize(
    ("op_type", "params", "words"),
    [
        ("ResizeBilinear", {"align_corners": True, "half_pixel_centers": True}, "exclude each"),
        ("GroupNorm", {"group": 3}, "4 channels do not divide into 3"),
        ("InstanceNorm", {"mode": 1}, "only mode 0"),
        ("DepthToSpace", {"block_size": [3, 1]}, "do not divide into blocks"),
        ("TopK", {"k": 5}, "'k' is 5, expected 1 to 4"),
    ],
)
def test_parameters_that_do_not_suit_the_input_are_refused(context, op_type, params, words):
    x, y = tensor("x", "APP_WRITE", IMAGE.shape), tensor("y", "APP_READ", IMAGE.shape)
    with pytest.raises(TypeError, match=f"{op_type} 'layer'.*{words}"):
        qnn.compile(context, [op(op_type, [x], [y], **params)])
