"""`dflow map --resume` and `--retry-failed`."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support.commands import start
from support.graphs import ROOT, finish, until
from support.jobs import lines
from support.onnx_models import affine

import dflow as df
from dflow.cli import destinations
from dflow.records.checkpoints import WorkFolder

COUNT = 300  # of which 13, 113 and 213 always fail
OUTPUTS = ["jsonl", "csv", "parquet", "npy", "csv.gz"]


@pytest.fixture(autouse=True)
def table(folder):
    df.write(({"id": f"#{n}", "n": n} for n in range(COUNT)), "in.csv")


def job(output="out.jsonl", graph="noted", source="in.csv"):
    return f"map work:{graph} {source} --column n -o {output}" + " --keep id" * (
        "npy" not in output
    )


def set_faults(**faults):
    """Also forgets the calls so far."""
    Path("calls").write_text("")
    Path("faults").write_text("".join(f"{n} {how}\n" for how, ns in faults.items() for n in ns))


def calls():
    return list(map(int, Path("calls").read_text().split()))


def content(path):
    return np.load(path).tobytes() if path.endswith(".npy") else list(df.read(path))


def done(output="out.jsonl"):
    found = sorted(Path(f"{output}.dflow").glob("*/progress.json"))
    return json.loads(found[-1].read_text())["items"] if found else 0


def stopped(dflow, line, at=250):
    """Leaves the work on the items up to `at`, which fails."""
    set_faults(fail=[at])
    outcome = dflow(f"{line} --max-failures {len(range(13, at, 100))}")
    assert outcome.status == 1 and "stopped" in outcome.errors, outcome
    set_faults(fail=[at])
    return outcome


@pytest.mark.parametrize(
    "number, ending",
    [(signal.SIGINT, "jsonl"), (signal.SIGTERM, "npy"), (signal.SIGKILL, "parquet")],
)
def test_a_killed_job_goes_on_and_reruns_nothing(dflow, folder, number, ending):
    dflow(job(f"whole.{ending}") + " --errors whole.errors")
    line = job(f"out.{ending}") + " --errors out.errors"
    set_faults(stall=[270])
    process = start(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    until(lambda: done(f"out.{ending}") == 270)  # though it never gets another result
    dflow(line).refused(1, "another job is writing")
    process.send_signal(number)
    status, _, errors = finish(process)
    if number != signal.SIGKILL:
        assert status == 130 and f"270 items is kept in out.{ending}.dflow" in errors
    assert not (folder / f"out.{ending}").exists()
    set_faults()
    assert "297 results" in dflow(f"{line} --resume").errors
    assert calls() == list(range(270, COUNT))
    assert content(f"out.{ending}") == content(f"whole.{ending}")
    assert lines(folder / "out.errors") == lines(folder / "whole.errors")


@pytest.mark.parametrize("source", ["in.csv", "in.parquet", "in.jsonl.gz"])
@pytest.mark.parametrize("ending", OUTPUTS)
def test_a_resumed_job_ends_as_an_unbroken_one_whatever_was_half_written(dflow, ending, source):
    df.write(df.read("in.csv"), source)
    line = job(f"out.{ending}", source=source)
    stopped(dflow, line, at=120)
    for name in "results", "failures.jsonl":
        with open(f"out.{ending}.dflow/1/{name}", "ab") as file:
            file.write(b'\xff{"half')
    assert "stopped" in dflow(f"{line} --resume --max-failures 0").errors
    set_faults()
    assert dflow(f"{line} --resume").status == 1 and calls() == list(range(214, COUNT))
    set_faults(fail=[120])
    dflow(job(f"whole.{ending}", source=source))
    assert content(f"out.{ending}") == content(f"whole.{ending}")


def test_a_generator_goes_on_at_an_item_and_repeats_no_result(dflow):
    line = job(graph="thrice")
    set_faults(fail=[250])
    assert "stopped" in dflow(f"{line} --max-failures 0").errors
    dflow(job("whole.jsonl", "thrice"))
    set_faults(fail=[250])
    dflow(f"{line} --resume")
    assert content("out.jsonl") == content("whole.jsonl") and min(calls()) == 250
    dflow(f"{line} --retry-failed").refused(1, "'thrice'", "df.gather")


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_a_job_goes_on_after_a_write_has_failed(dflow, ending):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000))

    status, _, errors = finish(start(job(f"out.{ending}"), preexec_fn=limit))
    assert status == 1 and "--resume" in errors and f"out.{ending}: File too large" in errors
    kept = done(f"out.{ending}")
    set_faults()
    dflow(job(f"out.{ending}") + " --resume")
    assert kept > 0 and calls() == list(range(kept, COUNT))
    dflow(job(f"whole.{ending}"))
    assert content(f"out.{ending}") == content(f"whole.{ending}")


def test_a_disk_that_fills_at_the_very_end_costs_no_item(dflow, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(destinations, "write_out", full)
        assert "300 items is kept" in dflow(job("out.parquet")).errors
    set_faults()
    dflow(job("out.parquet") + " --resume")
    assert calls() == [] and len(content("out.parquet")) == COUNT


def replace_in(name, old, new):
    before = os.stat(name)
    Path(name).write_bytes(Path(name).read_bytes().replace(old, new))
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "the input in.csv has changed": lambda: replace_in("in.csv", b"#7,7", b"#7,8"),
    "the module work": lambda: replace_in("work.py", b"0.5", b"0.7"),
    "constants": lambda: os.environ.update(K="3"),
    "version 2": lambda: replace_in("out.jsonl.dflow/1/progress.json", b'ion": 1', b'ion": 2'),
    "job.json cannot be read": lambda: os.truncate("out.jsonl.dflow/1/job.json", 9),
    "results is cut short": lambda: os.truncate("out.jsonl.dflow/1/results", 9),
}


@pytest.mark.parametrize("words", CHANGES)
def test_resuming_is_refused_after_a_change_and_the_work_stays(dflow, monkeypatch, words):
    monkeypatch.setenv("K", "2")
    stopped(dflow, job(graph="scaled"))
    CHANGES[words]()
    dflow(job(graph="scaled") + " --resume").refused(1, words)
    assert calls() == [] and done() == 251


def test_another_function_or_option_is_refused_but_a_copied_input_is_not(dflow):
    stopped(dflow, job())
    dflow(job(graph="same") + " --resume").refused(1, "graph has changed", "--force")
    dflow(job() + " --keep n --resume").refused(1, "--keep has changed: it was id")
    shutil.copy("in.csv", "copy.csv")
    assert "going on after 251 items" in dflow(job(source="copy.csv") + " --resume").errors


def test_a_changed_model_is_refused(dflow, folder):
    (folder / "model.onnx").write_bytes(affine(np.ones((2, 2))))
    stopped(dflow, job(graph="modelled"))
    (folder / "model.onnx").write_bytes(affine(np.zeros((2, 2))))
    dflow(job(graph="modelled") + " --resume").refused(1, "the model or library of node 1")


def test_state_that_cannot_be_restored_is_refused(dflow):
    line = "map work:windows in.csv --column n -o out.jsonl"
    assert "cannot be resumed, since node 'window'" in stopped(dflow, line).errors
    dflow(f"{line} --resume --force").refused(1, "'window'", "cannot be restored")


def test_a_class_that_changes_itself_resumes_only_by_force(dflow):
    stopped(dflow, job(graph="Counter"))
    dflow(job(graph="Counter") + " --resume").refused(1, "self.seen", "--force")
    assert "going on" in dflow(job(graph="Counter") + " --resume --force").errors
    stopped(dflow, job(graph="Model"))
    assert "going on" in dflow(job(graph="Model") + " --resume").errors


def test_forgetting_the_flag_starts_again_and_loses_nothing(dflow, folder):
    stopped(dflow, job())
    assert "starting from the beginning; --resume" in stopped(dflow, job(), at=5).errors
    assert "going on after 251 items" in dflow(f"{job()} --resume").errors
    assert [each.name for each in (folder / "out.jsonl.dflow").iterdir()] == ["1"]


def test_the_flag_may_be_given_from_the_start_and_a_complete_job_leaves_nothing(dflow, folder):
    assert dflow(job(graph="same") + " --resume").status == 0
    assert len(content("out.jsonl")) == COUNT and not (folder / "out.jsonl.dflow").exists()
    assert dflow(job(graph="same") + " --retry-failed").status == 0


@pytest.mark.parametrize("ending", OUTPUTS)
def test_a_retry_runs_only_the_gaps_and_can_itself_be_resumed(dflow, ending):
    line = job(f"out.{ending}")
    dflow(job(f"whole.{ending}"))
    set_faults(fail=[0, 1, 150, 299])
    assert "7 failed" in dflow(line).errors
    dflow(f"{line} --resume").refused(1, "is complete", "7 failed items")
    set_faults(fail=[150])
    assert "stopped" in dflow(f"{line} --retry-failed --max-failures 0").errors
    dflow(f"{line} --resume").refused(1, "--retry-failed")
    set_faults(fail=[150])
    assert "296 results" in dflow(f"{line} --retry-failed --resume").errors
    assert calls() == [113, 150, 213, 299]
    set_faults()
    assert "3 failed" in dflow(f"{line} --retry-failed").errors and calls() == [13, 113, 150, 213]
    assert content(f"out.{ending}") == content(f"whole.{ending}")


def test_a_retry_takes_a_mended_graph_but_not_a_changed_output_or_input(dflow, folder):
    dflow(job())
    replace_in("work.py", b"% 100 == 13", b"< 0")
    for name, words in ("out.jsonl", "out.jsonl has changed"), ("in.csv", "in.csv has changed"):
        replace_in(name, b"#7", b"%7")
        dflow(f"{job()} --retry-failed").refused(1, words)
        replace_in(name, b"%7", b"#7")
    assert dflow(f"{job()} --retry-failed") == (0, "", "dflow map: 300 results in out.jsonl\n")
    assert not (folder / "out.jsonl.dflow").exists()


def test_a_file_that_failed_may_be_mended_before_the_retry_but_no_other(dflow, folder):
    (folder / "in").mkdir()
    for name, text in {"a": "1", "b": "broken", "c": "3"}.items():
        (folder / "in" / name).write_text(text)
    dflow("map work:size in -o out.jsonl")
    (folder / "in" / "b").write_text("still broken")
    assert "1 failed" in dflow("map work:size in -o out.jsonl --retry-failed").errors
    (folder / "in" / "c").write_text("33")
    dflow("map work:size in -o out.jsonl --retry-failed").refused(1, "the input in has changed")


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet", "npy"])
def test_a_checkpoint_of_version_1_is_resumed(dflow, folder, ending):
    """These were written by the first release that had them, and must never be made anew."""
    shutil.copytree(ROOT / "tests/cli/checkpoints-v1", folder, dirs_exist_ok=True)
    keep = "" if ending == "npy" else "--keep line"
    line = f"map halves:half numbers.txt {keep} -o out.{ending} --resume --errors errors.jsonl"
    assert "going on after 3 items" in dflow(line).errors
    dflow(f"map halves:half numbers.txt {keep} -o whole.{ending}")
    assert content(f"out.{ending}") == content(f"whole.{ending}")
    assert [entry["place"] for entry in lines(folder / "errors.jsonl")] == ["line 3"]


def test_an_async_class_that_only_holds_a_session_is_resumed(dflow):
    stopped(dflow, job(graph="Client"))
    assert "going on after 251 items" in dflow(job(graph="Client") + " --resume").errors
    dflow(job("whole.jsonl"))
    assert [row["result"] for row in content("out.jsonl")] == [
        row["result"] for row in content("whole.jsonl")
    ]


@pytest.mark.parametrize("at, ending", [("0", "npy"), ("0", "parquet"), ("5", "npy")])
def test_a_retry_fills_the_gaps_of_an_outage(dflow, folder, monkeypatch, at, ending):
    monkeypatch.setenv("OUTAGE_AT", at)
    line = job(f"out.{ending}", "Device")
    assert f"{COUNT - int(at)} failed" in dflow(line).errors
    monkeypatch.delenv("OUTAGE_AT")
    (folder / "outage").unlink()
    assert dflow(f"{line} --retry-failed").status == 0
    rows = list(df.read(f"out.{ending}", "result" if ending == "parquet" else None))
    assert np.array_equal(rows, [[n, 1] for n in range(COUNT)])
    assert ending != "npy" or rows[0].dtype == np.int16


@pytest.mark.parametrize("step", ["publish", "clear_up"])
@pytest.mark.parametrize("flag", ["", "--retry-failed"])
@pytest.mark.parametrize("ending", ["jsonl", "npy"])
def test_a_job_that_is_stopped_as_its_output_appears_reruns_nothing(
    dflow, folder, monkeypatch, ending, flag, step
):
    def interrupt(*_):
        raise KeyboardInterrupt

    df.write(({"id": n, "n": n} for n in range(9)), "in.csv")
    line = job(f"out.{ending}")
    dflow(job(f"whole.{ending}"))
    if flag:
        set_faults(fail=[4])
        dflow(line)
    set_faults()
    with monkeypatch.context() as patch:
        patch.setattr(WorkFolder, step, interrupt)
        assert dflow(f"{line} {flag}").status == 130
    set_faults()
    assert dflow(f"{line} {flag} --resume").status == 0 and calls() == []
    assert content(f"out.{ending}") == content(f"whole.{ending}")
    assert not (folder / f"out.{ending}.dflow").exists()
