"""`dflow map`."""

import codecs
import gzip
import json
import os
import signal
import subprocess
import tracemalloc

import numpy as np
import pytest
from support.commands import start
from support.graphs import finish

LINES = ["the cat sat", "naïve café", "分词器", " spaces stay "]
SAVED = {
    "clean": lambda text: text.encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 unmarked": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n  \n")).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "joined files": lambda text: b"".join(t.encode("utf-8-sig") for t in text.splitlines(True)),
}


def names(folder):
    return {path.name for path in folder.iterdir()} - {"graphs.py", "work.py"}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("ending", ["txt", "jsonl"])
def test_lines_read_alike_however_they_were_saved(dflow, folder, ending, saved):
    lines = LINES if ending == "txt" else [json.dumps(t, ensure_ascii=False) for t in LINES]
    (folder / f"in.{ending}").write_bytes(SAVED[saved]("\n".join(lines) + "\n"))
    status, output, errors = dflow(f"map graphs:same in.{ending} -o out.jsonl")
    assert (status, output) == (0, "")
    assert "left out 9 blank lines" in errors if saved == "blank lines" else errors == ""
    assert list(map(json.loads, (folder / "out.jsonl").read_bytes().splitlines())) == LINES


# The first four bytes mislead about most of these. In UTF-16 the zero of "一" is on the other side.
OPENINGS = ["a", "é", "a\n", "я и ты\nмы", "分词器\nwords", "一 is one\nand so on", "😀 a face"]


@pytest.mark.parametrize("text", OPENINGS)
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_text_reads_however_short_it_is_and_whatever_it_starts_with(
    dflow, folder, encoding, text
):
    (folder / "in.txt").write_bytes(text.encode(encoding))
    assert dflow("map graphs:same in.txt -o out.jsonl") == (0, "", "")
    results = (folder / "out.jsonl").read_bytes().splitlines()
    assert list(map(json.loads, results)) == text.splitlines()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_pipe_of_utf_16_may_start_with_any_letter(dflow, folder, monkeypatch, encoding):
    reading, writing = os.pipe()
    os.write(writing, "я и ты\nмы\n".encode(encoding))
    os.close(writing)
    with open(reading) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        assert dflow("map graphs:same - -o out.jsonl") == (0, "", "")
    results = (folder / "out.jsonl").read_bytes().splitlines()
    assert list(map(json.loads, results)) == ["я и ты", "мы"]


def test_another_encoding_is_refused_by_line_until_it_is_named(dflow, folder):
    (folder / "in.txt").write_bytes("plain\ncafé\n".encode("cp1252"))
    dflow("map graphs:same in.txt -o -").refused(1, "line 2", "0xe9", "--encoding")
    assert dflow("map graphs:same in.txt -o - --encoding cp1252").values() == ["plain", "café"]


@pytest.mark.parametrize("dtype, order", [("<f4", "C"), (">i2", "C"), ("<f8", "F")])
def test_the_rows_of_an_array_come_back(dflow, folder, dtype, order):
    array = np.arange(24).reshape(4, 3, 2).astype(dtype, order)
    np.save("in.npy", array)
    assert dflow("map graphs:same in.npy -o out.npy").status == 0
    result = np.load("out.npy")
    assert result.dtype == array.dtype.newbyteorder("=") and np.array_equal(result, array)


def test_a_folders_files_come_in_the_order_of_their_names(dflow, folder):
    (folder / "in" / "deeper").mkdir(parents=True)
    for name, data in {"b": b"\xef\xbb\xbfone\r\n", "a": b"", ".hidden": b"x"}.items():
        (folder / "in" / name).write_bytes(data)
    outcome = dflow("map graphs:same in -o -")
    assert outcome.values() == ["in/a", "in/b"] and "1 subfolder" in outcome.errors
    assert dflow("map graphs:same in -o - --files text").values() == ["", "one\n"]
    assert dflow("map graphs:length in -o - --files bytes").values() == [0, 8]


def test_failures_are_named_by_line_and_the_rest_keep_their_places(dflow, folder):
    numbers = np.arange(2000) % 700
    (folder / "in.txt").write_text("".join(f"{number}\n\n" for number in numbers))
    outcome = dflow("map graphs:inverse in.txt -o out.npy")
    notice, *failures, total = outcome.errors.splitlines()
    assert outcome.status == 1 and "left out 2,000 blank lines (the first is line 2)" in notice
    assert [line.split(": ")[1] for line in failures] == ["line 1", "line 1401", "line 2801"]
    assert all("'invert'" in line and "ZeroDivisionError" in line for line in failures)
    assert total == "dflow map: 1,997 results in out.npy; 3 failed, written as NaN"
    expected = 1 / np.where(numbers, numbers, np.nan)
    np.testing.assert_allclose(np.load("out.npy")[:, 0], expected, 1e-6)


def test_a_failure_among_several_results_is_named_by_its_line(dflow, folder):
    (folder / "in.txt").write_text("a b\n" * 500 + "c bad d\n" + "e\n" * 500)
    outcome = dflow("map graphs:split in.txt -o -")
    assert outcome.values() == [*"ab" * 500, "c", None, *"e" * 500]
    assert outcome.status == 1 and outcome.errors.startswith("dflow map: line 501: ")


def test_a_skipped_item_keeps_its_place_and_is_no_failure(dflow, folder):
    (folder / "in.jsonl").write_text("1\n2\n3\n")
    outcome = dflow("map graphs:odd in.jsonl -o -")
    assert (outcome.status, outcome.values()) == (0, [1, None, 3]) and "1 skipped" in outcome.errors


def test_a_result_that_does_not_fit_the_array_fails_alone(dflow, folder):
    (folder / "in.jsonl").write_text("2\n3\n2\n")
    outcome = dflow("map graphs:ones in.jsonl -o out.npy")
    assert outcome.status == 1 and "line 2: the result has shape (3,)" in outcome.errors
    np.testing.assert_array_equal(np.load("out.npy"), [[1, 1], [np.nan] * 2, [1, 1]])


def test_several_inputs_come_as_a_list_or_by_name_and_several_outputs_as_a_list(dflow, folder):
    (folder / "in.jsonl").write_text('[5, 3]\n{"b": 1, "a": 9}\n')
    for _ in range(2):  # the second time, the names have been taken before
        assert dflow("map graphs:subtract in.jsonl -o -").values() == [2, 8]
    (folder / "one.jsonl").write_text("4\n")
    assert dflow("map graphs:pair one.jsonl -o -").values() == [[4, 8]]


def test_windows_span_the_items(dflow):
    np.save("in.npy", np.arange(12).reshape(4, 3))
    assert dflow("map graphs:windows in.npy -o out.npy").status == 0
    assert np.array_equal(np.load("out.npy"), np.arange(12).reshape(3, 4))


def test_an_empty_input_gives_an_empty_output_and_says_so(dflow, folder):
    (folder / "in.txt").touch()
    assert dflow("map graphs:same in.txt -o out.npy") == (0, "", "dflow map: in.txt has no items\n")
    assert len(np.load("out.npy")) == 0


def test_the_bar_and_what_nodes_print_stay_out_of_the_results(dflow, folder):
    (folder / "in.txt").write_text("a\nb\n")
    outcome = dflow("map graphs:chatty in.txt -o - --progress")
    assert outcome.values() == ["a", "b"] and "noise" in outcome.errors and "2/2" in outcome.errors


def test_a_run_can_be_profiled(dflow, folder):
    (folder / "in.txt").write_text("1\n2\n")
    outcome = dflow("map graphs:inverse in.txt -o out.npy --profile report.html")
    assert "bottleneck is node 'invert'" in outcome.errors
    assert "invert" in (folder / "report.html").read_text("utf-8")


def test_memory_does_not_grow_with_the_input(dflow, folder):
    def peak(count):
        (folder / "in.txt").write_text(f"{'x' * 4000}\n" * count)
        tracemalloc.start()
        try:
            assert dflow("map graphs:same in.txt -o out.jsonl").status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(600) + 2**20 > peak(2000)


def saved_array(array, cut=0):
    def write(path):
        np.save(path, array)
        path.write_bytes(path.read_bytes()[: -cut or None])

    return write


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("in.jsonl", b'1\n\n{"a": }\n', ["line 3", "not JSON", "column 7"]),
        ("in.jsonl", b"[\n1,\n2\n]\n", ["line 1", "jq"]),
        ("in.json", b"[1,\n2 3]", ["line 2", "comma is missing"]),
        ("in.txt", gzip.compress(b"a\n", mtime=0), ["compressed"]),
        ("in.txt", "ab\ncd".encode("utf-16")[:-1], ["line 2", "UTF-16"]),
        ("in.npy", b"1,2,3\n", ["not a .npy file"]),
        ("in.npy", saved_array(np.ones((4, 4)), cut=9), ["cut short"]),
        ("in.npy", saved_array(np.array([{}])), ["pickled"]),
        ("in.npy", saved_array(np.float32(1)), ["no rows"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_input_is_refused_and_the_old_output_stays(dflow, folder, name, content, words):
    content(folder / name) if callable(content) else (folder / name).write_bytes(content)
    (folder / "out.jsonl").write_text("precious")
    dflow(f"map graphs:same {name} -o out.jsonl").refused(1, name, *words)
    assert (folder / "out.jsonl").read_text() == "precious"
    assert names(folder) == {name, "out.jsonl"}


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("same in.jsonl", 2, ["--output"]),
        ("same in.jsonl -o out.xlsx", 2, [".parquet or .npy"]),
        ("same in.jsonl -o out.npy --keep id", 2, ["no columns", "--keep"]),
        ("same in.jsonl -o out.csv --keep id,error", 2, ["two columns", "'error'"]),
        ("same in.jsonl -o - --column a --column b", 2, ["1 input", "2 times"]),
        ("same in.jsonl -o - --resume", 2, ["pipes"]),
        ("same in.jsonl -o out.csv --force", 2, ["--resume"]),
        ("same in.jsonl -o out.csv --errors in.jsonl", 2, ["same file as INPUT"]),
        ("same in.jsonl -o out.csv --errors out.csv", 2, ["same file as OUTPUT"]),
        ("same in.jsonl -o out.csv --errors absent/errors.jsonl", 1, ["absent/errors.jsonl"]),
        ("same in.jsonl -o out.csv --max-failures -1", 2, ["0 or more"]),
        ("same in.jsonl -o out.csv --glob *.jpg", 2, ["folder"]),
        ("same . -o out.csv --glob *.jpg", 1, ["no file", "'*.jpg'"]),
        ("same *.jpg -o out.csv", 2, ["--glob"]),
        ("same in.jsonl -o out.csv --retry-failed", 1, ["run the job first"]),
        ("windows in.jsonl -o out.csv --keep id", 2, ["--keep", "'window'"]),
        ("same in.jsonl -o ./in.jsonl", 2, ["same file"]),
        ("same in.jsonl -o - --encoding rot13", 2, ["rot13"]),
        ("same in.jsonl -o - --call-stack", 2, ["--profile"]),
        ("pair in.jsonl -o out.npy", 2, ["2 outputs"]),
        ("same absent.txt -o out.jsonl", 1, ["absent.txt", "No such file"]),
        ("same in.jsonl -o absent/out.jsonl", 1, ["folder does not exist"]),
        ("same in.jsonl -o out.npy", 1, ["numbers", "str"]),
        ("subtract in.jsonl -o out.jsonl", 1, ["line 1", "2 inputs"]),
    ],
)
def test_a_run_that_cannot_work_is_refused_and_leaves_nothing(dflow, folder, line, status, words):
    (folder / "in.jsonl").write_text('"text"\n')
    dflow(f"map graphs:{line}").refused(status, *words)
    assert names(folder) == {"in.jsonl"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_the_old_output(folder, number):
    (folder / "in.txt").write_text("fine\n" * 5000 + "stall\n")
    (folder / "out.jsonl").write_text("precious")
    process = start(
        "map graphs:stalling in.txt -o out.jsonl",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "stalled\n"
    process.send_signal(number)
    status, _, errors = finish(process)
    assert (folder / "out.jsonl").read_text() == "precious"
    if number != signal.SIGKILL:
        assert status == 130 and errors.endswith("dflow map: interrupted\n")
        assert "--resume" in errors
    assert names(folder) == {"in.txt", "out.jsonl", "out.jsonl.dflow"}


def test_it_works_in_a_pipeline_with_a_node_in_a_process(folder):
    process = start("map graphs.py:upper - -o -", stdin=subprocess.PIPE)
    process.stdin.write("a\nb\n")
    assert finish(process) == (0, '"A"\n"B"\n', "")
