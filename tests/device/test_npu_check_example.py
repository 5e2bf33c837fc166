"""docs/examples/npu_check.py, on its two real models."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.whole_models import PRECISIONS

ROOT = Path(__file__).parents[2]


def run_example(model):
    """The score and the memory at each precision, and all that was printed."""
    command = [sys.executable, ROOT / "docs/examples/npu_check.py", model]
    text = subprocess.check_output(command, text=True)
    rows = [row for row in map(str.split, text.splitlines()) if row and row[0] in PRECISIONS]
    assert [row[2] for row in rows] == ["0"] * len(PRECISIONS)  # nothing falls back
    scores = {row[0]: float(row[1]) for row in rows}
    return scores, {row[0]: int(row[3].replace(",", "")) for row in rows}, text


def test_the_digits_classifier_keeps_its_held_out_accuracy_at_each_precision():
    accuracy, memory, text = run_example("digits")
    assert min(accuracy.values()) > 0.95
    assert memory["float32"] > memory["float16"] > memory["int8"] > memory["w4a16"]
    assert "the layer that adds most error first" in text


@pytest.mark.extras
@pytest.mark.timeout(600)
def test_minilm_needs_16_bit_activations():
    cosine, memory, text = run_example("minilm")
    assert min(cosine["float32"], cosine["float16"], cosine["w8a16"]) > 0.995
    assert 0.7 < cosine["int8"] < cosine["w8a16"] - 0.01
    assert memory["int8"] == pytest.approx(memory["float32"] / 4, rel=0.05)
    assert "attention masks were narrowed" in text


@pytest.mark.extras
@pytest.mark.timeout(600)
def test_tuning_mends_minilm_with_most_layers_left_at_int8(tmp_path):
    command = [sys.executable, ROOT / "docs/examples/npu_check.py", "minilm", "--tune", "out.onnx"]
    text = subprocess.check_output([*command, "--profile", "qcs6490"], text=True, cwd=tmp_path)
    changed, tuned, exported = map(str.split, text.splitlines()[-3:])
    assert int(changed[0]) < int(changed[2]) / 2 and changed[-1] == "int8"
    assert min(float(tuned[1]), float(exported[1])) >= 0.99
