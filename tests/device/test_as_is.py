"""Models that come quantized, in the QDQ form that ONNX Runtime's quantizer writes."""

import numpy as np
import pytest
from onnxruntime import quantization
from support.onnx_models import from_text
from support.whole_models import batches, compile_on, convolutional, normal, perceptron, places

from dflow.device import OperationError, ScaleOffset
from dflow.models import open_session

ROWS = batches(256, 16)
SWISH = from_text(
    """m (float[n, 16] x) => (float[n, 16] y) {
        h = Gemm(x, w)  a = Add(h, three)  c = Clip(a, zero, six)  m = Mul(h, c)  d = Div(m, six)
        y = Gemm(d, w)
    }""",
    w=normal(16, 16),
    **{name: np.array(v, np.float32) for name, v in {"zero": 0, "three": 3, "six": 6}.items()},
)
MODELS = {
    "perceptron": (perceptron(), ROWS),
    "cnn": (convolutional(), batches(1, 3, 32, 32)),
    "hard-swish": (SWISH, ROWS),
}
TYPES = quantization.QuantType
OPTIONS = {
    "signed": ("int8", {}),
    "per channel": ("int8", {"per_channel": True, "activation_type": TYPES.QUInt8}),
    "16 bits": ("w8a16", {"activation_type": TYPES.QUInt16}),
    "pairs on weights": ("int8", {"extra_options": {"AddQDQPairToWeight": True}}),
    "a pair for each reader": ("int8", {"extra_options": {"DedicatedQDQPair": True}}),
}


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def quantized(folder, model, samples, **options):
    (folder / "float.onnx").write_bytes(model)
    quantization.quantize_static(
        folder / "float.onnx", folder / "q.onnx", Reader(samples), **options
    )
    return folder / "q.onnx"


@pytest.mark.parametrize("how", OPTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_it_is_wholly_placed_computes_as_written_and_costs_what_its_original_does(
    tmp_path, name, how
):
    (model, samples), (precision, options) = MODELS[name], OPTIONS[how]
    path = quantized(tmp_path, model, samples, **options)
    compiled = compile_on("edge-npu", path, "as-is", strict=True)
    (expected,) = open_session(path, optimize=False).run(samples[0])
    step = compiled.encodings["y"].scale if "y" in compiled.encodings else 1e-5
    np.testing.assert_allclose(compiled.run(samples[0]["x"])[0], expected, atol=1.01 * step)

    report = compiled.report(samples)
    original = compile_on("edge-npu", model, precision, samples).report(samples)
    assert (report.npu_share, report.latency.launches, report.problems) == (1, 1, ())
    assert report.latency.modelled_npu_seconds == pytest.approx(
        original.latency.modelled_npu_seconds, rel=0.05
    )
    assert 20 < report.outputs[0].snr_db < 110  # a Relu that the quantizer dropped is no error


def test_what_the_model_leaves_in_float_needs_a_float_type(tmp_path):
    path = quantized(tmp_path, perceptron(), ROWS, nodes_to_exclude=["third"])
    on_edge, on_mobile = (
        {each.name: each for each in compile_on(profile, path, "as-is").report(ROWS).operators}
        for profile in ("edge-npu", "mobile-npu")
    )
    assert on_edge["third"].reason == "the model leaves it in float, and the profile has no float16"
    assert (on_mobile["first"].precision, on_mobile["third"].precision) == ("int8", "float16")


def test_integer_ports_and_the_models_own_encodings_are_kept():
    model = from_text(
        """m (uint8[n, 4] x) => (int8[n, 4] y) {
            [enter] a = DequantizeLinear(x, half)
            [square] b = Mul(a, a)
            q = QuantizeLinear(b, half, low)  c = DequantizeLinear(q, half, low)
            [squash] d = Tanh(c)
            [leave] y = QuantizeLinear(d, fine, low)
        }""",
        half=np.array(0.5, np.float32),
        fine=np.array(1 / 200, np.float32),
        low=np.array(-100, np.int8),
    )
    compiled, x = compile_on("edge-npu", model, "as-is", strict=True), np.uint8([[0, 1, 2, 3]])
    assert compiled.encodings == {"b": ScaleOffset(0.5, 100)}
    assert compiled.run(x)[0].tolist() == [[-100, -100, 52, 93]]
    assert places(compiled.report([{"x": x}]))["squash"] == "npu"


def test_it_is_refused_for_a_float_model_and_with_overrides(tmp_path):
    with pytest.raises(OperationError, match="is not quantized"):
        compile_on(None, perceptron(), "as-is")
    path = quantized(tmp_path, perceptron(), ROWS)
    with pytest.raises(ValueError, match="neither overrides nor a calibrator"):
        compile_on(None, path, "as-is", overrides={"first": "float16"})
    compile_on(None, path, "as-is").export(tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == path.read_bytes()
