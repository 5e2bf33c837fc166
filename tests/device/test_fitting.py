"""Profiles that are fitted to timings, and those of the real chips."""

import dataclasses
import functools

import numpy as np
import onnx
import pytest
from support.whole_models import compile_on, normal, perceptron, stack

from dflow.device import DeviceProfile, GraphBuilder, create_context

CHIP = dataclasses.replace(
    DeviceProfile.load("mobile-npu"),
    peak_ops={"float16": 3e11, "int8": 1.5e12},
    depthwise_ops=2e10,
    vector_ops=1e10,
    memory_bandwidth=5e9,
    transfer_bandwidth=1e9,
    launch_seconds=40e-6,
    layer_seconds=5e-6,
)
TIMED = [(8, 8, 2), (8, 8, 24), (128, 24, 2), (192, 2, 6), (32, 48, 3, 32), (4, 96, 1), (64, 16, 8)]
TIMED += [(64, 24, 6, 64)]


def latency(profile, form, precision):
    samples = [{"t0": normal(1, form[0], form[1], form[1])}]
    return compile_on(profile, stack(*form), precision, samples).report(samples).latency


@functools.cache
def measurements():
    return [
        (stack(*form), precision, 1e3 * latency(CHIP, form, precision).modelled_seconds)
        for form in TIMED
        for precision in ("float16", "int8")
    ]


@functools.cache
def fitted():
    return DeviceProfile.fit(measurements(), base="mobile-npu", name="mine")


@pytest.mark.parametrize("precision", ["float16", "int8"])
@pytest.mark.parametrize("form", [(96, 12, 5), (48, 32, 4, 48), (16, 8, 12)])
def test_a_fit_predicts_models_that_it_has_not_seen(form, precision):
    real, found = (
        latency(CHIP, form, precision).modelled_seconds,
        latency(fitted(), form, precision),
    )
    assert found.modelled_seconds == pytest.approx(real, rel=0.08)
    assert found.interval[0] < real < found.interval[1] < 2 * real
    assert found.unlike == ()


def test_a_fit_keeps_the_bases_abilities_and_survives_a_file(tmp_path):
    assert (fitted().name, fitted().operators) == ("mine", CHIP.operators)
    assert fitted().fitted["timings"] == 16
    (tmp_path / "mine.json").write_text(fitted().to_json())
    assert DeviceProfile.load(tmp_path / "mine.json") == fitted()


def test_one_wild_timing_hardly_moves_a_fit():
    (model, precision, time), *others = measurements()
    profile = DeviceProfile.fit([(model, precision, 5 * time), *others])
    real = latency(CHIP, (16, 8, 3), "int8").modelled_seconds
    assert latency(profile, (16, 8, 3), "int8").modelled_seconds == pytest.approx(real, rel=0.1)


def test_the_range_is_as_wide_as_the_timings_scatter():
    noise = np.exp(0.5 * np.resize([1, -1, -1, 1], 16))
    rows = [
        (m, p, time * factor) for (m, p, time), factor in zip(measurements(), noise, strict=True)
    ]
    assert DeviceProfile.fit(rows).fitted["spread"] > 1.6 > fitted().fitted["spread"]


@pytest.mark.parametrize(
    ("form", "precision", "words"),
    [
        ((16, 8, 3), "w8a16", "of its time is spent at w8a16"),
        ((4, 320, 1), "int8", "times as many bytes to transfer"),
        ((4, 2, 1), "int8", "as many multiply-adds"),
    ],
)
def test_a_model_unlike_those_timed_is_flagged_and_has_a_wider_range(form, precision, words):
    found = latency(fitted(), form, precision)
    assert any(words in reason for reason in found.unlike)
    assert found.interval[1] >= 2 * found.modelled_seconds


def test_other_operators_are_flagged_and_a_profile_that_was_not_fitted_has_no_range():
    samples = [{"x": normal(512, 16)}]
    report = compile_on(fitted(), perceptron(), "float16").report(samples)
    assert "operators that none of them has" in report.latency.unlike[0]
    assert "UNLIKE" in str(report)
    assert compile_on(CHIP, perceptron(), "float16").report(samples).latency.interval is None


def test_shapes_can_be_given_and_weights_left_out():
    rows = []
    for form in TIMED:
        model = onnx.load_from_string(stack(form[0], "side", *form[2:]))
        model.graph.initializer[0].ClearField("raw_data")
        for _, precision, time in (row for row in measurements() if row[0] == stack(*form)):
            shape = {"t0": (1, form[0], form[1], form[1])}
            row = {"model": model.SerializeToString(), "precision": precision, "shape": shape}
            rows.append({**row, "milliseconds": time})
    assert DeviceProfile.fit(rows, name="mine") == fitted()
    with pytest.raises(ValueError, match=r"measurements\[0\]: the input 't0' has dynamic axes"):
        DeviceProfile.fit([{**row, "shape": None} for row in rows])


@pytest.mark.parametrize(
    ("change", "base", "words"),
    [
        (lambda rows: [], "mobile-npu", "no measurements"),
        (lambda rows: rows[:4], "mobile-npu", "at least 3 models .* there are 2"),
        (lambda rows: [rows[0][:2]], "mobile-npu", r"measurements\[0\] needs a model"),
        (lambda rows: [(b"text", "int8", 1)], "mobile-npu", "not an ONNX model"),
        (lambda rows: [(rows[0][0], "int8", -1)], "mobile-npu", "positive number"),
        (lambda rows: [(rows[0][0], "fp16", 1)], "mobile-npu", "no precision 'fp16'"),
        (lambda rows: rows, "edge-npu", "has no float16; choose another base"),
    ],
)
def test_measurements_that_cannot_be_fitted_are_named(change, base, words):
    with pytest.raises(ValueError, match=words):
        DeviceProfile.fit(change(measurements()), base)


def test_each_real_chip_names_its_source_and_has_a_range():
    chips = [DeviceProfile.load(name) for name in DeviceProfile.shipped()[4:]]
    assert len(chips) == 8
    for chip in chips:
        samples = [{"t0": normal(1, 16, 32, 32)}]
        report = compile_on(chip, stack(16, 32, 4), "int8", samples, strict=True).report(samples)
        low, high = report.latency.interval
        assert low < report.latency.modelled_seconds < high
        assert chip.source in report.notes[-1]
        assert "Qualcomm AI Hub" in chip.source or "MLPerf" in chip.source


@pytest.mark.parametrize("groups", [1, 32])
def test_a_builders_convolution_takes_as_long_as_a_whole_models_on_a_chip(groups):
    with create_context(device_profile="snapdragon-8-gen3") as context:
        builder, channels = GraphBuilder(context), 32 if groups > 1 else 40
        x = builder.input("x", "float16", [1, channels, 64, 64])
        filters = builder.constant(np.ones((channels, channels // groups, 3, 3), np.float16))
        graph = builder.build({"y": builder.conv2d(x, filters, padding=[1] * 4, groups=groups)})
        whole = latency(context.profile, (channels, 64, 1, groups), "float16")
        assert graph._program._work.seconds == pytest.approx(whole.modelled_npu_seconds)
