"""Each program in programs/ is written as for CANN DataFlow, and checks its own results."""

from pathlib import Path

import pytest
from support.cann import run, write

import dflow as df

PROGRAMS = Path(__file__).with_name("programs")
WITH_EXTRAS = ("tensorflow_model", "mindspore_model", "torch_models")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.extras] if path.stem in WITH_EXTRAS else [])
        for path in sorted(PROGRAMS.glob("*.py"))
    ],
)
def test_a_dataflow_program_runs_unchanged(name):
    run(PROGRAMS / f"{name}.py")


def test_the_log_goes_to_standard_output_at_the_level_of_the_environment(monkeypatch):
    monkeypatch.setenv("ASCEND_GLOBAL_LOG_LEVEL", "1")
    script = "from dataflow.utils import log; log.debug('hidden'); log.info('shown %d', 1)"
    result = run(write("main.py", script))
    assert result.stdout.startswith("[INFO] DATAFLOW") and result.stdout.endswith(" shown 1\n")


@pytest.mark.parametrize(("file", "words"), [("net.air", "MINDIR"), ("net.om", "ONNX")])
def test_a_file_for_ascend_alone_is_refused_with_what_to_export(file, words):
    node = df.GraphProcessPoint(df.Framework.MINDSPORE, write(file, b"any")).fnode(1, 1)
    with pytest.raises(df.GraphError, match=f"{file}.*{words}"):
        df.FlowGraph([node(df.FlowData())]).start()
