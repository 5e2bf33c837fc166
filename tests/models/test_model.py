import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.onnx_models import affine, counting, from_text

from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID, GraphClosed, GraphError, OptionError
from dflow.models import Model, Port, describe, share_threads

WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)


def identity(kind):
    return Model(from_text(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"), threads=1)


def save_with_external_data(folder):
    path = folder / "model.onnx"
    model = onnx.load_from_string(affine(WEIGHT))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return X


@pytest.mark.parametrize(
    "value", [X, X.tolist(), X.astype(int).tolist(), X.astype(">f4"), X.T.copy().T, ArrayLike()]
)
def test_takes_arrays_of_any_layout_and_lists(value):
    np.testing.assert_array_equal(Model(affine(WEIGHT)).run(value)[0], X @ WEIGHT)


def test_takes_scalars():
    model = identity("float")
    assert [model.run(value)[0] for value in (2, 2.5, np.float32(3))] == [2, 2.5, 3]


@pytest.mark.parametrize(
    "value", [["ab", "é"], np.array(["ab", "é"]), np.array([b"ab", "é".encode()]), [b"ab", "é"]]
)
def test_strings_arrive_intact(value):
    assert identity("string[n]").run(value)[0].tolist() == ["ab", "é"]


def test_bfloat16_goes_in_and_out():
    graph = "g (bfloat16[n] x) => (float[n] y, bfloat16[n] z) {y = Cast<to=1>(x) z = Identity(x)}"
    x = np.array([1.5, 0, -3], ml_dtypes.bfloat16)[::2]
    y, z = Model(from_text(graph)).run(x)
    assert (y.tolist(), z.dtype, z.tolist()) == ([1.5, -3], x.dtype, [1.5, -3])


def test_ports_tell_dynamic_axes_scalars_and_unknown_ranks_apart():
    graph = "g (float[n, ?, 3] a, int64 b, uint8[] c) => (uint8[] y) { y = Identity(c) }"
    assert describe(from_text(graph)).inputs == (
        Port("a", np.float32, ("n", None, 3)),
        Port("b", np.int64, ()),
        Port("c", np.uint8, None),
    )


def test_dynamic_quantization_is_noticed():
    graph = "g (float[n] x) => (uint8[n] y) { y, s, z = DynamicQuantizeLinear(x) }"
    assert Model(from_text(graph)).dynamically_quantized
    assert not describe(affine(WEIGHT)).dynamically_quantized


@pytest.mark.parametrize(
    ("values", "words", "code"),
    [
        ((), r"takes 1 input\(s\) \('x'\) but got 0", 145000),
        ((X.astype(float),), r"'x' takes float32 but got float64.*astype", DATATYPE_INVALID),
        ((None,), "got a NoneType", DATATYPE_INVALID),
        (("hello",), "got text", DATATYPE_INVALID),
        ((X[0],), r"'x' has shape \(3,\), expected \('n', 3\).*batch axis", SHAPE_INVALID),
        ((X.T,), r"\(3, 2\), expected \('n', 3\); make axis 1 of size 3", SHAPE_INVALID),
        (([[1, 2, 3], [1]],), "not a rectangular", SHAPE_INVALID),
    ],
)
def test_wrong_input_is_explained_and_the_model_lives_on(values, words, code, capfd):
    model = Model(affine(WEIGHT))
    with pytest.raises(GraphError, match=words) as caught:
        model.run(*values)
    assert caught.value.error_code == code
    assert model.run(X)[0].shape == (2, 2)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("value", [[1.5], [300], [-1], [float("nan")]])
def test_a_list_is_never_rounded_or_wrapped(value):
    with pytest.raises(GraphError, match="do not fit"):
        identity("uint8[n]").run(value)


def test_failure_inside_the_model_gives_the_input_shapes():
    model = Model(from_text("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    with pytest.raises(GraphError, match=r"(?s)Add.*'a': \(2,\), 'b': \(3,\)"):
        model.run([1, 2], [1, 2, 3])


@pytest.mark.parametrize("load", [describe, Model])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "does not exist"),
        ("folder", "is a folder"),
        (b"", "is empty"),
        (affine(WEIGHT)[:40], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04....", "ZIP"),
        (b"just some words", "not an ONNX model"),
    ],
)
def test_broken_file_is_named_with_its_cause(tmp_path, load, content, words):
    path = tmp_path / "broken.onnx"
    if content == "folder":
        path.mkdir()
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(GraphError, match=f"broken.onnx.*{words}"):
        load(path)


def test_a_file_cut_anywhere_is_refused():
    whole = affine(WEIGHT)
    for length in range(len(whole)):
        with pytest.raises(GraphError):
            describe(whole[:length])


def test_a_file_with_any_byte_changed_is_read_or_refused():
    text = """g (int8[n, 2] x) => (float[n, 2] y) { y = DequantizeLinear(x, s, z) }"""
    whole = from_text(text, s=np.array(0.5, "f"), z=np.array(3, "b"))
    refused = 0
    for position in range(len(whole)):
        for byte in 0, 1, 0x63, 0xFF:
            try:
                describe(whole[:position] + bytes([byte]) + whole[position + 1 :])
            except GraphError:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (b"", "not an ONNX model"),
        (b"GGUF", "GGUF file"),
        (b"x" * 100_000, "not an ONNX model"),
        (affine(WEIGHT), "at most 2 GiB"),
    ],
    ids=["zeros", "gguf", "text", "onnx"],
)
def test_a_huge_file_is_refused_unread(tmp_path, head, words):
    (tmp_path / "huge.onnx").write_bytes(head)
    os.truncate(tmp_path / "huge.onnx", 2**40)  # sparse
    with pytest.raises(GraphError, match=words):
        describe(tmp_path / "huge.onnx")


def test_unknown_operator_is_named():
    with pytest.raises(GraphError, match="Imaginary"):
        Model(from_text("g (float x) => (float y) { y = Imaginary(x) }"))


def test_pickle_carries_the_model_and_its_external_data(tmp_path):
    path = save_with_external_data(tmp_path)
    pickled = pickle.dumps(Model(path))
    path.unlink()
    (tmp_path / "weights").unlink()
    np.testing.assert_array_equal(pickle.loads(pickled).run(X)[0], X @ WEIGHT)


def test_missing_or_short_external_data_is_named(tmp_path):
    path = save_with_external_data(tmp_path)
    with pytest.raises(GraphError, match="pass its path"):
        describe(path.read_bytes())
    (tmp_path / "weights").write_bytes(b"abc")
    with pytest.raises(GraphError, match="weights', which is truncated"):
        describe(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(GraphError, match="weights', which does not exist"):
        describe(path)


def test_threads_each_get_their_own_answer():
    model = Model(affine(WEIGHT))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: model.run(X * k)[0], range(200)))
    np.testing.assert_array_equal(results, [X * k @ WEIGHT for k in range(200)])


def test_terminate_aborts_only_the_runs_in_flight():
    model = Model(counting())
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(model.run, [2**62], [0])
        while wait([endless], 0.01).not_done:
            model.terminate()
    assert isinstance(endless.exception(), GraphClosed)
    assert model.run([3], [0])[0] == 3
    model.close()
    model.close()
    with pytest.raises(GraphClosed, match="closed"):
        model.run([3], [0])


def run_script(script, tmp_path):
    (tmp_path / "m.onnx").write_bytes(counting())
    env = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-W", "ignore", "-c", script, tmp_path / "m.onnx"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout, done.stderr


EXIT_MID_RUN = """
import atexit, contextlib, os, sys, threading
atexit.register(lambda: print(model.run([2], [0])[0]))  # runs after dflow's own hook
from dflow.errors import GraphClosed
from dflow.models import Model
assert "onnxruntime" not in sys.modules
model = Model(sys.argv[1], threads=2)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
def work(turns):
    started.release()
    while True:
        with contextlib.suppress(GraphClosed):
            model.run([turns], [0])
started = threading.Semaphore(0)
for turns in (2**62, 100, 100):
    threading.Thread(target=work, args=(turns,), daemon=True).start()
    started.acquire()
"""


def test_exit_in_the_middle_of_a_run_is_clean(tmp_path):
    assert run_script(EXIT_MID_RUN, tmp_path) == (0, "[2.]\n", "")


def test_a_forked_child_exits_though_its_parent_is_running_a_model(tmp_path):
    script = EXIT_MID_RUN + "if pid := os.fork():\n    assert os.waitpid(pid, 0)[1] == 0"
    assert run_script(script, tmp_path) == (0, "[2.]\n[2.]\n", "")


FORK_AND_CLOSE = """
import os, sys
from dflow.models import Model
model = Model(sys.argv[1], threads=4)
if pid := os.fork():
    assert os.waitpid(pid, 0)[1] == 0
print(model.run([2], [0])[0])
model.close()
"""


def test_a_forked_child_can_use_and_close_a_model(tmp_path):
    assert run_script(FORK_AND_CLOSE, tmp_path) == (0, "[2.]\n[2.]\n", "")


@pytest.mark.parametrize(
    ("requested", "weights", "shares"),
    [
        ([None], None, [8]),
        ([None] * 3, None, [3, 3, 2]),
        ([6, None, None], None, [6, 1, 1]),
        ([12, None], None, [12, 1]),
        ([None] * 10, None, [1] * 10),
        ([None, None], [90e6, 5e4], [8, 1]),
        ([], None, []),
    ],
)
def test_instances_share_the_cpus(requested, weights, shares):
    assert share_threads(requested, weights, cpus=8) == shares


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_wrong_thread_count_is_refused(threads):
    with pytest.raises(OptionError, match="threads"):
        Model(affine(WEIGHT), threads=threads)
