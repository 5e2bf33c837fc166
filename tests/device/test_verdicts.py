"""What a report says first, what is rewritten, and what a run warns of."""

import numpy as np
import pytest
from support.onnx_models import affine, counting, from_text
from support.whole_models import batches, branching, compile_on, normal, perceptron, places, snr_db

import dflow as df
from dflow.device import DeviceProfile, create_context

ROWS = batches(32, 16)
NUMBERS = {
    name: np.array(value, np.float32)
    for name, value in {"zero": 0, "two": 2, "three": 3, "six": 6, "sixth": 1 / 6, "k": 255}.items()
}


def pointwise(body):
    signature = "m (float[n, 16] x) => (float[n, 16] y)"
    return from_text(f"{signature} {{ {body} }}", w=normal(16, 16), b=normal(16) + 4, **NUMBERS)


def test_a_model_of_which_nothing_is_placed_says_so_first(caplog):
    report = compile_on("edge-npu", perceptron(), "float16").report(ROWS)
    problem = "nothing is computed on the NPU at float16: the profile has no float16"
    assert report.problems == (problem,)
    assert str(report).startswith(f"FAILS: {problem}")
    assert report.npu_share == 0
    assert problem in caplog.text


def test_moving_data_on_the_npu_does_not_count_as_placing():
    model = pointwise("t = Transpose(x)  s = Selu(t)  y = Transpose(s)")
    assert "no operator for Selu" in compile_on(None, model, "float16").report(ROWS).problems[0]


@pytest.mark.parametrize(
    ("body", "value", "words"),
    [
        ("s = Mul(x, x)  y = Sqrt(s)", 300, "became infinite or NaN; 's' adds most"),
        ("s = Mul(x, x)  y = Sqrt(s)", 1e-5, "its error is as large as its values"),
        ("y = Sqrt(x)", -1, "NaN even in float32"),
    ],
)
def test_a_lost_output_is_said_first(body, value, words):
    compiled = compile_on(None, pointwise(body), "float16")
    (problem,) = compiled.report([{"x": np.full((1, 16), value, np.float32)}]).problems
    assert problem.startswith("the output 'y' is lost") and words in problem
    assert not compiled.report([{"x": np.abs(ROWS[0]["x"])}]).problems


def test_the_npus_share_goes_by_multiply_adds():
    model = from_text(
        """m (float[n, 16] x) => (float[n, 16] y) {
            a = Gemm(x, v)  b = Selu(a)  c = Selu(b)  y = Einsum<equation="ij,jk->ik">(c, w)
            unused = Identity(x)
        }""",
        v=normal(16, 48),
        w=normal(48, 16),
    )
    assert compile_on(None, model, "float16").report(ROWS).npu_share == 0.5


def test_a_classifier_has_its_top_1_agreement_and_the_shapes_are_given():
    samples = [{"x": [[1, 2], [1, 1.0001], [3, 2]]}, {"x": [[0, 1]]}]  # float16 ties the second
    report = compile_on(None, affine(np.eye(2)), "float16").report(samples)
    assert report.outputs[0].top1_agreement == 0.75
    assert "top-1 agreement" in str(report) and "Inputs: 'x' up to [3, 2]" in str(report)
    one = compile_on(None, affine(np.ones((2, 1))), "float16").report(samples)
    assert one.outputs[0].top1_agreement is None and "top-1" not in str(one)


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("y = Div(x, k)", ["Div"]),
        ("y = Div(x, b)", ["Div"]),
        ("y = Pow(x, two)", ["Pow"]),
        ("y = HardSigmoid(x)", ["HardSigmoid"]),
        ("h = MatMul(x, w)  y = Add(h, b)", ["MatMul+Add"]),
        ("a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)", ["hard_swish"]),
        ("a = Add(three, x) c = Clip(a, zero, six) d = Div(c, six) y = Mul(d, x)", ["hard_swish"]),
        (
            "a = Add(x, three) c = Clip(a, zero, six) m = Mul(c, x) y = Mul(m, sixth)",
            ["hard_swish"],
        ),
        (
            "a = Add(x, two) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)",
            ["Add+Clip", "Div", "Mul"],
        ),
    ],
)
def test_what_chips_compilers_rewrite_stays_on_a_microcontroller(body, kinds):
    compiled = compile_on("micro-npu", pointwise(body), "int8", ROWS, strict=True)
    report = compiled.report(ROWS)
    assert sorted(layer.kind for layer in report.layers if layer.kind != "input") == kinds
    assert report.latency.launches == 1
    assert snr_db(pointwise(body), compiled, ROWS) > 28


@pytest.mark.parametrize(
    "body", ["[it] y = Div(k, x)", "[it] y = Pow(x, six)", "[it] y = Pow(two, x)"]
)
def test_what_cannot_be_rewritten_still_falls_back(body):
    assert (
        places(compile_on("micro-npu", pointwise(body), "int8", ROWS).report(ROWS))["it"] == "cpu"
    )


@pytest.mark.parametrize(
    ("shape", "body", "kernel", "reason"),
    [
        ((2,) * 7, "y = Mul(x, x)", 1, "more than the device's 4 axes"),
        ((1, 1, 72, 72), "y = Conv(x, w)", 71, "kernel spans 71×71"),
        ((1, 1, 72, 72), "y = Conv<dilations=[1, 32]>(x, w)", 3, "kernel spans 3×65"),
        ((1, 1, 72, 72), "y = Conv<strides=[9, 9]>(x, w)", 3, "stride is 9×9"),
    ],
)
def test_a_profiles_limits_send_an_operator_to_the_cpu(shape, body, kernel, reason):
    signature = f"m (float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y)"
    model = from_text(f"{signature} {{ {body} }}", w=normal(1, 1, kernel, kernel))
    samples = batches(*shape, count=1)
    assert reason in compile_on("micro-npu", model, "int8", samples).report(samples).problems[0]
    assert not compile_on("edge-npu", model, "int8", samples).report(samples).problems


HIDDEN = pointwise("[square] s = Mul(x, x)  y = Reciprocal(s)")  # its results stay finite


@pytest.mark.parametrize("options", [{}, {"batch": df.DynamicBatch(2)}])
def test_a_node_that_overflows_float16_warns_once_and_names_the_layer(caplog, options):
    shape = (16,) if options else (1, 16)
    with df.FlowGraph([df.model(HIDDEN, device="npu", **options)(df.FlowData())]) as graph:
        graph(np.full(shape, 3, np.float32))
        assert not caplog.records
        for _ in range(3):
            assert not np.any(graph(np.full(shape, 300, np.float32)))
    (record,) = caplog.records
    assert "overflows float16 at 'square', which reaches 9e+04" in record.getMessage()


@pytest.mark.parametrize("process", [False, True])
def test_an_overflow_within_a_branch_of_a_dispatch_is_seen(caplog, process):
    with create_context(compiler_process=process) as context:
        compiled = context.compile(branching())
        x, y = (context.create_tensor("float32", (1, n), True, True) for n in (8, 16))
        context.write_tensor(x, np.full((1, 8), 6e4, np.float32))
        rate = context.create_tensor("int64", ())
        context.dispatch(compiled, {"x": x, "rate": rate}, {"y": y})
        assert np.isinf(context.read_tensor(y)).any()
    assert "overflows float16 at 'small'" in caplog.text


def test_an_infinity_that_float32_has_too_is_no_overflow(caplog):
    compiled = compile_on(None, pointwise("y = Log(x)"), "float16")
    assert np.isinf(compiled.run(np.zeros((1, 16), np.float32))[0]).all()
    assert not caplog.records


@pytest.mark.parametrize(("launch_seconds", "warnings"), [(1e-6, 1), (0.5, 0)])
def test_a_pace_that_cannot_be_kept_warns_once(caplog, launch_seconds, warnings):
    model = from_text("m (float[1] x) => (float[1] y) { y = Abs(x) }")
    with create_context(
        device_profile=DeviceProfile(launch_seconds=launch_seconds), pace=True
    ) as c:
        compiled = c.compile(counting() if warnings else model, "float32")
        for _ in range(1 + 2 * warnings):
            compiled.run(*([[20_000], [0]] if warnings else [[0]]))
    assert caplog.text.count("pace=True cannot keep the modelled time") == warnings
