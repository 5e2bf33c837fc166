"""Context.compile: precisions, placement, the kinds of model that people bring, and bad input."""

import numpy as np
import onnx
import pytest
from support.onnx_models import affine, from_text
from support.whole_models import (
    PRECISIONS,
    at_opset,
    attention,
    batches,
    compile_on,
    convolutional,
    normal,
    perceptron,
    places,
    snr_db,
)

from dflow.device import (
    CompiledGraph,
    DeviceProfile,
    InvalidStateError,
    OperationError,
    ScaleOffset,
    UnknownError,
    create_context,
    dequantize,
    quantize,
)
from dflow.errors import GraphError

ROWS = batches(32, 16)
# About 6 dB a bit of the narrowest type, less what a few layers lose.
SNR_DB = {
    "float32": (110, 200),
    "float16": (50, 80),
    "int8": (22, 50),
    "w8a16": (32, 65),
    "w4a16": (8, 30),
}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_precision_loses_what_its_bits_do(precision):
    compiled = compile_on(None, perceptron(), precision, iter(ROWS), strict=True)
    assert isinstance(compiled, CompiledGraph)
    low, high = SNR_DB[precision]
    assert low <= snr_db(perceptron(), compiled, ROWS) <= high


def test_int8_equals_integer_arithmetic_on_the_calibrated_encodings():
    weight, (x,) = normal(16, 8), ROWS[0].values()
    compiled = compile_on(None, affine(weight), "int8", ROWS[:1])
    source, result = compiled.encodings["x"], compiled.encodings["y"]
    scale = (x.max() - x.min()) / 255
    assert (source.scale, source.offset) == (pytest.approx(scale), round(x.min() / scale))

    steps = np.abs(weight).max(axis=0) / 127
    integers = np.asarray(quantize(x, source, "uint8")).astype(int) + source.offset
    sums = integers @ np.rint(weight / steps).astype(int)
    expected = dequantize(quantize(sums * steps * source.scale, result, "uint8"))
    np.testing.assert_array_equal(compiled.run(x)[0], expected)


def test_calibration_covers_every_sample_of_a_long_stream():
    peaks = [1] * 3 + [-51] + [1] * 30 + [204] + [1] * 5
    stream = ({"x": np.full((1, 2), peak, np.float32)} for peak in peaks)
    assert compile_on(None, affine(np.eye(2)), "int8", stream).encodings["x"] == ScaleOffset(1, -51)


def test_a_16_bit_sigmoid_has_the_encoding_that_qnn_requires():
    model = from_text("m (float[n, 16] x) => (float[n, 16] y) { y = Sigmoid(x) }")
    assert compile_on(None, model, "w8a16", ROWS).encodings["y"] == ScaleOffset(2**-16, 0)


@pytest.mark.parametrize("process", [False, True])
def test_float16_overflows_between_operators(process):
    model = from_text("m (float[2] x) => (float[2] y) { square = Mul(x, x)  y = Div(square, x) }")
    with create_context(compiler_process=process) as context:
        assert context.compile(model).run([300, 200])[0].tolist() == [np.inf, 200]


def test_a_compiled_model_can_be_dispatched_and_counts_against_memory():
    context = create_context()
    compiled = context.compile(affine(np.eye(16)))
    assert context.memory_used == 16 * 16 * 2
    x = context.create_tensor("float32", (32, 16), writable=True)
    y = context.create_tensor("float32", (32, 16), readable=True)
    context.write_tensor(x, ROWS[0]["x"])
    context.dispatch(compiled, {"x": x}, {"y": y})
    np.testing.assert_array_equal(context.read_tensor(y), ROWS[0]["x"].astype(np.float16))


@pytest.mark.parametrize(
    ("profile", "body", "reason"),
    [
        (None, "[it] y = Selu(x)", "no operator for Selu"),
        ("edge-npu", "[it] y = Exp(x)", "the profile has no exp"),
        (DeviceProfile(data_types=["float16"]), "[it] y = Exp(x)", "the profile has no int8"),
        (None, "d = Cast<to=11>(x)  [it] e = Sqrt(d)  y = Cast<to=1>(e)", "no float64"),
        (None, "i = Constant<value_float=inf>()  [it] y = Min(x, i)", "'i' holds NaN or an inf"),
        (None, "zero = Sub(x, x)  [it] i = Log(zero)  y = Exp(i)", "'i' holds NaN or an inf"),
        (None, "[it] y = MaxPool<kernel_shape=[1, 1, 1]>(x)", "3 spatial axes"),
        (
            None,
            'p = Constant<value_ints=[0,0,0,0,1,0,0,0,0,0]>() [it] y = Pad<mode="wrap">(x, p)',
            "mode=wrap",
        ),
        (
            None,
            "f = Flatten(x) k = ArgMax<axis=1, keepdims=0>(f) [it] y = Expand(x, k)",
            "depends on the data",
        ),
    ],
)
def test_an_operator_falls_back_with_its_reason_or_is_refused_under_strict(profile, body, reason):
    model = from_text(f"m (float[1, 1, 1, 1, 2] x) => (float[a, b, c, d, e] y) {{ {body} }}")
    samples = [{"x": np.float32([[[[[1, 2]]]]])}]
    report = compile_on(profile, model, "int8", samples).report(samples)
    (operator,) = (operator for operator in report.operators if operator.name == "it")
    assert operator.place == "cpu"
    assert reason in operator.reason
    with pytest.raises(OperationError, match=f"(?s)strict=False.*'it'.*{reason}"):
        compile_on(profile, model, "int8", samples, strict=True)


def test_what_falls_back_to_the_cpu_stays_float32():
    compiled = compile_on("edge-npu", perceptron(), "float16")
    assert compiled.nbytes == 0
    assert snr_db(perceptron(), compiled, ROWS) > 110


def test_an_operator_that_onnx_defines_by_others_keeps_its_name():
    model = from_text("m (float[n, 16] x) => (float[n, 16] y) { [swish] y = HardSwish(x) }")
    report = compile_on("micro-npu", model, "int8", ROWS, strict=True).report(ROWS)
    assert places(report) == {"swish/HardSigmoid": "npu", "swish": "npu"}
    assert {layer.name: layer.kind for layer in report.layers}["swish"] == "hard_swish"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_cnn_with_dynamic_axes_compiles_whole(precision):
    samples = batches(2, 3, 8, 8, count=2) + batches(1, 3, 6, 12, count=2)
    compiled = compile_on(None, convolutional(), precision, samples, strict=True)
    low, high = SNR_DB[precision]
    assert low <= snr_db(convolutional(), compiled, samples) <= high
    assert places(compiled.report(samples))["norm"] == "folded"


@pytest.mark.parametrize("hidden", [-1e4, np.finfo(np.float32).min])
@pytest.mark.parametrize("precision", ["float16", "int8", "w8a16"])
def test_an_attention_mask_still_hides_tokens_and_spoils_no_score(precision, hidden):
    whole = [{"x": 300 * s["x"], "mask": np.ones(32, int)} for s in ROWS]
    padded = [{**sample, "mask": (np.arange(32) < 20).astype(int)} for sample in whole]
    compiled = compile_on(None, attention(hidden), precision, whole + padded[:1], strict=True)
    assert snr_db(attention(hidden), compiled, padded[:1]) > SNR_DB[precision][0]
    report = compiled.report(padded[:1])
    assert report.layers[0].own_snr_db > SNR_DB[precision][0]
    assert "attention masks were narrowed" in report.notes[0]
    assert {layer.name: layer.kind for layer in report.layers}["norm"] == "layer_normalization"
    assert places(report)["shape"] == "folded"


def test_a_mask_works_though_calibration_never_used_it():
    whole = [{"x": ROWS[0]["x"], "mask": np.ones(32, int)}]
    compiled = compile_on(None, attention(-1e4), "w8a16", whole)
    padded = [{**whole[0], "mask": (np.arange(32) < 28).astype(int)}]
    assert snr_db(attention(-1e4), compiled, padded) > 25


def test_a_mask_may_be_an_input():
    text = "m (float[n, 16] x, float[16] m) => (float[n, 16] y) { z = Add(x, m)  y = Softmax(z) }"
    samples = [{**sample, "m": np.float32([0] * 12 + [-np.inf] * 4)} for sample in ROWS]
    assert (
        snr_db(from_text(text), compile_on(None, from_text(text), "w8a16", samples), samples) > 50
    )


def test_a_large_factor_before_a_softmax_is_not_taken_for_a_mask():
    model = from_text(
        "m (float[n, 16] x) => (float[n, 16] y) { z = Mul(x, factor)  y = Softmax(z) }",
        factor=np.array(-1e4, np.float32),
    )
    samples = [{"x": sample["x"] / 1e3} for sample in ROWS]
    assert snr_db(model, compile_on(None, model, "w8a16", samples), samples) > 50


def test_results_whose_size_depends_on_the_precision_can_still_be_reported():
    model = from_text(
        """m (float[3] x) => (float[k] y) {
            a = Abs(x)  big = Greater(a, one)  b = Compress(a, big)  [late] y = Exp(b)
        }""",
        one=np.array(1, np.float32),
    )
    report = compile_on(None, model, "float16").report([{"x": [1.0001, 2, 3]}])
    (late,) = (layer for layer in report.layers if layer.name == "late")
    assert late.snr_db is None
    assert late.own_snr_db > 60
    assert report.outputs[0].equal == 0


def test_a_size_that_is_counted_in_floats_is_not_rounded():
    model = from_text(
        """m (float[2] x) => (float[k] y) {
            a = Abs(x)  [whole] b = Ceil(a)  total = ReduceSum<keepdims=0>(b)
            y = Range(zero, total, one)
        }""",
        zero=np.array(0, np.float32),
        one=np.array(1, np.float32),
    )
    compiled = compile_on(None, model, "int8", [{"x": [0, 30.5]}])
    assert compiled.run([30.4, 30.4])[0].shape == (62,)


def test_external_data_is_read_and_may_then_go(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        onnx.load_from_string(perceptron()), path, save_as_external_data=True, size_threshold=0
    )
    compiled = compile_on(None, path, "int8", ROWS)
    files = list(tmp_path.iterdir())
    assert len(files) == 2
    for file in files:
        file.unlink()
    assert compiled.report(ROWS).outputs[0].snr_db == pytest.approx(
        snr_db(perceptron(), compiled, ROWS)
    )


@pytest.mark.parametrize("opset", [6, 7, 9, 13])
def test_an_old_model_that_lists_its_weights_as_inputs_works(opset):
    text = (
        "m (float[32, 16] x, float[16, 4] w) => (float[32, 4] y) { a = MatMul(x, w) y = Relu(a) }"
    )
    model = onnx.load_from_string(at_opset(from_text(text, w=normal(16, 4)), opset))
    model.ir_version = 3
    compiled = compile_on(None, model.SerializeToString(), "w8a16", ROWS, strict=True)
    expected = np.maximum(ROWS[0]["x"] @ normal(16, 4), 0)
    np.testing.assert_allclose(compiled.run(ROWS[0]["x"])[0], expected, atol=0.15)
    assert compiled.report(ROWS).layers[0].weights_snr_db < 60


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_float16_model_keeps_its_ports(precision):
    model = from_text(
        "m (float16[n, 16] x) => (float16[n, 16] y) { a = MatMul(x, w)  y = Tanh(a) }",
        w=normal(16, 16).astype(np.float16) / 8,
    )
    samples = [{"x": sample["x"].astype(np.float16)} for sample in ROWS]
    compiled = compile_on(None, model, precision, samples, strict=True)
    assert compiled.run(samples[0]["x"])[0].dtype == np.float16
    assert snr_db(model, compiled, samples) > SNR_DB[precision][0]
    assert compiled.report(samples).outputs[0].snr_db > SNR_DB[precision][0]


def test_operators_of_other_domains_and_sequences_fall_back():
    model = from_text(
        """m (float[n, 16] x) => (float[n, 16] y) {
            [scale] a = ai.onnx.ml.Scaler<scale=[2.0], offset=[1.0]>(x)
            [pack] s = SequenceConstruct(a, x)
            [join] b = ConcatFromSequence<axis=1>(s)
            [layer] y = MatMul(b, w)
        }""",
        w=normal(32, 16),
    )
    model = at_opset(model, 21, **{"ai.onnx.ml": 3})
    report = compile_on(None, model, "int8", ROWS).report(ROWS)
    assert places(report) == {"scale": "cpu", "pack": "cpu", "join": "cpu", "layer": "npu"}
    assert report.outputs[0].snr_db > 25


def test_a_quantized_model_runs_as_it_is_but_is_not_quantized_again():
    model = from_text(
        "m (float[n, 16] x) => (float[n, 16] y) { w = DequantizeLinear(q, s)  y = MatMul(x, w) }",
        q=(normal(16, 16) * 20).astype(np.int8),
        s=np.array(0.1, np.float32),
    )
    compiled = compile_on(None, model, "float32", strict=True)
    assert compiled.nbytes == 256
    assert snr_db(model, compiled, ROWS) > 110
    with pytest.raises(OperationError, match=r"already quantized.*precision='as-is'"):
        compile_on(None, model, "int8", ROWS)


def test_the_integer_sums_of_a_dynamically_quantized_model_do_not_overflow_float16():
    model = from_text(
        """m (float[n, 16] x) => (float[n, 16] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero)
            wide = Cast<to=1>(sums)
            real = Mul(wide, scale)
            y = Abs(real)
        }""",
        w=np.full((16, 16), 127, np.int8),
    )
    compiled = compile_on(None, model, "float16")
    assert compiled.dynamically_quantized
    assert snr_db(model, compiled, ROWS) > 60


@pytest.mark.parametrize(
    ("calibration", "error", "text"),
    [
        (None, ValueError, r"pass calibration=\[\{'x': array\}"),
        ([], ValueError, "nothing in calibration"),
        (ROWS[0], TypeError, "iterable of dicts"),
        ([ROWS[0]["x"]], TypeError, r"calibration\[0\] is a ndarray"),
        ([ROWS[0], {"input": 1}], ValueError, r"calibration\[1\] has the keys \['input'\]"),
        ([{"x": normal(2, 15)}], ValueError, r"'x' has shape \(2, 15\)"),
        ([{"x": normal(16)}], ValueError, "add the batch axis"),
        ([{"x": np.ones((2, 16), int)}], ValueError, "takes float32 but got int64"),
        ([{"x": normal(2, 16) * np.nan}], ValueError, "'x' holds NaN"),
        ([{"x": normal(2, 16) * np.inf}], ValueError, "'x' holds an infinity"),
    ],
)
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_bad_calibration_data_is_named(calibration, error, text):
    context = create_context()
    with pytest.raises(error, match=text):
        context.compile(perceptron(), "int8", calibration)
    assert context.memory_used == 0


def test_data_that_fails_inside_the_model_is_named():
    text = "m (int64[n] x) => (float[n, 2] y) { rows = Gather(table, x)  y = Tanh(rows) }"
    model, good, bad = from_text(text, table=normal(4, 2)), {"x": [3]}, {"x": [9]}
    with pytest.raises(ValueError, match=r"calibration data does not suit.*out of data bounds"):
        compile_on(None, model, "int8", [good, bad])
    with pytest.raises(ValueError, match=r"samples\[1\] does not suit"):
        compile_on(None, model, "int8", [good]).report([good, bad])


def test_a_model_larger_than_the_device_is_refused_with_both_sizes():
    small, model = DeviceProfile(memory_bytes=30_000), affine(normal(128, 128))
    with pytest.raises(UnknownError, match=r"33,280 bytes .* has 30,000"):
        compile_on(small, model, "float16")
    assert compile_on(small, model, "int8", batches(1, 128)).nbytes == 128 * 128 + 128 * 4


def test_other_bad_arguments_are_named(tmp_path):
    context = create_context()
    with pytest.raises(ValueError, match="one of float32, float16, int8, w8a16, w4a16"):
        context.compile(perceptron(), "fp16")
    with pytest.raises(GraphError, match="does not exist"):
        context.compile(tmp_path / "absent.onnx")
    with pytest.raises(OperationError, match="Mystery"):
        context.compile(from_text("m (float[1] x) => (float[1] y) { y = Mystery(x) }"))
    with pytest.raises(OperationError, match="port 'y' of type bfloat16"):
        context.compile(from_text("m (float[1] x) => (bfloat16[1] y) { y = Cast<to=16>(x) }"))
    compiled = context.compile(perceptron())
    context.destroy()
    for call in (lambda: context.compile(perceptron()), lambda: compiled.report(ROWS)):
        with pytest.raises(InvalidStateError):
            call()
