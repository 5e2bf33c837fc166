"""Each program in programs/ runs C++ UDFs as for CANN DataFlow, and checks its own results."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.cann import run
from support.released_headers import unpack_version_1

import dflow as df

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"
NAMES = sorted(path.stem for path in PROGRAMS.glob("[a-z]*.py"))


def one_call(name, number=0, params=None, **function):
    arguments = [{"func_name": name, **function}, params or {}, number]
    return run(PROGRAMS / "_one_call.py", json.dumps(arguments))


@pytest.fixture(scope="module")
def released_workspace(tmp_path_factory):
    folder = shutil.copytree(HERE / "workspace", tmp_path_factory.mktemp("v1") / "workspace")
    unpack_version_1(folder / "v1/include")
    cmake = folder / "CMakeLists.txt"
    cmake.write_text(cmake.read_text().replace("${ASCEND}/include", "v1/include"))
    with open(folder / "common.h", "a") as file:
        file.write("#ifdef DFLOW_FLOW_FUNC_ATTR_VALUE_H\n#error these are later headers\n#endif\n")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_library_built_against_the_released_headers_runs(name, released_workspace, monkeypatch):
    monkeypatch.setenv("UDF_WORKSPACE", str(released_workspace))
    run(PROGRAMS / f"{name}.py")


@pytest.mark.parametrize("name", NAMES)
def test_a_program_with_cpp_udfs_runs_unchanged(name):
    result = run(PROGRAMS / f"{name}.py")
    assert result.stderr.count("\n") == result.stderr.count("closure 'absent'"), result.stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("fail", 1), "function 'fail': it threw std::runtime_error: the sensor is cold"),
        (("fail", 2), "it threw FlowFunc::Unusual"),
        (("fail", 3), "exception -7 with context 42, and the graph does not catch"),
        (("fail", 4), "function 'fail': it returned 9900004, not 0"),
        (("fail", 0, {"throws": True}), "std::invalid_argument: no weights at 100%s"),
        (("add",), "Init of 'add' returned 164001, not 0; the init param 'scale' is not set"),
        (("add", 0, {"scale": 1}), "the init param 'scale' has another type"),
        (("ad",), "'ad' is not registered; the library registers .*'add'"),
        (("twice",), "'twice' is registered 2 times"),
        (("endless",), "it takes queues, so its stream_input must be true"),
    ],
)
def test_a_failure_is_told_in_the_words_of_the_udf(call, words):
    result = one_call(*call)
    assert result.stdout == f"code {df.errors.FAILED}\n"
    assert re.search(f"node 'mine'.*{words}", result.stderr), result.stderr


@pytest.mark.parametrize(("level", "first"), [("0", 0), ("2", 2), ("", 3)])
def test_the_log_macros_write_at_the_level_of_the_environment(monkeypatch, level, first):
    monkeypatch.setenv("ASCEND_GLOBAL_LOG_LEVEL", level)
    output = one_call("logs").stdout
    texts = ["debug", "info", "warn 5%", "error " + "x" * 5000, "run error"]
    found = re.findall(r"\[single\.cpp:\d+\] (.*)", output)
    assert found == [*texts[first:], "destroyed mine", "at exit"]
    assert re.search(r"^\[ERROR\] DATAFLOW .*device 0.*\] run error$", output, re.MULTILINE)
