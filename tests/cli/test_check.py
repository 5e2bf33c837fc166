"""`dflow check`."""

import json

import numpy as np
import onnx
import pytest
from support.onnx_models import from_text
from support.whole_models import attention, branching, compile_on, normal, perceptron, stack

from dflow.device import DeviceProfile, create_context

ROWS = normal(6, 16)
LINES = [json.dumps({"x": row.tolist()}) for row in ROWS]


@pytest.fixture(autouse=True)
def model(folder):
    (folder / "m.onnx").write_bytes(perceptron())


def test_without_data_it_reports_on_random_inputs_and_says_so(dflow):
    status, output, _ = dflow("check m.onnx")
    assert status == 0 and "6 on the NPU" in output and "inputs were random" in output


def test_every_form_of_data_gives_the_librarys_report(dflow, folder):
    samples = [{"x": row[None]} for row in ROWS]
    with create_context(device_profile="edge-npu") as context:
        expected = context.compile(folder / "m.onnx", "int8", samples).report(samples).to_dict()
    np.save("rows.npy", ROWS)
    np.save("doubles.npy", np.asfortranarray(ROWS[:, None].astype(">f8")))
    np.savez_compressed("named.npz", x=ROWS, labels=np.arange(6))
    (folder / "lines.jsonl").write_text("\r\n\r\n".join(LINES), "utf-16")
    for name in "rows.npy", "doubles.npy", "named.npz", "lines.jsonl":
        options = f"--precision int8 --device-profile edge-npu --calibration {name}"
        report = json.loads(dflow(f"check m.onnx {options} --samples {name} --json").output)
        assert report == json.loads(json.dumps(expected)), name


def test_a_model_that_does_not_fit_fails(dflow, folder):
    (folder / "tiny.json").write_text(DeviceProfile(memory_bytes=100).to_json())
    outcome = dflow("check m.onnx --device-profile tiny.json")
    assert outcome.status == 1 and "memory" in (outcome.output + outcome.errors).lower()


@pytest.mark.parametrize(
    "second, words",
    [
        ('{"x": [1, 2]}', ["shape (1, 2)"]),
        ('{"y": 1, "z": 2}', ["inputs are ['x']"]),
        (json.dumps([float("nan")] * 16), ["NaN"]),
        (json.dumps([None] * 16), ["null"]),
        (json.dumps(["1"] * 16), ["text"]),
    ],
)
def test_a_bad_sample_is_named_by_its_line(dflow, folder, second, words):
    (folder / "c.jsonl").write_text(f"{LINES[0]}\n{second}\n")
    dflow("check m.onnx --precision int8 --calibration c.jsonl").refused(1, "line 2", *words)


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("absent.onnx", 1, ["does not exist"]),
        ("graphs.py", 1, ["not an ONNX model"]),
        ("m.onnx --precision int7", 2, ["int8"]),
        ("m.onnx --precision int8", 2, ["--calibration"]),
        ("m.onnx --samples graphs.py", 2, [".npy, .npz or .jsonl"]),
        ("m.onnx --samples empty.npy", 1, ["no samples"]),
        ("m.onnx --samples cut.npz", 1, ["damaged"]),
        ("m.onnx --device-profile tpu", 1, ["edge-npu"]),
        ("m.onnx --precision as-is", 1, ["not quantized"]),
        ("m.onnx --shape y=1,16", 2, ["no input 'y'"]),
        ("m.onnx --shape x=1,17", 2, ["['n', 16]"]),
        ("m.onnx --shape x=0,16", 2, ["NAME=1,3,320,320"]),
        ("m.onnx --shape x=999999999,16", 2, ["limit"]),
        ("m.onnx --min-npu-share 90", 2, ["0.9 or 90%"]),
        ("m.onnx --min-snr nan", 2, ["decibels"]),
        ("m.onnx --max-latency 5min", 2, ["5ms"]),
        ("m.onnx --html m.onnx", 2, ["would replace"]),
        ("m.onnx --html absent/page.html", 1, ["folder does not exist"]),
    ],
)
def test_what_cannot_be_checked_is_refused(dflow, folder, line, status, words):
    np.save("empty.npy", ROWS[:0])
    np.savez("cut.npz", x=ROWS)
    (folder / "cut.npz").write_bytes((folder / "cut.npz").read_bytes()[:200])
    dflow(f"check {line}").refused(status, *words)


def checked(dflow, options):
    status, output, _ = dflow(f"check {options} --json")
    return status, json.loads(output)


def test_the_default_precision_suits_the_profile_and_the_model(dflow, folder):
    assert checked(dflow, "m.onnx --device-profile mobile-npu")[1]["precision"] == "float16"
    compile_on(None, perceptron(), "int8", [{"x": ROWS}]).export(folder / "q.onnx")
    for name, precision in ("m", "int8"), ("q", "as-is"):
        status, report = checked(dflow, f"{name}.onnx --device-profile edge-npu")
        assert (status, report["precision"], report["npu_share"]) == (0, precision, 1)


def test_nothing_placed_and_a_lost_output_are_said_first_and_fail(dflow):
    status, output, _ = dflow("check m.onnx --device-profile edge-npu --precision float16")
    assert status == 1 and output.startswith("FAILS: nothing is computed on the NPU")
    np.save("huge.npy", ROWS * 1e6)
    status, output, _ = dflow("check m.onnx --samples huge.npy")
    assert status == 1 and output.startswith("FAILS: the output 'y' is lost")


def test_a_shape_is_printed_and_timed_and_a_guess_is_called_one(dflow, folder):
    (folder / "d.onnx").write_bytes(stack(3, "side", 1))
    assert "Inputs: 't0' [1, 3, 224, 224] (a guess)" in dflow("check d.onnx").output
    given = dflow("check d.onnx --shape t0=1,3,32,32").output
    assert "Inputs: 't0' [1, 3, 32, 32]\n" in given and "guess" not in given
    small, large = (checked(dflow, f"d.onnx --shape 1,3,{n},{n}")[1]["latency"] for n in (32, 64))
    assert large["modelled_npu_seconds"] > 3.9 * small["modelled_npu_seconds"]
    np.save("small.npy", normal(2, 3, 8, 8))
    dflow("check d.onnx --shape t0=1,3,32,32 --samples small.npy").refused(1, "(1, 3, 8, 8)")


@pytest.mark.parametrize("height", [48, 32, 1])
def test_a_picture_of_one_pixel_is_the_last_guess_and_is_called_too_small(dflow, folder, height):
    signature = "m (float[n, 3, h, w] x) => (float[n, 3, ?, 4] y)"
    model = from_text(f"{signature} {{ y = MatMul(x, v) }}", v=normal(height, 4))
    (folder / "r.onnx").write_bytes(model)
    output = dflow("check r.onnx").output
    assert f"[1, 3, {height}, {height}] (a guess)" in output
    assert ("far too low" in output) == (height == 1)


def test_a_chip_that_leaves_most_of_the_work_to_the_cpu_is_not_called_ok(dflow, folder):
    model = from_text(
        """m (float[1, 16] x) => (float[1, 16] y) {
            a = Einsum<equation="ij,jk->ik">(x, w)  y = Tanh(a)
        }""",
        w=normal(16, 16) / 8,
    )
    (folder / "e.onnx").write_bytes(model)
    status, output, _ = dflow("check e.onnx --device-profile all")
    assert status == 0 and output.count("mostly CPU") == 8


def test_one_shape_settles_the_axes_of_that_name_in_other_inputs(dflow, folder):
    (folder / "a.onnx").write_bytes(attention(-1e4))
    _, mask = checked(dflow, "a.onnx --shape x=20,16")[1]["inputs"]
    assert (mask["shape"], mask["guessed"]) == ([20], False)


def test_a_number_that_chooses_a_branch_is_guessed_and_said(dflow, folder):
    (folder / "b.onnx").write_bytes(branching())
    status, report = checked(dflow, "b.onnx --shape x=1,256")
    assert status == 0 and "its value 16000 is a guess" in report["notes"][1]
    dflow("check b.onnx").refused(1, "guessed shapes", "--shape")


@pytest.mark.parametrize(
    ("gate", "met", "missed"),
    [
        ("--min-npu-share", "50%", "0.6"),
        ("--min-snr", "50", "90dB"),
        ("--max-latency", "0.2", "20us"),
    ],
)
def test_a_gate_decides_the_status(dflow, folder, gate, met, missed):
    model = from_text(
        """m (float[1, 16] x) => (float[1, 16] y) {
            a = MatMul(x, w)  y = Einsum<equation="ij,jk->ik">(a, w)
        }""",
        w=normal(16, 16),
    )
    (folder / "half.onnx").write_bytes(model)
    assert dflow(f"check half.onnx {gate} {met}").status == 0
    status, output, _ = dflow(f"check half.onnx {gate} {missed}")
    assert status == 1 and output.startswith("FAILS: ") and gate in output.splitlines()[0]


def test_all_compares_the_chips_as_each_would_report_alone(dflow):
    status, reports = checked(dflow, "m.onnx --device-profile all")
    assert status == 0 and [each["profile"] for each in reports] == DeviceProfile.shipped()[4:]
    for report in reports[:3]:
        assert report == checked(dflow, f"m.onnx --device-profile {report['profile']}")[1]
    quickest = min(reports, key=lambda each: each["latency"]["modelled_seconds"])
    limit = f"{1.01 * quickest['latency']['modelled_seconds']}s"
    status, output, _ = dflow(f"check m.onnx --device-profile all --max-latency {limit}")
    rows = [line.split() for line in output.splitlines() if line.endswith(("ok", "FAILS"))]
    assert status == 0 and [row[-1] for row in rows] == ["ok"] + 7 * ["FAILS"]
    assert rows[0][0] == quickest["profile"]
    status, output, _ = dflow("check m.onnx --device-profile all --min-snr 150")
    assert status == 1 and output.startswith("FAILS on every chip")


@pytest.mark.parametrize(("profile", "reports"), [("default", 1), ("all", 8)])
def test_the_page_has_two_bars_for_each_layer_and_names_stay_text(dflow, folder, profile, reports):
    model = onnx.load_from_string(perceptron())
    model.graph.node[0].name = '<script>"'
    onnx.save(model, folder / "m.onnx")
    assert dflow(f"check m.onnx --device-profile {profile} --html page.html").status == 0
    page = (folder / "page.html").read_text("utf-8")
    assert page.count('class="bar"') == reports * (1 + 3 * 2)  # the input takes no time
    assert "<script" not in page and "&lt;script&gt;&quot;" in page


def test_a_poor_ratio_fails_on_real_samples_but_is_only_doubted_on_random_ones(dflow, folder):
    model = from_text(
        "m (float[n, 16] x) => (float[n, 16] y) { a = Mul(x, large)  y = Sin(a) }",
        large=np.array(1000, np.float32),
    )
    (folder / "s.onnx").write_bytes(model)
    status, output, _ = dflow("check s.onnx --device-profile all")
    (row,) = (line for line in output.splitlines() if line.startswith("qcs6490"))
    assert status == 0 and row.endswith("doubtful") and "'y' may be lost" in output
    np.save("rows.npy", ROWS)
    assert dflow("check s.onnx --device-profile qcs6490 --samples rows.npy").status == 1
