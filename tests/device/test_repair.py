"""Overrides, calibrators, `tune` and `export`."""

import numpy as np
import onnx
import pytest
from support.onnx_models import affine, from_text
from support.whole_models import (
    PRECISIONS,
    at_opset,
    attention,
    batches,
    branching,
    compile_on,
    convolutional,
    normal,
    outlying,
    perceptron,
    snr_db,
)

from dflow.device import CompiledModel, InvalidStateError, OperationError, create_context
from dflow.models import Model

ROWS = batches(32, 16)


def precisions(report):
    return {o.name: o.precision for o in report.operators if o.name == o.layer}


@pytest.mark.parametrize("wider", ["w8a16", "float16", "float32"])
@pytest.mark.parametrize("name", ["second", "second_relu", "e"])
def test_widening_the_layer_that_spoils_the_output_mends_it(name, wider):
    before = compile_on(None, outlying(), "int8", ROWS).report(ROWS)
    compiled = compile_on(None, outlying(), "int8", ROWS, overrides={name: wider})
    after = compiled.report(ROWS)
    assert after.outputs[0].snr_db > 25 > 15 > before.outputs[0].snr_db
    assert after.outputs[0].snr_db == pytest.approx(snr_db(outlying(), compiled, ROWS), abs=0.01)
    assert precisions(after) == {"first": "int8", "second": wider, "third": "int8"}
    assert after.latency.modelled_seconds > before.latency.modelled_seconds
    assert compiled.overrides == {name: wider} and f"to {wider}: {name!r}" in after.notes[0]


@pytest.mark.parametrize(("base", "own"), [("int8", "float16"), ("float16", "int8")])
def test_overriding_every_layer_is_compiling_at_that_precision(base, own):
    overrides = dict.fromkeys(["first", "second", "third"], own)
    mixed = compile_on(None, perceptron(), base, ROWS, overrides=overrides)
    whole = compile_on(None, perceptron(), own, ROWS)
    np.testing.assert_array_equal(mixed.run(ROWS[0]["x"]), whole.run(ROWS[0]["x"]))
    assert mixed.report(ROWS).latency == whole.report(ROWS).latency


def test_an_input_can_be_widened_and_a_type_that_the_profile_lacks_means_the_cpu():
    overrides = {"x": "w8a16", "third": "float32"}
    report = compile_on("edge-npu", perceptron(), "int8", ROWS, overrides=overrides).report(ROWS)
    assert {layer.name: layer.own_snr_db for layer in report.layers}["x"] > 80
    assert precisions(report) == {"first": "int8", "second": "int8", "third": None}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"overrides": {"dephtwise": "int8"}}, ValueError, "did you mean 'depthwise'"),
        ({"overrides": {"norm": "int8"}}, ValueError, "'norm', which was merged"),
        ({"overrides": {"conv": "fp16"}}, ValueError, r"overrides\['conv'\] is one of"),
        ({"overrides": ["conv"]}, TypeError, "a dict"),
        ({"overrides": {"conv": "int8"}}, ValueError, "'int8' needs typical inputs"),
        ({"calibrator": "kl"}, ValueError, "minmax, percentile, entropy"),
    ],
)
def test_wrong_options_are_named(options, error, words):
    with pytest.raises(error, match=words):
        compile_on(None, convolutional(), "float16", **options)


def spiked(peak):
    calibration = batches(4096, 16, count=4)
    calibration[0]["x"][0, 0] = peak
    return calibration


@pytest.mark.parametrize("calibrator", ["percentile", "entropy"])
def test_a_calibrator_that_ignores_an_outlier_serves_the_other_values_better(calibrator, capfd):
    model = affine(np.eye(16))
    plain = compile_on(None, model, "int8", spiked(100))
    trimmed = compile_on(None, model, "int8", iter(spiked(100)), calibrator=calibrator)
    assert snr_db(model, trimmed, ROWS) > snr_db(model, plain, ROWS) + 5
    assert calibrator in trimmed.report(ROWS).notes[0]
    assert capfd.readouterr() == ("", "")


def test_entropy_does_not_clip_tensors_of_which_it_saw_few_values():
    samples = batches(2, 3, 8, 8, count=8)
    compiled = compile_on(None, convolutional(), "int8", samples, calibrator="entropy")
    assert snr_db(convolutional(), compiled, samples) > 30


def test_the_percentile_is_onnx_runtimes():
    from onnxruntime.quantization.calibrate import HistogramCollector

    collector = HistogramCollector("percentile", False, 2048, 0, 99.999, "same")
    collector.collect({"x": [sample["x"] for sample in spiked(20)]})
    low, high, *_ = collector.compute_percentile()["x"]
    compiled = compile_on(None, affine(np.eye(16)), "int8", spiked(20), calibrator="percentile")
    assert compiled.encodings["x"].scale == pytest.approx((high - low) / 255, rel=0.005)


def test_tune_widens_only_the_layer_that_needs_it_and_can_be_repeated_by_compile():
    context = create_context(device_profile="mobile-npu")
    tuned = context.tune(outlying(), iter(ROWS), iter(ROWS), min_snr=25)
    assert (tuned.precision, tuned.overrides) == ("int8", {"second": "w8a16"})
    assert snr_db(outlying(), tuned, ROWS) >= 25
    again = context.compile(outlying(), tuned.precision, ROWS, overrides=tuned.overrides)
    assert again.report(ROWS) == tuned.report(ROWS)


def test_a_higher_goal_costs_more_and_is_met():
    context = create_context(device_profile="edge-npu")
    goals = -5, 25, 36
    reports = [context.tune(outlying(), ROWS, ROWS, min_snr=goal).report(ROWS) for goal in goals]
    assert all(r.outputs[0].snr_db >= goal for r, goal in zip(reports, goals, strict=True))
    times = [report.latency.modelled_seconds for report in reports]
    assert times[0] < times[1] < times[2]
    with pytest.raises(OperationError, match=r"even wholly at w8a16, where .* has \d+\.\d dB"):
        context.tune(outlying(), ROWS, ROWS, min_snr=60)
    assert context.memory_used == 0
    assert snr_db(outlying(), create_context().tune(outlying(), ROWS, ROWS, min_snr=60), ROWS) >= 60


def test_tune_takes_another_calibrator_if_that_is_enough():
    tuned = create_context().tune(affine(np.eye(16)), spiked(1000), ROWS, min_snr=25)
    assert (tuned.precision, tuned.overrides, tuned.calibrator) == ("int8", {}, "percentile")


def test_a_metric_judges_by_running_the_model():
    x = ROWS[0]["x"]
    labels = Model(outlying()).run(x)[0].argmax(1)

    def accuracy(model):
        return np.mean(model.run(x)[0].argmax(1) == labels)

    context = create_context()
    assert accuracy(context.compile(outlying(), "int8", ROWS)) < 0.9
    tuned = context.tune(outlying(), ROWS, ROWS, metric=lambda model: accuracy(model) >= 0.95)
    assert accuracy(tuned) >= 0.95 and tuned.precision == "int8"
    with pytest.raises(TypeError, match="must say whether the model is good enough"):
        context.tune(outlying(), ROWS, ROWS, metric=accuracy)
    with pytest.raises(ValueError, match="needs a goal"):
        context.tune(outlying(), ROWS, ROWS)


def test_a_mix_that_only_just_fails_on_the_device_gives_way_to_the_next_quickest():
    installed = []

    def metric(model):
        if isinstance(model, CompiledModel):
            installed.append(dict(model.overrides))
        return len(installed) != 1

    context = create_context(device_profile="edge-npu")
    tuned = context.tune(outlying(), ROWS, ROWS, min_snr=25, metric=metric)
    assert installed[0] == {"second": "w8a16"} != tuned.overrides
    assert tuned.precision == "int8" and context.memory_used == tuned.nbytes


PADDED = [{"x": s["x"], "mask": (np.arange(32) < 20 + i).astype(int)} for i, s in enumerate(ROWS)]
CLASSIFIER = from_text(
    "m (float[n, 16] x) => (float[n, 2] y) { a = Gemm(x, w, b)  y = Softmax(a) }",
    w=normal(16, 2) * np.float32([[3, 0]]),  # a channel with nothing but its bias
    b=np.float32([0, 2]),
)
EXPORTED = {
    "perceptron": (at_opset(perceptron(), 9), ROWS),
    "cnn": (convolutional(), batches(8, 3, 8, 8)),
    "attention": (attention(np.finfo(np.float32).min), PADDED),
    "classifier": (CLASSIFIER, ROWS),
    "branches": (
        at_opset(branching(), 16),
        [{**s, "rate": np.array(r)} for n, r in ((256, 16000), (8, 0)) for s in batches(32, n)],
    ),
}


@pytest.mark.parametrize("precision", [*PRECISIONS[1:], "mixed"])
@pytest.mark.parametrize("name", EXPORTED)
def test_an_export_is_standard_and_onnx_runtime_gives_the_reported_error(tmp_path, name, precision):
    (model, samples), path = EXPORTED[name], tmp_path / "out.onnx"
    overrides = {}
    if precision == "mixed":
        precision, layers = "int8", compile_on(None, model, "int8", samples).report(samples).layers
        overrides = {layers[0].name: "w8a16", layers[1].name: "float16"}
    compiled = compile_on(None, model, precision, samples, overrides=overrides)
    compiled.export(path)

    onnx.checker.check_model(path, full_check=True)
    assert [opset.domain for opset in onnx.load(path).opset_import] == [""]
    exported, report = Model(path), compiled.report(samples)
    assert (exported.inputs, exported.outputs) == (compiled.inputs, compiled.outputs)
    assert snr_db(model, exported, samples) == pytest.approx(report.outputs[0].snr_db, abs=1)
    if precision != "float16" and not overrides:
        again = compile_on(None, path, "as-is").report(samples)
        assert again.npu_share == 1
        assert again.latency.modelled_npu_seconds == pytest.approx(
            report.latency.modelled_npu_seconds, rel=0.05
        )


def test_an_export_holds_integers_and_never_half_a_file(tmp_path):
    compiled = compile_on(None, affine(normal(256, 256)), "int8", batches(1, 256))
    compiled.export(tmp_path / "out.onnx")
    assert 256 * 256 < (tmp_path / "out.onnx").stat().st_size < 1.1 * 256 * 256
    with pytest.raises(OSError, match="folder does not exist"):
        compiled.export(tmp_path / "absent" / "out.onnx")
    compiled.destroy()
    with pytest.raises(InvalidStateError):
        compiled.export(tmp_path / "late.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["out.onnx"]
