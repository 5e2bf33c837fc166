"""`dflow fit`."""

import pytest
from support.onnx_models import from_text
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
    (folder / "data" / "t.csv").write_text("\n".join([*lines, "left,absent,int8,n/a"]))
    assert dflow("fit data/t.csv -o mine.json --chip right").status == 0


def test_a_family_is_left_out_whole_however_its_rows_name_it(dflow, folder):
    rows = "a,int8,1,ResNet", "a,float16,2,", "b,int8,3,resnet", "c,int8,4,"
    text = "\n".join(["model,precision,milliseconds,family", *rows])
    (folder / "data" / "t.csv").write_text(text)
    dflow("fit data/t.csv -o mine.json").refused(1, "at least 3", "there are 2")


def test_the_shape_of_one_input_does_not_excuse_a_guess_at_another(dflow, folder):
    signature = "m (float[1, a, 4] x, float[1, b, 4] z) => (float[1, a, 4] y, float[1, b, 4] v)"
    model = from_text(f"{signature} {{ y = Mul(x, x)  v = Mul(z, z) }}")
    (folder / "data" / "two.onnx").write_bytes(model)
    text = TABLE.replace("milliseconds", "milliseconds,shape") + 'two,int8,1,"x=1,9,4{}"'
    (folder / "data" / "t.csv").write_text(text.format(""))
    dflow("fit data/t.csv -o mine.json").refused(1, "line 5", "'z' has dynamic axes")
    (folder / "data" / "t.csv").write_text(text.format(" z=1,5,4"))
    assert dflow("fit data/t.csv -o mine.json").status == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["no measurements"]),
        ("model,ms\na,1", ["line 1", "milliseconds"]),
        (TABLE + "d,int8,1", ["line 5", "no model 'd'"]),
        (TABLE + "a,int8,fast", ["line 5", "'fast'"]),
        (TABLE + "a,int8,1,5", ["line 5", "more cells"]),
        (TABLE.replace(",", "\t") + "a\tint8\t1,204", ["line 5", "'1,204'", "thousands"]),
        (TABLE.replace(",", ";").replace("1.", "1,"), ["line 4", "commas and points"]),
        ("chip,model,precision,milliseconds\nx,a,int8,1\n,b,int8,2", ["line 3", "name it in each"]),
        (
            "model,precision,milliseconds,family\na,int8,1,x\na,w8a16,2,y",
            ["line 3", "family 'y' here"],
        ),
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
