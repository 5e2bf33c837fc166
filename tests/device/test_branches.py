"""The branch of an If that is taken is placed, rounded and timed."""

import numpy as np
import pytest
from support.onnx_models import counting, from_text
from support.whole_models import batches, branching, compile_on, normal, places, snr_db

from dflow.device import create_context, events

WIDE = [{**sample, "rate": np.array(16000)} for sample in batches(32, 256)]
NARROW = [{**sample, "rate": np.array(8000)} for sample in batches(32, 8)]


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_only_the_branch_that_is_taken_counts(precision):
    compiled = compile_on(None, branching(), precision, WIDE + NARROW)
    wide, narrow, both = map(compiled.report, (WIDE, NARROW, WIDE + NARROW))
    assert (places(wide)["big"], places(wide)["small"]) == ("npu", "folded")
    assert (places(narrow)["big"], places(narrow)["small"]) == ("folded", "npu")
    assert "small" not in [layer.name for layer in wide.layers]
    assert (wide.npu_share, wide.latency.launches, wide.problems) == (1, 1, ())
    times = [each.latency.modelled_npu_seconds for each in (wide, narrow, both)]
    assert times[0] > 5 * times[1] and times[2] == pytest.approx((times[0] + times[1]) / 2)
    for samples, report in (WIDE, wide), (NARROW, narrow):
        measured = snr_db(branching(), compiled, samples)
        assert measured > 28
        assert min(report.outputs[0].snr_db, 100) == pytest.approx(min(measured, 100), abs=0.01)


def test_a_branch_that_calibration_never_took_runs_on_the_cpu():
    compiled = compile_on(None, branching(), "int8", WIDE)
    (small,) = (each for each in compiled.report(NARROW).operators if each.name == "small")
    assert (small.place, small.reason) == ("cpu", "no calibration sample took its branch")
    assert snr_db(branching(), compiled, NARROW) > 30


def test_a_dispatch_is_timed_by_the_branch_that_it_takes():
    model = from_text(
        """m (float[32, 16] x, bool flag) => (float[32, 16] y) {
            y = If(flag) <then_branch = yes () => (float[32, 16] t) { t = MatMul(x, w) },
                          else_branch = no () => (float[32, 16] e) { e = Neg(x) }>
        }""",
        w=normal(16, 16),
    )
    compiled, seen = create_context().compile(model), []
    events.listeners.append(seen.append)
    try:
        for flag in (True, False, True):
            compiled.run(normal(32, 16), flag)
            latency = compiled.report([{"x": normal(32, 16), "flag": flag}]).latency
            dispatch = [event for event in seen if event.kind == "dispatch"][-1]
            expected = latency.modelled_seconds - latency.modelled_transfer_seconds
            assert dispatch.modelled_seconds == pytest.approx(expected)
    finally:
        events.listeners.remove(seen.append)


@pytest.mark.parametrize("precision", ["float16", "w8a16"])
def test_nested_branches_see_outer_tensors_and_may_be_chosen_by_the_data(precision):
    model = from_text(
        """m (float[n, 16] x, bool flag) => (float[n, 16] y) {
            [before] a = MatMul(x, w)
            [relu] b = Relu(a)
            [branch] c = If(flag) <
                then_branch = yes () => (float[n, 16] t) {
                    total = ReduceSum<keepdims=0>(x)
                    positive = Greater(total, zero)
                    [inner] t = If(positive) <
                        then_branch = up () => (float[n, 16] r) { [product] r = MatMul(a, w) },
                        else_branch = down () => (float[n, 16] r) { [root] r = Abs(a) }>
                },
                else_branch = no () => (float[n, 16] e) { [negate] e = Neg(b) }>
            [after] y = Add(c, b)
        }""",
        w=normal(16, 16),
        zero=np.array(0, np.float32),
    )
    samples = [
        {"x": normal(32, 16) + shift, "flag": np.array(flag)}
        for flag, shift in ((True, 1), (True, -1), (False, 0))
    ]
    compiled = compile_on(None, model, precision, samples)
    assert snr_db(model, compiled, samples) > 35
    found = places(compiled.report(samples))
    assert {found[name] for name in ("before", "product", "root", "negate", "after")} == {"npu"}
    assert found["branch"] == found["inner"] == "cpu"
    assert compiled.report(samples[:1]).latency.launches == 3


def test_rounding_that_changes_the_branch_shows_in_the_output():
    model = from_text(
        """m (float x) => (float y) {
            a = Abs(x)  above = Greater(a, one)
            y = If(above) <then_branch = yes () => (float t) { t = Exp(a) },
                           else_branch = no () => (float e) { e = Neg(a) }>
        }""",
        one=np.array(1, np.float32),
    )
    report = compile_on(None, model, "float16").report([{"x": 1.0001}])
    assert report.outputs[0].max_abs_error == pytest.approx(np.e + 1, abs=0.01)


def test_a_network_within_a_loop_is_not_passed_off_as_placed():
    report = compile_on(None, counting(), "float16").report([{"turns": [2], "x": [0]}])
    assert "a loop runs on the CPU" in report.problems[0]
