"""The command as a whole, and `run`, `show` and `decode`."""

import numpy as np
import pytest
from support.commands import start
from support.graphs import ROOT, finish
from support.profiles import ChromeTrace

import dflow as df

GOLDEN = sorted((ROOT / "tests" / "data" / "golden" / "v1").glob("*.bin"))


def test_the_version_is_the_packages(dflow):
    assert dflow("--version") == (0, f"dflow {df.__version__}\n", "")


@pytest.mark.parametrize("command", ["run", "map", "show", "check", "decode"])
def test_each_command_has_help_and_refuses_wrong_use(dflow, command):
    assert command in dflow("--help").output
    outcome = dflow(f"{command} --help")
    assert outcome.status == 0 and outcome.output.startswith(f"usage: dflow {command}")
    dflow(command).refused(2, "required", f"dflow {command} --help")


@pytest.mark.parametrize("line", ["", "frobnicate", "show graphs:same --format png"])
def test_what_is_no_command_is_wrong_use(dflow, line):
    dflow(line).refused(2, "--help")


@pytest.mark.parametrize(
    "form, beginning",
    [("text", "graph "), ("mermaid", "flowchart"), ("dot", "digraph"), ("svg", "<svg")],
)
def test_show_draws_a_graph(dflow, form, beginning):
    status, output, _ = dflow(f"show graphs:inverse --format {form}")
    assert status == 0 and output.startswith(beginning)
    assert "invert" in output and "3 replicas" in output


@pytest.mark.parametrize(
    "target, status, words",
    [
        ("absent:graph", 1, ["no module 'absent'"]),
        ("absent.py:graph", 1, ["absent.py", "No such file"]),
        ("graphs:absent", 1, ["no 'absent'"]),
        ("graphs:number", 1, ["int", "not a FlowGraph"]),
        ("graphs:broken", 1, ["graphs.py, line", "no weights"]),
        ("graphs", 2, ["say which graph"]),
        (":graph", 2, ["names no module"]),
    ],
)
def test_a_graph_that_cannot_be_found_is_explained(dflow, target, status, words):
    dflow(f"show {target}").refused(status, *words)


def test_the_traceback_can_be_had(dflow):
    with pytest.raises(Exception, match="no weights") as caught:
        dflow("--traceback show graphs:broken")
    assert isinstance(caught.value.__cause__, RuntimeError)


def test_a_modules_only_graph_needs_no_name_and_any_locale_can_show_it(folder, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    source = "import dataflow as df, dflow\n"
    source += "graph = df.FlowGraph([dflow.pyflow(abs, name='é')(df.FlowData())])"
    (folder / "cann.py").write_text(source, "utf-8")
    status, output, errors = finish(start("show cann"))
    assert (status, errors) == (0, "") and "\\xe9" in output


def test_run_gives_the_script_its_arguments_and_profiles_it_even_if_it_fails(folder):
    (folder / "script.py").write_text(
        "import graphs, sys\nprint(sys.argv, graphs.inverse()(1)[0])\nsys.exit(3)"
    )
    status, output, errors = finish(start("run --profile out.json script.py --profile x"))
    assert (status, output) == (3, "['script.py', '--profile', 'x'] 1.0\n")
    assert "bottleneck is node 'invert'" in errors
    assert len(ChromeTrace(folder / "out.json").find(name="invert")) == 1


def test_a_script_that_profiles_itself_can_be_run_under_the_profiler(folder):
    (folder / "script.py").write_text(
        "import graphs, dflow\n"
        "dflow.enable_profiler('own')\ngraphs.inverse()(1)\ndflow.disable_profiler()"
    )
    status, _, errors = finish(start("run --profile out.html script.py"))
    assert status == 0, errors
    assert "invert" in (folder / "out.html").read_text("utf-8")


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("absent.py", 1, ["absent.py", "No such file"]),
        (".", 2, ["folder"]),
        ("--profile out.txt graphs.py", 2, [".html or .json"]),
        ("--profile absent/out.json graphs.py", 1, ["cannot be written"]),
    ],
)
def test_run_refuses_before_the_script_starts(dflow, line, status, words):
    dflow(f"run {line}").refused(status, *words)


def test_decode_lists_the_fields_and_the_elements(dflow, folder):
    info = df.FlowInfo(transaction_id=41)
    (folder / "m").write_bytes(df.FlowMsg(np.int16([[1, -2, 3]]), info).to_bytes())
    status, output, _ = dflow("decode m")
    rows = {row[2]: row[3] for line in output.splitlines() if len(row := line.split(None, 3)) == 4}
    assert status == 0 and "[[ 1 -2  3]]" in output
    assert (rows["transaction_id"], rows["shape"]) == ("41", "(1, 3)")
    assert "INT16" in rows["dtype"]


@pytest.mark.parametrize("stored", GOLDEN, ids=lambda path: path.stem)
def test_decode_reads_every_kind_of_message_and_refuses_it_cut_or_padded(dflow, folder, stored):
    data = stored.read_bytes()
    (folder / "m").write_bytes(data)
    status, output, errors = dflow("decode m --all")
    assert (status, errors) == (0, "") and "payload_size" in output
    for damaged in data[:-1], data[:70], data + b"\r\n":
        (folder / "m").write_bytes(damaged)
        dflow("decode m").refused(1, "not a valid message")


@pytest.mark.parametrize("data, cause", [(b"", "empty"), (b"\xef\xbb\xbfDFLW", "begins with")])
def test_decode_refuses_what_is_no_message(dflow, folder, data, cause):
    (folder / "m").write_bytes(data)
    dflow("decode m").refused(1, cause)
