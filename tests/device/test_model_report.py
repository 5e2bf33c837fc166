"""CompiledModel.report: blame, accuracy, and the modelled costs."""

import json
import time
import tracemalloc

import numpy as np
import onnx
import pytest
from support.onnx_models import affine, from_text
from support.whole_models import PRECISIONS, batches, compile_on, normal, perceptron, snr_db

from dflow.device import DeviceProfile, create_context, events

ROWS = batches(32, 16)


@pytest.mark.parametrize("precision", ["int8", "w8a16"])
def test_a_layer_calibrated_to_a_tenth_of_its_range_is_named_first(precision):
    # The second layer reads only the first feature, which calibration keeps ten times too small.
    # The others give the input and the first layer their full range.
    reader = np.zeros((16, 16), np.float32)
    reader[0] = 1 + np.abs(normal(16))
    model = perceptron(w1=np.eye(16, dtype=np.float32), w2=10 * reader)
    samples = [{"x": np.clip(sample["x"], -2, 2)} for sample in ROWS]
    calibration = [{"x": sample["x"] * np.float32([0.1] + [1] * 15)} for sample in samples]

    report = compile_on(None, model, precision, calibration).report(samples)

    worst, third, *earlier = report.layers
    assert (worst.name, worst.kind) == ("second", "MatMul+Add+Relu")
    assert worst.own_snr_db < 3
    assert worst.saturation > 0.3
    assert third.snr_db < 3 < 10 < third.own_snr_db  # it inherits the error, without the blame
    assert all(layer.own_snr_db > 35 and layer.saturation == 0 for layer in earlier)
    assert str(report).split("float16 overflows\n")[1].split()[0] == "second"


def test_a_layer_whose_weights_lose_most_is_named_first():
    spiky = normal(16, 16) / 4
    spiky[0] = 40
    first = normal(16, 16) / 4
    first[:, 0] = 0  # so the large weights see only zeros, and just coarsen the rest
    worst = compile_on(None, perceptron(w1=first, w2=spiky), "w8a16", ROWS).report(ROWS).layers[0]
    assert worst.name == "second"
    assert worst.saturation < 0.01


def test_the_layer_that_overflows_float16_is_named_and_not_those_after_it():
    model = from_text(
        "m (float[3] x) => (float[3] y) { [square] s = Mul(x, x)  [root] y = Sqrt(s) }"
    )
    samples = [{"x": [300, 1, 400]}]
    report = compile_on(None, model, "float16").report(samples)
    worst, *others = report.layers
    assert (worst.name, worst.float16_overflows, worst.own_snr_db) == ("square", 2, -200)
    assert all(layer.own_snr_db == 200 and not layer.float16_overflows for layer in others)
    assert report.outputs[0].snr_db == -200
    json.dumps(report.to_dict(), allow_nan=False)
    wide = compile_on(None, model, "float32").report(samples)
    assert {layer.name: layer.float16_overflows for layer in wide.layers} == {
        "square": 2,
        "root": 0,
    }


def test_a_constant_too_large_for_float16_is_clipped_and_noted():
    compiled = compile_on(None, affine(np.diag([1e6, 1])), "float16")
    assert compiled.run([[0.5, 1]])[0].tolist() == [[32752, 1]]
    assert "1 value(s) of the constant 'w'" in compiled.report([{"x": [[0.5, 1]]}]).notes[0]


@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_the_reported_error_is_that_of_the_graph_that_runs(precision):
    compiled = compile_on(None, perceptron(), precision, ROWS[:2])
    report = compiled.report(iter(ROWS[2:]))
    measured = snr_db(perceptron(), compiled, ROWS[2:])
    assert report.outputs[0].snr_db == pytest.approx(measured, abs=0.01)
    assert {x.name: x.snr_db for x in report.layers}["third"] == pytest.approx(measured, abs=0.01)


def test_int8_agrees_with_onnx_runtimes_own_quantizer_and_loss_debugging(tmp_path):
    from onnxruntime import quantization
    from onnxruntime.quantization import qdq_loss_debug as debug
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.samples = iter(ROWS)

        def get_next(self):
            return next(self.samples, None)

    model = from_text(
        "m (float[n, 16] x) => (float[n, 16] y) { a = Gemm(x, v)  b = Tanh(a)  y = Gemm(b, w) }",
        v=normal(16, 16) / 4,
        w=normal(16, 16, seed=1),
    )
    exact, rounded, probe = (tmp_path / name for name in ("exact.onnx", "qdq.onnx", "probe.onnx"))
    exact.write_bytes(model)
    int8 = quantization.QuantType.QInt8
    config = get_qnn_qdq_config(exact, Reader(), weight_type=int8, per_channel=True)
    quantization.quantize(exact, rounded, config)
    activations = []
    for path in (rounded, exact):
        debug.modify_model_output_intermediate_tensors(path, probe)
        activations.append(debug.collect_activations(str(probe), Reader()))
    errors = debug.compute_activation_error(debug.create_activation_matching(*activations))

    report = compile_on(None, model, "int8", ROWS).report(ROWS)
    assert {layer.name: layer.snr_db for layer in report.layers} == pytest.approx(
        {name: error["xmodel_err"] for name, error in errors.items()}, abs=0.1
    )


PROFILE = DeviceProfile(
    operators=["matmul"],
    peak_ops={"float16": 1e6, "int8": 4e6},
    memory_bandwidth=1e5,
    transfer_bandwidth=1e6,
    launch_seconds=0.001,
)
SPLIT = from_text(
    """m (float[n, 16] x) => (float[n, 4] y) {
        [wide] a = MatMul(x, v)  [host] b = Exp(a)  [narrow] y = MatMul(b, w)
    }""",
    v=normal(16, 64) / 8,
    w=normal(64, 4),
)


def test_the_modelled_costs_follow_the_roofline():
    report = compile_on(PROFILE, SPLIT, "float16").report(batches(100, 16, count=2))
    seconds = {operator.name: operator.modelled_seconds for operator in report.operators}
    assert seconds["wide"] == pytest.approx(2 * 100 * 16 * 64 / 1e6)  # bound by arithmetic
    assert seconds["narrow"] == pytest.approx(2 * (6400 + 256 + 400) / 1e5)  # by traffic
    assert [(t.tensor, t.to, t.nbytes) for t in report.transfers] == [
        ("x", "npu", 3200),
        ("a", "cpu", 12800),
        ("b", "npu", 12800),
        ("y", "cpu", 800),
    ]
    assert report.latency.launches == 2
    assert report.latency.modelled_seconds == pytest.approx(sum(seconds.values()) + 0.0296 + 0.002)
    memory = report.memory
    assert (memory.modelled_weight_bytes, memory.modelled_activation_bytes) == (2560, 16000)
    assert memory.fits


def test_samples_too_large_for_the_device_do_not_fit():
    compiled = compile_on(DeviceProfile(memory_bytes=4000), perceptron(), "float16")
    assert compiled.report(batches(1, 16)).memory.fits
    assert "DOES NOT FIT" in str(compiled.report(batches(1, 16) + batches(100, 16)))


def test_a_paced_run_lasts_the_modelled_time_of_its_shapes():
    compiled = create_context(device_profile=PROFILE, pace=True).compile(SPLIT)
    seen = []
    events.listeners.append(seen.append)
    try:
        for rows in (1, 10):
            (sample,) = batches(rows, 16, count=1)
            report = compiled.report([sample])
            ports = sum(t.modelled_seconds for t in report.transfers if t.tensor in ("x", "y"))
            start = time.monotonic()
            compiled.run(sample["x"])
            assert time.monotonic() - start >= report.latency.modelled_seconds
            dispatch = [event for event in seen if event.kind == "dispatch"][-1]
            assert dispatch.modelled_seconds == pytest.approx(
                report.latency.modelled_seconds - ports
            )
    finally:
        events.listeners.remove(seen.append)


def test_modelled_figures_say_so_in_the_text_and_in_the_dict():
    report = compile_on(PROFILE, SPLIT, "float16").report(ROWS)
    text, data = str(report), json.loads(json.dumps(report.to_dict(), allow_nan=False))
    for label in ("Memory (modelled)", "Latency (modelled)", "time (modelled)", "a real chip"):
        assert label in text
    assert "the profile has no exp" in text
    assert data == report.to_dict()
    records = [data["latency"], *data["operators"], *data["transfers"]]
    assert all(key.startswith("modelled") for r in records for key in r if "seconds" in key)
    assert "the profile has matmul" in report.format(rows=None)


def test_names_from_the_file_cannot_break_the_text():
    model = onnx.load_from_string(affine(normal(16, 2)))
    model.graph.node[0].name = "a\n\x1b[2J"
    text = str(compile_on(None, model.SerializeToString(), "float16").report(ROWS))
    assert r"'a\n\x1b[2J'" in text


def test_a_report_keeps_nothing_of_its_samples():
    compiled = compile_on(None, perceptron(), "int8", ROWS)

    def peak(count):
        tracemalloc.start()
        try:
            compiled.report({"x": normal(1000, 16, seed=seed)} for seed in range(count))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40) < peak(3) + 1000 * 16 * 4
