"""`dflow map` on tables and folders: columns, kept columns, and what it says of its input."""

import datetime
import gzip
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.jobs import lines

import dflow as df

ROWS = [{"id": "1", "text": "one\nline, more"}, {"id": "2", "text": "two"}]


@pytest.mark.parametrize("output", ["jsonl", "csv", "parquet", "jsonl.gz"])
@pytest.mark.parametrize("form", ["csv", "tsv.gz", "jsonl.zst", "parquet"])
def test_a_column_goes_in_and_the_kept_ones_come_out(dflow, form, output):
    df.write(ROWS, f"in.{form}")
    assert dflow(f"map work:upper in.{form} --column text --keep id -o out.{output}") == (0, "", "")
    none = "" if output == "csv" else None
    expected = [{"id": row["id"], "result": row["text"].upper(), "error": none} for row in ROWS]
    assert list(df.read(f"out.{output}")) == expected


def test_a_row_is_a_dict_or_one_column_for_each_input(dflow):
    df.write([{"left": "a", "right": "b"}], "in.csv")
    assert dflow("map work:same in.csv --input-format csv -o -").values() == [
        {"left": "a", "right": "b"}
    ]
    assert dflow("map work:join in.csv --input-format csv -o -").values() == ["a-b"]
    assert dflow("map work:join in.csv --column right --column left -o -").values() == ["b-a"]
    dflow("map work:same in.csv --column x -o -").refused(1, "no column 'x'", "'left', 'right'")


@pytest.mark.parametrize("flags", ["--column txt", "--keep txt", "--column txt --skip-bad"])
def test_a_key_that_no_json_record_has_is_refused_before_any_work(dflow, flags):
    df.write(ROWS, "in.jsonl")
    dflow(f"map work:same in.jsonl {flags} -o -").refused(1, "no column 'txt'", "'id', 'text'")


def test_kept_columns_keep_their_parquet_types(dflow):
    kept = {
        "id": pa.array([1, None], pa.int16()),
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "at": pa.array([1, 10**9], pa.timestamp("ns", "Europe/Paris")),
        "day": pa.array([datetime.date(2024, 1, 31)] * 2),
        "uuid": pa.array([bytes(16)] * 2, pa.uuid()),
        "tags": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(kept | {"n": [2, 3]}), "in.parquet")
    line = f"map work:noted in.parquet --column n --keep {','.join(kept)} -o out"
    assert dflow(f"{line}.parquet").status == dflow(f"{line}.jsonl").status == 0
    written = pq.read_table("out.parquet")
    assert written.select(list(kept)).equals(pq.read_table("in.parquet", columns=list(kept)))
    assert (
        written["result"].type == pa.list_(pa.float32(), 2) and written["error"].type == pa.string()
    )


def test_a_csv_without_flags_is_still_lines_unless_a_field_spans_them(dflow, folder):
    (folder / "in.csv").write_text('id,text\n1,"a,b"\n2,5" nail\n')
    outcome = dflow("map work:same in.csv -o -")
    assert outcome.values() == ["id,text", '1,"a,b"', '2,5" nail']
    assert all(flag in outcome.errors for flag in ("--column", "--keep", "--input-format"))
    df.write(ROWS, "in.csv")
    dflow("map work:same in.csv -o -").refused(1, "line 2", "spans lines", "--column")
    assert len(dflow("map work:same in.csv -o - --input-format text").values()) == 4


def test_a_line_is_kept_as_line_and_a_lone_carriage_return_is_noticed(dflow, folder):
    (folder / "in.txt").write_bytes(b"a\r\nb\rc\r\n")
    outcome = dflow("map work:upper in.txt --keep line -o -")
    assert outcome.values() == [{"line": c, "result": c.upper(), "error": None} for c in "abc"]
    assert outcome.errors.count("\n") == 1 and "lone carriage return ends line 2" in outcome.errors


def test_several_files_are_one_input_and_a_failure_names_its_file(dflow, folder):
    (folder / "10.txt").write_text("4\n0\n")
    (folder / "9.json.gz").write_bytes(gzip.compress(b"[2]"))
    outcome = dflow("map work:inverse 10.txt 9.json.gz -o -")
    assert outcome.values() == [0.25, None, 0.5] and "10.txt, line 2: " in outcome.errors
    assert dflow("map work:inverse 10.txt 9.json.gz --sort natural -o -").values() == [
        0.5,
        0.25,
        None,
    ]


def test_a_folder_is_searched_and_sorted_as_asked(dflow, folder):
    (folder / "in" / "deep").mkdir(parents=True)
    for name in "10.jpg", "9.jpg", "deep/1.JPG", "deep/.2.jpg", "notes.txt":
        (folder / "in" / name).write_text(name)
    outcome = dflow("map work:same in -o -")
    assert outcome.values() == ["in/10.jpg", "in/9.jpg", "in/notes.txt"]
    assert "10.jpg comes before 9.jpg; --sort natural" in outcome.errors
    outcome = dflow("map work:same in --glob **/*.jpg --sort natural --files text --keep path -o -")
    found = [(row["path"], row["result"]) for row in outcome.values()]
    assert found == [(f"in/{name}", name) for name in ("9.jpg", "10.jpg", "deep/1.JPG")]
    assert outcome.errors == ""
    dflow("map work:same in --keep name -o -").refused(1, "no column 'name'", "'path'")


def test_the_files_of_a_job_are_not_among_its_items(dflow, folder):
    (folder / "in").mkdir()
    (folder / "in" / "a").write_text("1")
    (folder / "in" / "b").write_text("no number")
    for flags in "", "", "--glob **/*":
        outcome = dflow(f"map work:size in {flags} -o in/out.jsonl --errors in/errors.jsonl")
        assert lines(folder / "in" / "out.jsonl") == [1, None] and "subfolder" not in outcome.errors


@pytest.mark.parametrize("graph", ["thrice", "thrice_apart", "thrice_within", "thrice_batched"])
def test_each_result_of_a_generator_has_its_items_columns(dflow, folder, graph):
    df.write(({"id": f"#{n}", "n": n} for n in range(2000)), "in.jsonl")
    assert dflow(f"map work:{graph} in.jsonl --column n --keep id -o out.jsonl").status == 0
    found = [(row["id"], row["result"]) for row in lines(folder / "out.jsonl")]
    assert found == [(f"#{n}", [n, part]) for n in range(2000) for part in range(n % 4)]


def test_a_generators_results_keep_their_items_after_a_refused_input_and_beside_an_output(dflow):
    df.write([{"n": n} for n in (2, "no number", 1)], "in.jsonl")
    rows = dflow("map work:thrice_checked in.jsonl --column n --keep n -o -").values()
    found = [(row["n"], row["result"]) for row in rows]
    assert found == [(2, [2, 0]), (2, [2, 1]), ("no number", None), (1, [1, 0])]
    df.write([{"n": n} for n in range(50)], "in.jsonl")
    rows = dflow("map work:thrice_beside in.jsonl --column n --keep n -o -").values()
    assert [row["n"] for row in rows if row["result"][0] == row["n"]] == list(range(50))
    parts = [row for row in rows if row["result"][1]]
    assert len(parts) == 73 and all(row["result"][1][0] == row["n"] for row in parts)


def test_a_generator_that_is_already_running_works_without_kept_columns(dflow):
    df.write([{"n": 2}], "in.jsonl")
    assert dflow("map work:thrice_started in.jsonl --column n -o -").values() == [[2, 0], [2, 1]]
    dflow("map work:thrice_started in.jsonl --column n --keep n -o -").refused(2, "already started")


def test_no_row_shifts_when_a_result_is_withheld_or_flushed_at_the_end(dflow, folder):
    (folder / "in.txt").write_text("a\nb\nc\n")

    def rows(graph):
        outcome = dflow(f"map work:{graph} in.txt --keep line -o -")
        return [(row["line"], row["result"]) for row in outcome.values()]

    assert rows("chosen") == [("a", "a"), ("b", None), ("c", "c")]
    assert rows("gathered") == [("a", []), ("b", [["a", "b"]]), ("c", []), (None, [["c"]])]


def test_a_first_result_of_an_integer_does_not_fail_a_fraction(dflow, folder):
    (folder / "in.txt").write_text("0\n1\n0\n2\n")
    assert "2 failed, written as NaN" in dflow("map work:inverse in.txt -o out.npy").errors
    np.testing.assert_array_equal(np.load("out.npy"), [np.nan, 1, np.nan, 0.5])


def test_a_result_that_does_not_fit_its_column_fails_alone(dflow, folder):
    rows = [{"id": 1, "v": 1}, {"id": 2, "v": "two"}, {"id": "three", "v": 3}, {"id": 4, "v": 4.5}]
    (folder / "in.json").write_text(json.dumps(rows))
    outcome = dflow("map work:same in.json --column v --keep id -o out.parquet")
    assert outcome.status == 1 and "item 1: the column 'result' cannot hold it" in outcome.errors
    written = pq.read_table("out.parquet").to_pydict()
    assert (written["id"], written["result"]) == ([1, 2, None, 4], [1, None, None, 4.5])
    assert "the column 'id'" in written["error"][2]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_table_of_no_items_still_has_its_columns(dflow, folder, ending):
    (folder / "in.csv").write_text("id,text\n")
    assert dflow(f"map work:same in.csv --keep id -o out.{ending}").status == 0
    if ending == "csv":
        assert (folder / "out.csv").read_text() == "id,result,error\n"
    else:
        assert pq.read_table("out.parquet").column_names == ["id", "result", "error"]


def test_a_tsv_without_flags_is_still_lines_whatever_its_quotes(dflow, folder):
    (folder / "in.tsv").write_text('n\ttext\n1\t"open\n2\t5"\n')
    outcome = dflow("map work:same in.tsv -o -")
    assert outcome.values() == ["n\ttext", '1\t"open', '2\t5"'] and "--column" in outcome.errors
    assert "line 2: quotes make one row" in dflow("map work:same in.tsv --column n -o -").errors


def test_a_node_may_fill_the_same_array_anew(dflow, folder, monkeypatch):
    def in_step(graph, items, on_error):
        """Whether a result is taken before the next call is otherwise a matter of timing."""
        return (graph(item) for item in items)

    monkeypatch.setattr(df.FlowGraph, "map", in_step)
    df.write(range(20), "in.jsonl")
    assert dflow("map work:refill in.jsonl -o -").values() == [{"rows": [[n]]} for n in range(20)]


def test_a_kept_column_is_as_it_was_read_though_the_node_changes_it(dflow):
    df.write([{"tags": ["a", "b"]}], "in.jsonl")
    outcome = dflow("map work:take_last in.jsonl --column tags --keep tags -o -")
    assert outcome.values() == [{"tags": ["a", "b"], "result": "b", "error": None}]


def test_a_file_that_is_no_table_is_named_when_a_column_is_asked_for(dflow, folder):
    (folder / "shards").mkdir()
    df.write(ROWS, "shards/part-0.parquet")
    (folder / "shards" / "_SUCCESS").touch()
    dflow("map work:same shards --column id -o -").refused(1, "_SUCCESS", "--glob")
    assert dflow("map work:same shards --glob *.parquet --column id -o -").values() == ["1", "2"]
    dflow("map work:same shards/_SUCCESS --column id -o -").refused(1, "--input-format")
