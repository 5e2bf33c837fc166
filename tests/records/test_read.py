"""`df.read`, and with it the readers that `dflow map` uses."""

import csv
import datetime
import gzip
import io
import json
import re
import tracemalloc
from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dflow as df
from dflow.records import files
from dflow.records.readers import from_csv, text

ROWS = [
    {"id": "007", "text": "the cat sat"},
    {"id": "8", "text": 'naïve, "café";\tand\nmore'},
    {"id": "9", "text": "分词器"},
]


def table(rows=ROWS, **options):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=1000)
    return file.getvalue()


FORMATS = {
    "csv": lambda rows: table(rows).encode(),
    "tsv": lambda rows: table(rows, delimiter="\t").encode(),
    "jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows).encode(),
    "json": lambda rows: json.dumps(rows).encode(),
    "parquet": parquet,
}
PACKED = {"": bytes, ".gz": gzip.compress, ".zst": lambda data: pa.compress(data, "zstd", True)}


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("packed", PACKED)
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_records(saved, form, packed):
    path = saved(f"in.{form}{packed}".upper(), PACKED[packed](FORMATS[form](ROWS)))
    assert list(df.read(path)) == ROWS
    assert list(df.read([path, str(path)], "id")) == ["007", "8", "9"] * 2
    assert list(df.read(path, ["TEXT"])) == [{"TEXT": row["text"]} for row in ROWS]
    with pytest.raises(
        ValueError, match=r"no column 'txt' \(did you mean 'text'\?\).*'id', 'text'"
    ):
        list(df.read(path, "txt"))


@pytest.mark.parametrize("packed", PACKED)
def test_lines_and_arrays_may_be_compressed_too(saved, packed):
    array = io.BytesIO()
    np.save(array, np.eye(2))
    assert list(df.read(saved(f"in.txt{packed}", PACKED[packed](b"a\nb\n")))) == ["a", "b"]
    rows = df.read(saved(f"in.npy{packed}", PACKED[packed](array.getvalue())))
    assert np.array_equal(list(rows), np.eye(2))


@pytest.mark.parametrize("packed", [".gz", ".zst"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_download_that_was_cut_short_is_not_taken_for_whole(saved, form, packed):
    whole = PACKED[packed](FORMATS[form](ROWS))
    with pytest.raises(ValueError, match=rf"in\.{form}.*cut short"):
        list(df.read(saved(f"in.{form}{packed}", whole[:-5])))


CLEAN = "id,text\n1,a b\n2,c\n"
AS_SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Excel's hint": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "BOM and quotes": '"id","text"\n"1","a b"\n"2","c"'.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "CR": CLEAN.replace("\n", "\r"),
    "spaces after commas": 'id, text\n1, "a b"\n2, c\n',
    "spaces in the header": " id ,text \n1,a b\n2,c\n",
    "a comma at each end": CLEAN.replace("\n", ",\n"),
    "empty rows": "\n,\nid,text\n\n1,a b\n  \n2,c\n,\n,\n",
    "a DOS end": CLEAN + "\x1a",
}


@pytest.mark.parametrize("how", AS_SAVED)
def test_a_table_reads_alike_however_it_was_saved(saved, how):
    expected = [{"id": "1", "text": "a b"}, {"id": "2", "text": "c"}]
    assert list(df.read(saved("in.csv", AS_SAVED[how]))) == expected
    assert list(df.read(saved("in.csv", AS_SAVED[how]), ["text", "id"])) == expected


@pytest.mark.parametrize("columns", [None, "text"])
@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("title", ["Sales\n\n", "Sales,,\n,,\n", "Exported,today\nBy,me\n"])
def test_a_title_above_the_header_is_named_as_the_cause(saved, title, separator, columns):
    content = title + "id,text,n\n1,a,1\n2,b,2\n3,c,3\n"
    with pytest.raises(ValueError, match="remove any title"):
        list(df.read(saved("in.csv", content.replace(",", separator)), columns))


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("in.csv", 'a,b\n"1\n",2\n3\n', "line 4: the row has 1 field, but the header has 2"),
        ("in.csv", "a,b\n1,2\n1,2\n1,2,3\n", "line 4: the row has 3 fields"),
        ("in.csv", 'a,b\n1,"2\n3,4\n', "line 2: a quote is not closed"),
        ("in.csv", "a,b\n1,2\na,b\n", "line 3: it repeats the header"),
        ("in.csv", "a,a\n1,2\n", "2 columns named 'a'"),
        ("in.csv", "a,,b\n1,2,3\n", "column 2 has no name"),
        ("in.csv", "a,b\n1,é\n".encode("cp1252"), "line 2: the byte 0xe9"),
        ("in.csv", b"PK\x03\x04", "Excel"),
        ("in.csv", parquet(ROWS), "is Parquet"),
        ("in.parquet", "a,b\n", "not Parquet"),
        ("in.json", "[1,\n2,\n]", "line 3: not JSON; remove the comma"),
        ("in.json", '[{"a": 1}, {"a"', "cut short"),
        ("in.json", "[1] 2", "more follows"),
        ("in.json", '["é"]'.encode("cp1252"), "item 0: the byte 0xe9"),
        ("in.json", '{\n"rows": [1]\n}', "line 1: not JSON"),
        ("in.jsonl", "1\n1,2\n", "line 2: not JSON"),
        ("in.jsonl", "[" * 501 + "]" * 501, "limit of 500 levels"),
        ("in.jsonl", "[" * 10**6, "limit of 500 levels"),
        ("in.json", "[" * 502 + "]" * 502, "limit of 500 levels"),
        ("in.json", "[" * 10**6, "limit of 500 levels"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named_with_its_place(saved, name, content, words):
    with pytest.raises(ValueError, match=f"{name}.*{re.escape(words)}"):
        list(df.read(saved(name, content)))


@pytest.mark.parametrize("name, start", [("in.txt", ""), ("in.csv", "a\n"), ("in.json", '["')])
def test_a_record_past_the_limit_is_refused_before_it_is_all_read(saved, monkeypatch, name, start):
    monkeypatch.setattr(text, "MAX_LINE", 100_000)
    path = saved(f"{name}.gz", gzip.compress((start + "x" * 10**7).encode()))

    def refused():
        with pytest.raises(ValueError, match="limit of 100,000"):
            list(df.read(path))

    assert peak_of(refused) < 2**21


def test_a_field_may_be_longer_than_csv_allows_by_default(saved):
    assert list(df.read(saved("in.csv", f'a\n"{"x" * 10**6}"\n'), "a")) == ["x" * 10**6]
    assert csv.field_size_limit() == from_csv.MAX_FIELD


def test_quotes_in_tabs_that_were_written_without_quoting_are_text(saved):
    path = saved("in.tsv", 'id\ttext\n1\t"Hi" she said\n2\t"open\n3\tplain\n')
    assert list(df.read(path, "text")) == ['"Hi" she said', '"open', "plain"]


@pytest.mark.parametrize(
    "content, expected",
    [
        ("[]", []),
        ("\ufeff\n [\r\n1 ,\r\n[2]\r\n]\r\n", [1, [2]]),
        ("[[1]\n,[2]]", [[1], [2]]),
        ("[1, 2]\n\n[3]\n", [[1, 2], [3]]),
        ('{"a": 1}\n2', [{"a": 1}, 2]),
    ],
)
def test_a_json_file_is_one_array_or_else_lines(saved, content, expected):
    assert list(df.read(saved("in.json", content))) == expected


TEXTS = st.text(st.sampled_from('ab ,"\r\né😀\\[]'), min_size=1).filter(lambda t: t.strip(" ,\r\n"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1), st.lists(VALUES), st.integers(1, 40))
def test_records_are_the_same_wherever_reading_cuts_the_file(tmp_path, pairs, values, size):
    rows = [{"x": x, "y": y} for x, y in pairs]
    lines = [json.dumps(value, ensure_ascii=False) for value in values]
    (tmp_path / "in.csv").write_bytes(table(rows).encode())
    (tmp_path / "in.json").write_bytes(json.dumps(values, indent=1, ensure_ascii=False).encode())
    (tmp_path / "in.jsonl").write_bytes("\r\n".join(lines).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "contents", lambda path: files.contents(path, size))
        assert list(df.read(tmp_path / "in.csv", ["x", "y"])) == rows
        assert list(df.read(tmp_path / "in.json")) == values
        assert list(df.read(tmp_path / "in.jsonl")) == values


def test_a_listed_key_may_be_missing_from_some_json_records(saved):
    path = saved("in.jsonl", '{"a": 1}\n{"A": 2, "b": 3}\n')
    assert list(df.read(path, ["a", "b"])) == [{"a": 1, "b": None}, {"a": 2, "b": 3}]
    with pytest.raises(ValueError, match="line 1: the record has no column 'b'"):
        list(df.read(path, "b"))


def test_times_keep_their_nanoseconds(tmp_path):
    pq.write_table(
        pa.table({"at": pa.array([10**9, 1, None], pa.timestamp("ns"))}), tmp_path / "a.parquet"
    )
    second, tiny, absent = df.read(tmp_path / "a.parquet", "at")
    assert (second, absent) == (datetime.datetime(1970, 1, 1, 0, 0, 1), None)
    assert tiny == np.datetime64(1, "ns")


def test_a_folder_gives_paths_or_the_columns_of_its_tables(saved, tmp_path):
    paths = [str(saved(name, parquet(ROWS))) for name in ("a.parquet", "b.parquet")]
    assert list(df.read(tmp_path)) == list(df.read(tmp_path, "path")) == paths
    assert list(df.read(tmp_path, "id")) == ["007", "8", "9"] * 2


def test_a_missing_file_is_refused_at_once_and_another_encoding_can_be_named(saved, tmp_path):
    with pytest.raises(FileNotFoundError):
        df.read(tmp_path / "absent.csv")
    assert list(df.read(saved("in.csv", b"a\n\xe9\n"), "a", encoding="cp1252")) == ["é"]


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMATS)
def test_memory_does_not_grow_with_the_file(saved, form):
    def peak(count):
        path = saved(f"in.{form}", FORMATS[form]([{"a": f"{n:0500}"} for n in range(count)]))
        return peak_of(lambda: deque(df.read(path), 0))

    assert peak(3000) + 2**19 > peak(9000)


def test_a_name_that_holds_other_separators_does_not_choose_one(tmp_path):
    rows = [{"id": "1", "red|green|blue": "2"}]
    df.write(rows, tmp_path / "in.csv")
    assert list(df.read(tmp_path / "in.csv")) == rows
