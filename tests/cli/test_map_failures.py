"""`dflow map` with records that cannot be read, nodes that fail or crash, and pipes."""

import gzip
import json
import os
import signal
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.commands import start
from support.graphs import finish
from support.jobs import lines

import dflow as df
from dflow.records.readers import text

BAD = {
    "in.jsonl": b'{"t": "a"}\n{"t": \n{"u": 1}\n{"t": "b"}\n',
    "in.csv": b't,n\na,1\n"stray,2\n\xff,3\nb,4\n',
    "in.json": b'[{"t": "a"}, 7, {"t": "\xff"}, {"t": "b"}]',
}


@pytest.mark.parametrize("function", ["same", "letters"])
@pytest.mark.parametrize("name", BAD)
def test_a_bad_record_is_refused_before_any_work_or_fails_alone(dflow, folder, name, function):
    (folder / name).write_bytes(BAD[name])
    dflow(f"map work:{function} {name} --column t -o -").refused(1, name, "--skip-bad")
    outcome = dflow(f"map work:{function} {name} --column t -o - --skip-bad --errors errors.jsonl")
    assert (outcome.status, outcome.values()) == (1, ["a", None, None, "b"])
    assert [entry["item"] for entry in lines(folder / "errors.jsonl")] == [1, 2]


def test_a_line_past_the_limit_fails_alone(dflow, folder, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 100_000)
    (folder / "in.txt").write_bytes(b"a\r\n" + b"x" * 300_000 + b"\r\nb\r\n0xff\xff\r\n")
    outcome = dflow("map work:same in.txt -o - --skip-bad")
    assert outcome.values() == ["a", None, "b", None]
    assert "line 2: longer than" in outcome.errors and "line 4: the byte" in outcome.errors


def test_the_rest_of_a_damaged_file_is_one_failure(dflow, folder):
    (folder / "a.txt.gz").write_bytes(gzip.compress(b"a\nb\n")[:-4])
    (folder / "b.txt").write_text("c\n")
    outcome = dflow("map work:same a.txt.gz b.txt -o - --skip-bad")
    assert outcome.values() == ["a", "b", None, "c"] and "cut short" in outcome.errors


def test_damage_within_parquet_keeps_what_was_done_and_can_then_be_skipped(dflow, folder):
    pq.write_table(pa.table({"n": range(6)}), "in.parquet", row_group_size=2, use_dictionary=False)
    offset = pq.read_metadata("in.parquet").row_group(1).column(0).data_page_offset
    with open("in.parquet", "r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 8)
    line = "map work:same in.parquet --column n -o out.jsonl"
    errors = dflow(line).errors
    assert "work on 2 items is kept" in errors and "row 2" in errors and "--skip-bad" in errors
    assert dflow(f"{line} --resume --skip-bad").status == 1
    assert lines(folder / "out.jsonl") == [0, 1, None, None, 4, 5]


def test_a_value_that_python_cannot_hold_fails_alone(dflow):
    pq.write_table(pa.table({"day": pa.array([0, 2**30, 1], pa.date32())}), "in.parquet")
    outcome = dflow("map work:same in.parquet --column day -o - --skip-bad")
    assert outcome.values() == ["1970-01-01", None, "1970-01-02"]


def test_repeated_errors_are_summed_up_and_all_are_in_the_errors_file(dflow, folder):
    df.write([{"id": n, "n": f"word{n}" if n else 2} for n in range(2001)] + [{"n": 0}], "in.jsonl")
    outcome = dflow(
        "map work:inverse in.jsonl --column n --keep id -o out.csv --errors errors.jsonl"
    )
    assert outcome.errors.count("\n") == 6 and "1,997 more like this" in outcome.errors
    assert "line 2002: node 'inverse' failed: ZeroDivisionError" in outcome.errors
    first, *others = lines(folder / "errors.jsonl")
    assert first.pop("error") == list(df.read("out.csv", "error"))[1] and len(others) == 2000
    assert first == {"item": 1, "input": "in.jsonl", "place": "line 2", "kept": {"id": 1}}


def test_too_many_failures_stop_the_job_and_keep_its_work(dflow, folder):
    (folder / "in.txt").write_text("2\n0\n" * 1000)
    line = "map work:inverse in.txt -o out.jsonl"
    outcome = dflow(f"{line} --max-failures 2")
    assert outcome.status == 1 and not (folder / "out.jsonl").exists()
    assert "work on 6 items is kept" in outcome.errors and "3 failed" in outcome.errors
    assert "1,000 failed" in dflow(f"{line} --resume --max-failures 997").errors
    assert lines(folder / "out.jsonl") == [0.5, None] * 1000


@pytest.mark.parametrize("ending", ["jsonl", "npy", "parquet", "csv"])
def test_a_run_in_which_nothing_succeeded_leaves_the_earlier_output(dflow, folder, ending):
    (folder / "in.txt").write_text("0\n0\n")
    (folder / f"out.{ending}").write_text("precious")
    outcome = dflow(f"map work:inverse in.txt -o out.{ending}")
    assert outcome.status == 1 and "nothing succeeded" in outcome.errors
    assert (folder / f"out.{ending}").read_text() == "precious"
    assert not (folder / f"out.{ending}.dflow").exists()


@pytest.mark.parametrize(
    "graph, count", [("crashing", 10), ("crashing_batches", 4), ("crashing_within", 4)]
)
def test_inputs_that_crash_a_worker_cost_only_themselves(dflow, folder, graph, count):
    (folder / "in.txt").write_text("a\n" + "poison\n" * count + "b\nc\n")
    outcome = dflow(f"map work:{graph} in.txt -o out.jsonl")
    assert outcome.status == 1 and "SIGKILL" in outcome.errors
    assert lines(folder / "out.jsonl") == ["a", *[None] * count, "b", "c"]


def test_the_loss_of_a_node_fails_none_of_the_items_that_waited_for_it(dflow, folder):
    (folder / "in.txt").write_text("a\npoison\nb\nc\n")
    line = "map work:crashing_once in.txt -o out.jsonl"
    assert "no instance left" in dflow(line).errors
    assert dflow(f"{line} --resume").status == 1
    assert lines(folder / "out.jsonl") == ["a", None, "b", "c"]


@pytest.mark.parametrize("graph", ["loud", "loud_worker"])
def test_nothing_but_results_lands_on_standard_output(folder, graph):
    (folder / "in.txt").write_text("a\nb\n")
    status, output, errors = finish(start(f"map work:{graph} in.txt -o -"))
    assert (status, output) == (0, '"a"\n"b"\n')
    assert all(errors.count(f"from {who}") == 2 for who in ("Python", "a descriptor", "C"))


@pytest.mark.parametrize(
    "flags, talk",
    [
        ("upper", [("a\n", ["A"]), ("b\r\n", ["B"])]),
        ("alone", [("a\n", ["A"]), ("b\n", ["B"])]),
        ("crashing", [("a\n", ["a"]), ("b\n", ["b"])]),
        ("letters", [("ab\n", ["a", "b"]), ("c\n", ["c"])]),
        (
            "letters --keep line",
            [(f"{c}\n", [{"line": c, "result": c, "error": None}]) for c in "ab"],
        ),
        ("chunks", [("a\nb\nc\n", [["a", "b"]]), ("d\n", [["c", "d"]])]),
        ("upper --input-format jsonl --skip-bad", [("{\n", [None]), ('"a"\n', ["A"])]),
        ("upper --input-format csv --column t", [('t\n"a\nb"\n', ["A\nB"]), ("c\n", ["C"])]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_answer_to_a_pipe_comes_before_the_next_question(folder, flags, talk):
    graph, _, flags = flags.partition(" ")
    process = start(f"map work:{graph} - -o - {flags}", stdin=subprocess.PIPE)
    for question, answers in talk:
        os.write(process.stdin.fileno(), question.encode())
        assert [json.loads(process.stdout.readline()) for _ in answers] == answers
    assert finish(process)[:2] == (int("--skip-bad" in flags), "")


def test_a_bad_record_in_a_pipe_keeps_its_place_among_a_generators_results(dflow, monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, b'"ab"\n{\n"c"\n')
    os.close(writing)
    with open(reading) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        outcome = dflow("map work:letters - --input-format jsonl --skip-bad -o -")
    assert outcome.values() == ["a", "b", None, "c"]


def test_a_job_that_waits_for_its_pipe_can_be_ended(folder):
    process = start("map work:upper - -o -", stdin=subprocess.PIPE)
    os.write(process.stdin.fileno(), b"a\n")
    assert process.stdout.readline() == '"A"\n'
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 130
    assert finish(process) == (130, "", "dflow map: interrupted\n")


@pytest.mark.parametrize("where", ["", "_per_stream", "_within", "_apart"])
def test_a_teardown_that_fails_fails_the_job_but_costs_no_result(dflow, folder, where):
    (folder / "in.txt").write_text("a\nb\n")
    outcome = dflow(f"map work:recorder{where} in.txt -o out.jsonl")
    assert outcome.status == 1 and "dflow map: the teardown of node" in outcome.errors
    assert lines(folder / "out.jsonl") == ["a", "b"] and not (folder / "out.jsonl.dflow").exists()


@pytest.mark.parametrize("graph", ["hasty", "hasty_within"])
def test_max_age_drops_the_items_of_a_pipe_but_none_of_a_file(dflow, folder, graph):
    (folder / "in.txt").write_text("a\nb\n")
    outcome = dflow(f"map work:{graph} in.txt -o -")
    assert outcome.values() == ["a", "b"] and "max_age of node 'same'" in outcome.errors
    with open("in.txt") as file:
        _, output, errors = finish(start(f"map work:{graph} - -o -", stdin=file))
    assert output == "null\nnull\n" and "2 dropped" in errors


def test_a_failure_before_a_window_is_reported_by_its_line(dflow, folder):
    (folder / "in.txt").write_text("".join(f"{n}\n" for n in range(300)))
    dflow("map work:windows in.txt -o out.jsonl --errors errors.jsonl")
    places = [(entry["item"], entry["place"]) for entry in lines(folder / "errors.jsonl")]
    assert places == [(n, f"line {n + 1}") for n in (13, 113, 213)]
