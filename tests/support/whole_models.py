"""Models and calls that the tests of whole-model compilation share."""

import numpy as np
import onnx
from support.onnx_models import from_text

from dflow.device import create_context
from dflow.models import Model

PRECISIONS = ["float32", "float16", "int8", "w8a16", "w4a16"]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def batches(*shape, count=4):
    return [{"x": normal(*shape, seed=seed + 1)} for seed in range(count)]


def at_opset(model, version, **others):
    parsed = onnx.load_from_string(model)
    parsed.opset_import[0].version = version
    parsed.opset_import.extend(onnx.helper.make_opsetid(*item) for item in others.items())
    return parsed.SerializeToString()


def perceptron(**weights):
    """Three layers of width 16, for any number of rows."""
    weights = {f"w{i}": normal(16, 16, seed=i) / 4 for i in (1, 2, 3)} | weights
    return from_text(
        """perceptron (float[n, 16] x) => (float[n, 16] y) {
            [first] a = MatMul(x, w1)
            [first_relu] b = Relu(a)
            [second] c = MatMul(b, w2)
            [second_bias] d = Add(c, bias)
            [second_relu] e = Relu(d)
            [third] y = Gemm(e, w3, bias)
        }""",
        bias=normal(16) / 10,
        **weights,
    )


def convolutional():
    return from_text(
        """cnn (float[n, 3, h, w] x) => (float[n, 5] y) {
            [conv] a = Conv<pads=[1, 1, 1, 1]>(x, filter)
            [norm] b = BatchNormalization(a, gain, shift, shift, gain)
            [relu] c = Relu(b)
            [depthwise] d = Conv<group=8, pads=[1, 1, 1, 1]>(c, each, shift)
            [skip] e = Add(c, d)
            [pool] f = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(e)
            [up] g = ConvTranspose<strides=[2, 2]>(f, spread)
            [mean] m = GlobalAveragePool(g)
            [flat] v = Flatten(m)
            [head] y = Gemm<transB=1>(v, classes, prior)
        }""",
        filter=normal(8, 3, 3, 3),
        gain=1 + np.abs(normal(8)),
        shift=normal(8, seed=1),
        each=normal(8, 1, 3, 3) / 3,
        spread=normal(8, 6, 2, 2),
        classes=normal(5, 6),
        prior=normal(5),
    )


def attention(hidden):
    """One attention layer as PyTorch exports it, which hides tokens by adding `hidden`."""
    model = from_text(
        """attention (float[n, 16] x, int64[n] mask) => (float[n, 16] y) {
            [norm_mean] mean = ReduceMean<axes=[-1]>(x)
            centred = Sub(x, mean)
            squares = Pow(centred, two)
            variance = ReduceMean<axes=[-1]>(squares)
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            [norm] h = Div(centred, deviation)
            q = MatMul(h, w)
            k = Transpose(h)
            scores = MatMul(q, k)
            shown = Cast<to=1>(mask)
            absent = Sub(one, shown)
            penalty = Mul(absent, hidden)
            masked = Add(scores, penalty)
            weights = Softmax<axis=1>(masked)
            mixed = MatMul(weights, h)
            [shape] size = Shape(x)
            y = Reshape(mixed, size)
        }""",
        w=normal(16, 16) / 16,
        **{
            name: np.array(value, np.float32)
            for name, value in {"one": 1, "two": 2, "epsilon": 1e-12, "hidden": hidden}.items()
        },
    )
    return at_opset(model, 11)


def branching():
    """Takes one of two branches by `rate`, and each would fail on the other's width of `x`."""
    return from_text(
        """m (float[n, k] x, int64 rate) => (float[n, 16] y) {
            [before] a = Abs(x)
            [test] is_wide = Equal(rate, wide)
            [branch] y = If(is_wide) <
                then_branch = yes () => (float[n, 16] t) { [big] h = MatMul(a, v) t = Relu(h) },
                else_branch = no () => (float[n, 16] e) { [small] h = MatMul(a, w) e = Neg(h) }>
        }""",
        wide=np.array(16000),
        v=normal(256, 16),
        w=normal(8, 16),
    )


def outlying():
    """A perceptron whose "second" layer has one huge feature that the third ignores."""
    second, third = normal(16, 16, seed=2) / 4, normal(16, 16, seed=3) / 4
    second[:, 0], third[0] = 30, 0
    return perceptron(w2=second, w3=third)


def compile_on(profile, model, precision, samples=None, **options):
    return create_context(device_profile=profile).compile(model, precision, samples, **options)


def snr_db(model, compiled, samples):
    """Of the compiled graph's first output against ONNX Runtime's, on the untouched model."""
    exact, actual = (
        np.concatenate([run(*sample.values())[0].ravel() for sample in samples], dtype=float)
        for run in (Model(model).run, compiled.run)
    )
    return min(10 * np.log10(np.sum(exact**2) / max(np.sum((actual - exact) ** 2), 1e-99)), 200)


def places(report):
    return {operator.name: operator.place for operator in report.operators}


def stack(channels, size, depth, groups=1):
    """`depth` convolutions of 3 by 3 on a square picture, which may have dynamic axes."""
    shape = f"float[1, {channels}, {size}, {size}]"
    convolution = f"Conv<group={groups}, pads=[1, 1, 1, 1]>"
    body = " ".join(f"t{i + 1} = {convolution}(t{i}, w)" for i in range(depth))
    weight = normal(channels, channels // groups, 3, 3) / np.float32(
        3 * (channels // groups) ** 0.5
    )
    return from_text(f"m ({shape} t0) => ({shape} t{depth}) {{ {body} }}", w=weight)
