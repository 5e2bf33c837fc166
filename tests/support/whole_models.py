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
