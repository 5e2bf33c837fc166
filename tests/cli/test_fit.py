"""`dflow fit`."""

import pytest
from support.whole_models import stack

from dflow.device import DeviceProfile

TABLE = "model,precision,milliseconds\na,int8,0.25\nb.onnx,int8,0.5\nc,float16,1.5\n"


@pytest.fixture(autouse=True)
def models(folder):
    (folder / "data" / "models").mkdir(parents=True)
    for name, channels in ("a", 8), ("b", 32), ("models/c", 64):
        (folder / "data" / f"{name}.onnx").write_bytes(stack(channels, 16, 2))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE, "utf-8"),
        (TABLE.replace("\n", "\r\n").replace("model", "Model") + ",,\r\n", "utf-8-sig"),
        (TABLE.replace(",", ";").replace("0.", "0,").replace("1.", "1,"), "utf-8"),
        (TABLE.replace(",", "\t"), "utf-16"),
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_a_profile_for_check(dflow, folder, text, encoding):
    (folder / "data" / "clean.csv").write_text(TABLE)
    (folder / "data" / "t.csv").write_text(text, encoding, newline="")
    status, output, _ = dflow("fit data/t.csv -o mine.json")
    assert status == 0 and "1.500 ms" in output and "median error" in output
    expected = DeviceProfile.fit(folder / "data" / "clean.csv")
    assert DeviceProfile.load("mine.json").peak_ops == expected.peak_ops
    assert "fitted to 3 timings" in dflow("check data/a.onnx --device-profile mine.json").output


def test_one_chip_of_several_must_be_chosen(dflow, folder):
    head, *rows = TABLE.splitlines()
    lines = [f"chip,{head}", *(f"{chip},{row}" for chip in ("left", "right") for row in rows)]
    (folder / "data" / "t.csv").write_text("\n".join(lines))
    dflow("fit data/t.csv -o mine.json").refused(2, "left, right", "--chip")
    dflow("fit data/t.csv -o mine.json --chip rihgt").refused(2, "did you mean 'right'")
    assert dflow("fit data/t.csv -o mine.json --chip right").status == 0
    assert DeviceProfile.load("mine.json").name == "right"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["no measurements"]),
        ("model,ms\na,1", ["line 1", "milliseconds"]),
        (TABLE + "d,int8,1", ["line 5", "no model 'd'"]),
        (TABLE + "a,int8,fast", ["line 5", "'fast'"]),
        (TABLE + "a,int8,1,5", ["line 5", "more cells"]),
        (TABLE + "a,int8", ["line 5", "needs a model"]),
        (TABLE + "t.csv,int8,1", ["line 5", "not an ONNX model"]),
    ],
)
def test_a_wrong_table_is_named_by_its_line_and_the_old_profile_stays(dflow, folder, text, words):
    (folder / "data" / "t.csv").write_text(text)
    (folder / "mine.json").write_text("old")
    dflow("fit data/t.csv -o mine.json").refused(1, *words)
    assert (folder / "mine.json").read_text() == "old"
    dflow("fit data/t.csv -o data/t.csv").refused(2, "would replace")
