"""`df.write`, and with it the writers that `dflow map` uses."""

import csv
import dataclasses
import datetime as dt
import json
import uuid
from collections import namedtuple
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dflow as df
from dflow.records.writers import outputs, to_parquet

ID = uuid.UUID(int=7)
RICH = {
    "day": dt.date(2024, 1, 31),
    "at": dt.datetime(2024, 1, 31, 12, 30, tzinfo=dt.timezone.utc),
    "id": ID,
    "price": Decimal("12345678901234567890.10"),
    "stamp": np.datetime64("2024-01-31T01:02:03.000004"),
}
AS_TEXT = {
    "day": "2024-01-31",
    "at": "2024-01-31T12:30:00+00:00",
    "id": str(ID),
    "price": "12345678901234567890.10",
    "stamp": "2024-01-31T01:02:03.000004",
}


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize("packed", ["", ".gz", ".zst"])
@pytest.mark.parametrize("ending", ["jsonl", "csv", "tsv", "parquet"])
def test_what_is_written_reads_back(tmp_path, ending, packed):
    rows = [{"n": str(n), "text": f'é,"{n}"\r\n\t\u2028x'} for n in range(3000)]
    path = tmp_path / f"out.{ending}{packed}"
    assert df.write(iter(rows), path) == 3000
    assert list(df.read(path)) == rows
    assert df.write([], path) == 0 and list(df.read(path)) == []
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_dates_uuids_and_decimals_are_written_as_text(tmp_path, ending):
    df.write([RICH], tmp_path / f"out.{ending}")
    assert list(df.read(tmp_path / f"out.{ending}")) == [AS_TEXT]


def test_parquet_keeps_the_types_of_dates_and_decimals(tmp_path):
    df.write([RICH, {"price": Decimal("0.125")}], tmp_path / "out.parquet")
    first, second = df.read(tmp_path / "out.parquet")
    assert first == RICH | {"id": str(ID), "stamp": RICH["stamp"].item()}
    assert second == dict.fromkeys(RICH) | {"price": Decimal("0.125")}


@pytest.mark.parametrize(
    "values, kind, expected",
    [
        ([np.float32([1, 2])] * 2, pa.list_(pa.float32(), 2), [[1, 2]] * 2),
        ([[0.5, 1.0]], pa.list_(pa.float64(), 2), [[0.5, 1]]),
        ([df.Tensor(np.int8([1]))], pa.list_(pa.int8(), 1), [[1]]),
        ([np.ones((1, 2), "f4")], pa.list_(pa.list_(pa.float32(), 2), 1), [[[1, 1]]]),
        ([np.ones(2), np.ones(0), np.ones(1)], pa.list_(pa.float64()), [[1, 1], [], [1]]),
        ([[1, 2], [3, 4]], pa.list_(pa.int64()), [[1, 2], [3, 4]]),
        ([None, 0, 0.5], pa.float64(), [None, 0, 0.5]),
        ([("a", 1)], pa.struct({"0": pa.string(), "1": pa.int64()}), [{"0": "a", "1": 1}]),
        ([{}, Point(1)], pa.struct({"x": pa.int64()}), [{"x": None}, {"x": 1}]),
        ([b"\xff"], pa.binary(), [b"\xff"]),
        (["\udcff", None], pa.string(), ["\\udcff", None]),
    ],
    ids=str,
)
def test_a_parquet_column_has_the_type_that_holds_all_its_values(tmp_path, values, kind, expected):
    df.write(({"v": value} for value in values), tmp_path / "out.parquet")
    column = pq.read_table(tmp_path / "out.parquet")["v"]
    assert (column.type, column.to_pylist()) == (kind, expected)


@pytest.mark.parametrize("is_new", {False, to_parquet._READS_NULL_VECTORS})
@pytest.mark.parametrize(
    "rows",
    [[{"v": None}, {"v": np.ones(2)}], [{"n": 1}, {"v": np.ones(2)}]],
    ids=["null", "absent"],
)
def test_a_missing_vector_can_be_read_by_the_pyarrow_that_wrote_it(
    tmp_path, monkeypatch, rows, is_new
):
    monkeypatch.setattr(to_parquet, "_READS_NULL_VECTORS", is_new)
    df.write(rows, tmp_path / "out.parquet")
    column = pq.read_table(tmp_path / "out.parquet")["v"]
    assert column.to_pylist() == [None, [1, 1]]
    assert pa.types.is_fixed_size_list(column.type) == is_new


NUMBERS = st.none() | st.integers(-9, 9) | st.floats(-9, 9)
COLUMNS = st.sampled_from(
    [
        NUMBERS,
        st.none() | st.lists(NUMBERS, max_size=2),
        st.none() | st.dictionaries(st.sampled_from("ab"), NUMBERS | st.just(np.float32(1))),
        st.none() | st.dictionaries(st.sampled_from("ab"), st.lists(st.floats(0, 1), max_size=2)),
    ]
).flatmap(lambda values: st.lists(values, min_size=1, max_size=8))


@given(COLUMNS)
def test_a_parquet_file_is_the_same_however_its_rows_were_batched(tmp_path, values):
    def written(size):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(outputs, "next_batch_size", lambda *_: size)
            df.write([{"v": None}] + [{"v": value} for value in values], tmp_path / "out.parquet")
        return pq.read_table(tmp_path / "out.parquet")

    singly, together = written(1), written(100)
    assert singly.to_pylist() == together.to_pylist() and singly.schema == together.schema


@pytest.mark.parametrize("ending, separator", [("csv", ","), ("tsv", "\t")])
def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path, ending, separator):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "\n=1", "-inf", "＝1"]
    harmless = ["-5", "+1.5e3", "a=b", "a\n=b", -5, -0.5]
    df.write([{"=name": each} for each in formulas + harmless], tmp_path / f"out.{ending}")
    with open(tmp_path / f"out.{ending}", newline="", encoding="utf-8") as file:
        cells = [cell for (cell,) in csv.reader(file, delimiter=separator)]
    assert cells == [f"'{each}" for each in ["=name", *formulas]] + list(map(str, harmless))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_the_fields_of_a_row_are_columns_and_a_bare_value_is_the_result(tmp_path, ending):
    path = tmp_path / f"out.{ending}"
    df.write([Point("a"), namedtuple("Pair", "x")("b")], path)
    assert list(df.read(path)) == [{"x": "a"}, {"x": "b"}]
    df.write(["a"], path)
    assert list(df.read(path)) == [{"result": "a"}]


def test_a_cell_holds_other_values_as_json(tmp_path):
    row = {"v": np.int8([1, 2]), "d": {"a": None}, "b": True, "f": np.float32(0.1), "n": np.nan}
    df.write([row], tmp_path / "out.csv")
    expected = {"v": "[1, 2]", "d": '{"a": null}', "b": "true", "f": "0.1", "n": ""}
    assert list(df.read(tmp_path / "out.csv")) == [expected]


def test_no_text_can_pass_for_the_end_of_a_line_of_json(tmp_path):
    rows = [[1, "\0end of line", 2], "\0end of line", float("nan"), {1: np.int8(2)}] * 3
    df.write(rows, tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [*rows[:2], None, {"1": 2}] * 3


@pytest.mark.parametrize(
    "rows, dtype",
    [
        ([0, 0.5], "f8"),
        ([0] * 3000 + [0.5], "f8"),
        ([True, 2], "i8"),
        ([np.float32(1), 0, 0.5], "f4"),
        ([np.float32(1), 0.1], "f8"),
        ([np.uint8([1, 2]), [3, -4]], "i8"),
        ([1, 2j], "c16"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_array_is_widened_only_when_a_row_needs_that(tmp_path, rows, dtype):
    df.write(rows, tmp_path / "out.npy")
    array = np.load(tmp_path / "out.npy")
    assert array.dtype == dtype and np.array_equal(array, np.array(rows))


def cyclic():
    (value := []).append(value)
    return value


@pytest.mark.parametrize(
    "ending, rows, words",
    [
        ("npy", [2**60 + 1, 0.5], "row 1: .*exactly"),
        ("npy", [0.5, 2**60 + 1], "row 1: .*exactly"),
        ("npy", [[1], [1], [1, 2]], r"row 2: .*shape \(2,\)"),
        ("csv", [{"a": 1}, {"a": 1}, {"b": 2}], "row 2: .*columns 'b'"),
        ("parquet", [1, 2, "three"], "row 2: .*int64 and string"),
        ("parquet", [1, 2, True], "row 2: .*int64 and bool"),
        ("parquet", [2**64], "row 0"),
        ("parquet", ["a", b"b"], "row 1: .*string and binary"),
        ("parquet", [[dt.datetime.max], [np.datetime64(1, "ns")]], "row 1: .*out of bounds"),
        *[
            (ending, [1, object()], "row 1: .*type object")
            for ending in ("jsonl", "csv", "parquet")
        ],
        *[(ending, [cyclic()], "contains itself") for ending in ("jsonl", "csv", "parquet")],
        ("xlsx", [], "must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_that_does_not_fit_is_named_and_the_old_file_stays(tmp_path, ending, rows, words):
    (path := tmp_path / f"out.{ending}").write_text("precious")
    with pytest.raises(ValueError, match=words):
        df.write(rows, path)
    assert path.read_text() == "precious" and list(tmp_path.iterdir()) == [path]


def test_a_generator_may_fill_the_same_row_anew(tmp_path):
    def rows():
        row = {"v": np.zeros(1, int)}
        for row["n"] in range(9):
            row["v"][0] = row["n"]
            yield row

    df.write(rows(), tmp_path / "out.parquet")
    assert list(df.read(tmp_path / "out.parquet")) == [{"v": [n], "n": n} for n in range(9)]


@pytest.mark.parametrize(
    "holder", [lambda v: (1, [v]), lambda v: Point({"deep": v}), df.Tensor.wrap]
)
def test_a_row_is_written_as_it_was_given_wherever_its_array_is(tmp_path, holder):
    def rows(is_refilled):
        array = np.zeros(1, int)
        for array[0] in range(9):
            yield holder(array if is_refilled else array.copy())

    df.write(rows(True), tmp_path / "refilled.jsonl")
    df.write(rows(False), tmp_path / "fresh.jsonl")
    assert (tmp_path / "refilled.jsonl").read_text() == (tmp_path / "fresh.jsonl").read_text()


@pytest.mark.parametrize("holder", [lambda v: v, lambda v: [v], lambda v: {"a": v}])
@pytest.mark.parametrize(
    "one, other, expected",
    [
        (2**62, Decimal("1.10"), [2**62, Decimal("1.10")]),
        (np.uint64(2**63 + 5), -1, [2**63 + 5, -1]),
        (np.float32(0.5), Decimal("1.1"), [0.5, 1.1]),
    ],
)
def test_a_parquet_column_widens_to_a_type_that_holds_both(tmp_path, holder, one, other, expected):
    for step in 1, -1:
        df.write([{"v": holder(each)} for each in [one, other][::step]], tmp_path / "out.parquet")
        assert list(df.read(tmp_path / "out.parquet", "v")) == list(map(holder, expected[::step]))
