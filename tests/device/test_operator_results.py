"""Operators against NumPy, for every data type that each allows and ranks from 0 to 8.

`evaluate` also checks that every inferred shape and type equals the computed one.
"""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.device_graphs import assert_matches, evaluate, random_array

from dflow.device import create_context
from dflow.device.limits import OPERATORS

few = settings(max_examples=max(1, settings().max_examples // 10))
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@pytest.fixture(scope="module")
def context():
    with create_context() as context:
        yield context


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def types_of(operator):
    first, *_ = OPERATORS[operator].values()
    return [name for name in first.data_types if not name.endswith("int4")]


def any_shape(rng, least=0):
    rank = rng.integers(least, 9)
    return tuple(rng.integers(1, 6 if rank < 4 else 3, rank).tolist())


def narrower(rng, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(n if rng.random() < 0.6 else 1 for n in shape[rng.integers(len(shape) + 1) :])


def some_axes(rng, rank):
    return rng.permutation(rank)[: rng.integers(rank + 1)].tolist()


def exact(x):
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def check(context, operator, case):
    """`case(dtype)` gives arrays, a call and the expected result. All types share one graph."""
    cases = [case(dtype) for dtype in types_of(operator)]

    def build(builder, *operands):
        rest = iter(operands)
        method = getattr(builder, operator)
        return [call(method, *itertools.islice(rest, len(arrays))) for arrays, call, _ in cases]

    results = evaluate(context, build, *(array for arrays, *_ in cases for array in arrays))
    for result, (*_, expected) in zip(results, cases, strict=True):
        assert_matches(result, expected)


def plain(method, *operands):
    return method(*operands)


erf = np.vectorize(math.erf, otypes=[float])

UNARY = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "erf": erf,
    "exp": np.exp,
    "floor": np.floor,
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "hard_sigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "identity": lambda x: x,
    "is_infinite": np.isinf,
    "is_nan": np.isnan,
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "linear": lambda x: x,
    "log": np.log,
    "logical_not": np.logical_not,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "relu": lambda x: np.maximum(x, 0),
    "round_even": np.rint,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sign": np.sign,
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}


@pytest.mark.parametrize("operator", UNARY)
def test_unary(context, operator):
    rng = np.random.default_rng(0)
    for shape in (), (200,), (2, 1, 2, 1, 1, 2, 1, 3):

        def case(dtype, shape=shape):
            x = random_array(rng, dtype, shape)
            if x.size == 200 and x.dtype.kind == "f":
                x[:8] = np.nan, np.inf, -np.inf, 0, 2.5, -0.5, 100, -100
            return [x], plain, UNARY[operator](exact(x))

        check(context, operator, case)


def divide(a, b):
    if a.dtype.kind == "f":
        return a / b
    pairs = np.broadcast(a.astype(object), b.astype(object))
    whole = [y and abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1) for x, y in pairs]
    return np.array([n % 2**64 for n in whole], np.uint64).reshape(pairs.shape).astype(a.dtype)


BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": divide,
    "max": np.maximum,
    "min": np.minimum,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "greater": np.greater,
    "greater_or_equal": np.greater_equal,
    "lesser": np.less,
    "lesser_or_equal": np.less_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}


@pytest.mark.parametrize("operator", BINARY)
@few
@given(rng=seeds)
def test_binary_operators_broadcast_both_ways(context, operator, rng):
    def case(dtype):
        shape = any_shape(rng)
        a, b = (random_array(rng, dtype, narrower(rng, shape)) for _ in "ab")
        return [a, b], plain, BINARY[operator](exact(a), exact(b))

    check(context, operator, case)


@pytest.mark.parametrize("operator", BINARY)
def test_binary_operators_on_every_pair_of_extremes(context, operator):
    def case(dtype):
        if dtype.startswith("float"):
            a = np.array([np.nan, np.inf, -np.inf, 0, 1, -2.5], dtype)
        else:
            limits = np.iinfo(dtype)
            a = np.array([limits.min, limits.max, limits.max // 2 + 1, 0, 1, 7], dtype)
            a = np.concatenate([a, -a])
        return [a[:, None], a], plain, BINARY[operator](exact(a[:, None]), exact(a))

    check(context, operator, case)


def test_integer_powers_are_exact(context):
    def case(dtype):
        pairs = [(2, 3), (0, 0), (0, 5), (1, 127), (5, 3), (0, 64)]
        if dtype[0] != "u":
            pairs += [(-2, 7), (-1, 101), (-1, 100), (-1, -3), (1, -2), (2, -1), (-3, -2)]
        if "64" in dtype:
            pairs += [(3, 39), (2, 62)] + [(2, 63), (3, 40)] * (dtype == "uint64")
        expected = np.array([x**n for x, n in pairs], object).astype(dtype)
        return list(np.array(pairs, dtype).T), plain, expected

    check(context, "pow", case)


def log_sum_exp(x, axis, keepdims):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


REDUCTIONS = {
    "reduce_l1": lambda x, **how: np.abs(x).sum(**how),
    "reduce_l2": lambda x, **how: np.sqrt((x * x).sum(**how)),
    "reduce_log_sum": lambda x, **how: np.log(x.sum(**how)),
    "reduce_log_sum_exp": log_sum_exp,
    "reduce_max": np.max,
    "reduce_mean": np.mean,
    "reduce_min": np.min,
    "reduce_product": np.prod,
    "reduce_sum": np.sum,
    "reduce_sum_square": lambda x, **how: (x * x).sum(**how),
}


@pytest.mark.parametrize("operator", REDUCTIONS)
@few
@given(rng=seeds, keep=st.booleans())
def test_reductions(context, operator, rng, keep):
    def case(dtype):
        x = random_array(rng, dtype, any_shape(rng))
        axes = some_axes(rng, x.ndim) if rng.random() < 0.8 else None
        expected = REDUCTIONS[operator](
            exact(x), axis=None if axes is None else tuple(axes), keepdims=keep
        )
        return [x], lambda f, x: f(x, axes=axes, keep_dimensions=keep), expected

    check(context, operator, case)


# Each of these gives a case for `check` from a generator and a data type.


def arg_extreme(function):
    def case(rng, dtype):
        x = random_array(rng, dtype, any_shape(rng, 1))
        axis, keep = rng.integers(x.ndim), rng.random() < 0.5
        options = {"keep_dimensions": keep, "output_data_type": rng.choice(["int32", "int64"])}
        return [x], lambda f, x: f(x, axis, **options), function(x, axis, keepdims=keep)

    return case


def cumulative_sum(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    axis, exclusive, backward = rng.integers(x.ndim), rng.random() < 0.5, rng.random() < 0.5
    turn = (lambda a: np.flip(a, axis)) if backward else (lambda a: a)
    sums = turn(np.cumsum(turn(exact(x)), axis))
    expected = sums - x if exclusive else sums
    return [x], lambda f, x: f(x, axis, exclusive=exclusive, reversed=backward), expected


def softmax(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    axis, e = rng.integers(x.ndim), np.exp(exact(x))
    return [x], lambda f, x: f(x, axis), e / e.sum(axis, keepdims=True)


def clamp(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    low, high = np.sort(random_array(rng, dtype, (2,)))
    return [x], lambda f, x: f(x, min_value=low, max_value=high), np.clip(x, low, high)


def cast(rng, dtype):
    target = rng.choice(types_of("cast"))
    x = random_array(rng, dtype, any_shape(rng))
    if dtype.startswith("float") and target.startswith("u"):
        x = np.abs(x)
    return [x], lambda f, x: f(x, target), x.astype(target)


def concat(rng, dtype):
    shape = any_shape(rng, 1)
    axis = rng.integers(len(shape))
    sizes = rng.integers(1, 4, rng.integers(1, 4))
    parts = [random_array(rng, dtype, (*shape[:axis], n, *shape[axis + 1 :])) for n in sizes]
    return parts, lambda f, *parts: f(parts, axis), np.concatenate(parts, axis)


def split(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    axis = rng.integers(x.ndim)
    size = x.shape[axis]
    splits = [size - 1, 1] if size > 1 and rng.random() < 0.5 else size
    return [x], lambda f, x: f(x, splits, axis=axis)[-1], x.take([-1], axis)


def expand(rng, dtype):
    shape = any_shape(rng)
    x = random_array(rng, dtype, narrower(rng, shape))
    return [x], lambda f, x: f(x, shape), np.broadcast_to(x, shape)


def reshape(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    shape = [n for n in rng.permutation(x.shape).tolist() if n > 1]
    return [x], lambda f, x: f(x, shape), x.reshape(shape)


def tile(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    counts = rng.integers(1, 3, x.ndim)
    return [x], lambda f, x: f(x, counts), np.tile(x, counts)


def transpose(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    order = rng.permutation(x.ndim).tolist() if rng.random() < 0.8 else None
    return [x], lambda f, x: f(x, permutation=order), x.transpose(order)


def pad(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    mode, fill = rng.choice(["constant", "edge", "reflection"]), random_array(rng, dtype, ())[()]
    widths = [
        rng.integers(n if mode == "reflection" else 2 + (x.ndim < 4) * 4, size=2) for n in x.shape
    ]
    options = (
        {"constant_values": fill} if mode == "constant" else {"mode": mode.removesuffix("ion")}
    )
    before, after = ([pair[side] for pair in widths] for side in (0, 1))
    expected = np.pad(x, widths, **options) if widths else x
    return [x], lambda f, x: f(x, before, after, mode=mode, value=fill), expected


def slice_(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    starts = [rng.integers(n) for n in x.shape]
    sizes = [rng.integers(n - start) + 1 for n, start in zip(x.shape, starts, strict=True)]
    strides = rng.integers(1, 4, x.ndim)
    expected = x[tuple(map(slice, starts, np.add(starts, sizes), strides))]
    return [x], lambda f, x: f(x, starts, sizes, strides=strides), expected


def reverse(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    axes = some_axes(rng, x.ndim) if rng.random() < 0.8 else None
    return [x], lambda f, x: f(x, axes=axes), np.flip(x, axes)


def triangular(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 2))
    upper, diagonal = rng.random() < 0.5, rng.integers(-5, 6)
    expected = (np.triu if upper else np.tril)(x, diagonal)
    return [x], lambda f, x: f(x, upper=upper, diagonal=diagonal), expected


def wild_indices(rng, shape, sizes):
    """Indices of any type, many out of range, and the positions that they stand for."""
    indices = random_array(rng, rng.choice(["int32", "uint32", "int64"]), shape)
    sizes = np.array(sizes)
    return indices, np.clip(indices.astype(np.int64), -sizes, sizes - 1) % sizes


def gather(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    axis = rng.integers(x.ndim)
    indices, at = wild_indices(rng, any_shape(rng)[: 9 - x.ndim], x.shape[axis])
    return [x, indices], lambda f, *a: f(*a, axis=axis), x.take(at, axis)


def gather_elements(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    axis = rng.integers(x.ndim)
    indices, at = wild_indices(rng, (*x.shape[:axis], 3, *x.shape[axis + 1 :]), x.shape[axis])
    return [x, indices], lambda f, *a: f(*a, axis=axis), np.take_along_axis(x, at, axis)


def gather_nd(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    depth = rng.integers(x.ndim) + 1
    indices, at = wild_indices(rng, (*any_shape(rng)[:1], depth), x.shape[:depth])
    return [x, indices], plain, x[tuple(np.moveaxis(at, -1, 0))]


def scatter_elements(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    axis = rng.integers(x.ndim)
    indices, at = wild_indices(rng, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.shape[axis])
    updates, expected = random_array(rng, dtype, at.shape), x.copy()
    np.put_along_axis(expected, at, updates, axis)
    return [x, indices, updates], lambda f, *a: f(*a, axis=axis), expected


def scatter_nd(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    depth = rng.integers(x.ndim) + 1
    lead = (1,) * rng.integers(2)
    indices, at = wild_indices(rng, (*lead, depth), x.shape[:depth])
    updates, expected = random_array(rng, dtype, lead + x.shape[depth:]), x.copy()
    expected[tuple(np.moveaxis(at, -1, 0))] = updates
    return [x, indices, updates], plain, expected


def matmul(rng, dtype):
    batch, (m, k, n) = any_shape(rng)[:6], rng.integers(1, 5, 3)
    a, b = (random_array(rng, dtype, narrower(rng, batch) + last) for last in [(m, k), (k, n)])
    return [a, b], plain, exact(a) @ exact(b)


def gemm(rng, dtype):
    (m, k, n), (turn_a, turn_b) = rng.integers(1, 5, 3), rng.random(2) < 0.5
    a, b, c = (random_array(rng, dtype, s) for s in [(m, k), (k, n), narrower(rng, (m, n))])
    options = {"alpha": 0.5, "beta": -2, "a_transpose": turn_a, "b_transpose": turn_b}
    arrays = [a.T if turn_a else a, b.T if turn_b else b, c]
    return (
        arrays,
        lambda f, a, b, c: f(a, b, c=c, **options),
        0.5 * exact(a) @ exact(b) - 2 * exact(c),
    )


def layer_normalization(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng))
    axes = some_axes(rng, x.ndim)
    scale, bias = (random_array(rng, dtype, [x.shape[axis] for axis in axes]) for _ in "sb")
    last = tuple(range(x.ndim - len(axes), x.ndim))
    y = np.moveaxis(exact(x), axes, last)
    y = (y - y.mean(last, keepdims=True)) / np.sqrt(y.var(last, keepdims=True) + 0.01)
    expected = np.moveaxis(np.asarray(y * scale + bias), last, axes)
    return (
        [x, scale, bias],
        lambda f, x, s, b: f(x, scale=s, bias=b, axes=axes, epsilon=0.01),
        expected,
    )


def batch_normalization(rng, dtype):
    x = random_array(rng, dtype, any_shape(rng, 1))
    axis = rng.integers(x.ndim)
    mean, variance, bias = np.abs(random_array(rng, dtype, (3, x.shape[axis])))
    y = (np.moveaxis(exact(x), axis, -1) - mean) / np.sqrt(exact(variance) + 1e-5) + bias
    arrays = [x, mean, variance, bias]
    return arrays, lambda f, x, m, v, b: f(x, m, v, bias=b, axis=axis), np.moveaxis(y, -1, axis)


def instance_normalization(rng, dtype):
    x, layout = random_array(rng, dtype, rng.integers(1, 4, 4)), rng.choice(["nchw", "nhwc"])
    image, y = (layout.index("h"), layout.index("w")), exact(x)
    y = (y - y.mean(image, keepdims=True)) / np.sqrt(y.var(image, keepdims=True) + 1e-5)
    return [x], lambda f, x: f(x, layout=layout), y


def resample2d(rng, dtype):
    x = random_array(rng, dtype, rng.integers(1, 6, 4))
    axes, sizes = rng.permutation(4)[:2], rng.integers(1, 9, 2)
    mode, y = rng.choice(["nearest-neighbor", "linear"]), x.astype(float)
    if mode == "linear" and x.dtype.kind != "f":
        sizes |= 1
        x = x[tuple(slice(n - 1 + n % 2) for n in x.shape)]  # odd to odd, so no result is a tie
        y = x.astype(float)
    for axis, size in zip(axes, sizes, strict=True):
        old = y.shape[axis]
        at = np.clip((np.arange(size) + 0.5) * old / size - 0.5, 0, old - 1)
        at = at if mode == "linear" else np.ceil(at - 0.5)
        y = np.apply_along_axis(lambda row, at=at: np.interp(at, range(len(row)), row), axis, y)
    expected = y if x.dtype.kind == "f" else np.rint(y)
    return [x], lambda f, x: f(x, mode=mode, sizes=sizes, axes=axes), expected


def window_options(rng):
    return {
        "padding": rng.integers(0, 4, 4) * (rng.random() < 0.7),
        "strides": rng.integers(1, 4, 2),
        "dilations": rng.integers(1, 3, 2),
    }


def covered(position, window, size, axis, padding, strides, dilations):
    """The (tap, index) pairs of one window position that fall on the input."""
    start = position * strides[axis] - padding[2 * axis]
    pairs = ((tap, start + tap * dilations[axis]) for tap in range(window))
    return [(tap, index) for tap, index in pairs if 0 <= index < size]


def slid_sizes(image, window, rounding, padding, strides, dilations):
    room = image + padding[::2] + padding[1::2] - (window - 1) * dilations - 1
    return rounding(room / strides).astype(int) + 1


def laid_out(array, source, target):
    return np.einsum(f"{source}->{target}", array)


def pool(function):
    def case(rng, dtype):
        window, options = rng.integers(1, 4, 2), window_options(rng)
        image = (window - 1) * options["dilations"] + rng.integers(1, 5, 2)
        x = random_array(rng, dtype, (2, 2, *image))
        rounding, layout = rng.choice(["floor", "ceil"]), rng.choice(["nchw", "nhwc"])
        sizes = slid_sizes(image, window, getattr(np, rounding), **options)
        y = np.zeros((2, 2, *sizes), exact(x).dtype)
        for at in np.ndindex(*sizes):
            rows, columns = (
                [i for _, i in covered(at[a], window[a], image[a], a, **options)] for a in (0, 1)
            )
            if rows and columns:
                y[:, :, at[0], at[1]] = function(exact(x)[:, :, rows][..., columns], axis=(2, 3))
        options |= (
            {"output_sizes": sizes} if rng.random() < 0.3 else {"output_shape_rounding": rounding}
        )
        options |= {"window_dimensions": window, "layout": layout}
        return (
            [laid_out(x, "nchw", layout)],
            lambda f, x: f(x, **options),
            laid_out(y, "nchw", layout),
        )

    return case


def convolution(transposed):
    """A transposed convolution sends along the same taps, from the small image to the large."""

    def case(rng, dtype):
        window, options = rng.integers(1, 4, 2), window_options(rng)
        large = (window - 1) * options["dilations"] + rng.integers(1, 5, 2)
        small = slid_sizes(large, window, np.floor, **options)
        groups, i, o = rng.integers(1, 3, 3)
        source, target = (small, large) if transposed else (large, small)
        x = random_array(rng, dtype, (2, groups, i, *source))
        w, bias = (
            random_array(rng, dtype, (groups, i, o, *window)),
            random_array(rng, dtype, (groups * o,)),
        )
        y = np.zeros((2, groups, o, *target))
        for at in np.ndindex(*small):
            taps = (covered(at[a], window[a], large[a], a, **options) for a in (0, 1))
            for (h, row), (v, column) in itertools.product(*taps):
                read, write = (at, (row, column)) if transposed else ((row, column), at)
                y[(..., *write)] += np.einsum("ngi,gio->ngo", exact(x)[(..., *read)], w[..., h, v])
        y = y.reshape(2, -1, *target) + bias[:, None, None]
        layout = rng.choice(["nchw", "nhwc"])
        if transposed:
            order = rng.choice(["iohw", "hwoi", "ohwi"])
            w = laid_out(w.reshape(-1, o, *window), "iohw", order)
            options["output_sizes"] = large
        else:
            order = rng.choice(["oihw", "hwio", "ohwi", "ihwo"])
            w = laid_out(w.swapaxes(1, 2).reshape(-1, i, *window), "oihw", order)
        options |= {"groups": groups, "input_layout": layout, "filter_layout": order}
        arrays = [laid_out(x.reshape(2, -1, *source), "nchw", layout), w, bias]
        return arrays, lambda f, x, w, b: f(x, w, bias=b, **options), laid_out(y, "nchw", layout)

    return case


CASES = {
    "arg_max": arg_extreme(np.argmax),
    "arg_min": arg_extreme(np.argmin),
    "average_pool2d": pool(np.mean),
    "conv2d": convolution(transposed=False),
    "conv_transpose2d": convolution(transposed=True),
    "l2_pool2d": pool(REDUCTIONS["reduce_l2"]),
    "max_pool2d": pool(np.max),
    "slice": slice_,
    **{
        case.__name__: case
        for case in (
            *(batch_normalization, instance_normalization, layer_normalization, softmax),
            *(cast, clamp, cumulative_sum, gemm, matmul, resample2d),
            *(concat, expand, pad, reshape, reverse, split, tile, transpose, triangular),
            *(gather, gather_elements, gather_nd, scatter_elements, scatter_nd),
        )
    },
}


@pytest.mark.parametrize("operator", CASES)
@few
@given(rng=seeds)
def test_operators_with_options(context, operator, rng):
    check(context, operator, lambda dtype: CASES[operator](rng, dtype))


@pytest.mark.parametrize("dtype", types_of("add"))
@few
@given(rng=seeds)
def test_where_broadcasts_all_three(context, dtype, rng):
    shape = any_shape(rng)
    arrays = [random_array(rng, t, narrower(rng, shape)) for t in ("uint8", dtype, dtype)]
    assert_matches(evaluate(context, lambda b, *a: b.where(*a), *arrays), np.where(*arrays))
