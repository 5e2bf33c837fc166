"""`dflow check`."""

import json

import numpy as np
import pytest
from support.whole_models import normal, perceptron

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
    ],
)
def test_what_cannot_be_checked_is_refused(dflow, folder, line, status, words):
    np.save("empty.npy", ROWS[:0])
    np.savez("cut.npz", x=ROWS)
    (folder / "cut.npz").write_bytes((folder / "cut.npz").read_bytes()[:200])
    dflow(f"check {line}").refused(status, *words)
