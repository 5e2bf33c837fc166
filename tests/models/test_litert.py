import ctypes
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dflow as df

pytest.importorskip("ai_edge_litert")

from support.litert_models import Builder, affine, schema, summing

WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
X = np.float32([[1, 2, 3], [4, 5, 6]])
NEG, ABS = schema.BuiltinOperator.NEG, schema.BuiltinOperator.ABS
PLACEMENTS = [{}, {"run_on": "thread"}, {"run_on": "process"}, {"call_timeout": 60}]


def graph_of(model):
    return df.FlowGraph([model(df.FlowData())])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.tflite").write_bytes(affine(WEIGHT))
    return tmp_path / "m.tflite"


def test_a_file_or_its_bytes_run_at_once_on_any_number_of_rows(path):
    for source in path, path.read_bytes():
        model = df.model(source)
        assert [tuple(port) for port in model.inputs] == [("x", np.float32, (None, 3), True)]
        values = X, X[:1], X[:1].tolist(), X.T.copy().T, df.Tensor(X), X * 2
        results = [model(value) for value in values]  # none may be overwritten by the next
        for value, result in zip(values, results, strict=True):
            np.testing.assert_array_equal(result, np.asarray(value) @ WEIGHT)


@pytest.mark.parametrize("options", PLACEMENTS, ids=str)
def test_batches_and_replicas_give_each_its_own_result(path, options):
    rows = np.arange(150, dtype=np.float32).reshape(50, 3)
    with graph_of(df.model(path, batch=df.DynamicBatch(8), replicas=2, **options)) as graph:
        np.testing.assert_array_equal(list(graph.map(rows)), rows @ WEIGHT)


@pytest.mark.parametrize("options", [{}, {"run_on": "process"}], ids=str)
def test_each_stream_has_its_own_state(options):
    model = df.model(summing(), state={"h": "h2"}, batch=df.DynamicBatch(4), **options)
    with graph_of(model) as graph:
        streams = [graph.stream() for _ in range(3)]
        for turn in range(1, 4):
            for k, stream in enumerate(streams):
                stream.send(np.full(3, k, np.float32))
            for k, stream in enumerate(streams):
                assert stream.receive(30).tolist() == [2 * k * turn] * 3


def test_a_pickle_holds_the_model_and_its_providers(path):
    pickled = pickle.dumps(df.model(path, providers=["CPU"]))
    path.unlink()
    with graph_of(pickle.loads(pickled)) as graph:
        np.testing.assert_array_equal(graph(X), X @ WEIGHT)
        assert graph.stats().nodes["m"].provider == "CPU"


def test_a_process_point_runs_it_as_tensorflows(path):
    point = df.GraphProcessPoint(df.Framework.TENSORFLOW, path, providers=["XNNPACK"])
    with graph_of(point.fnode(1, 1)) as graph:
        assert graph(X).tolist() == (X @ WEIGHT).tolist()
        assert [node.fallback for node in graph.stats().nodes.values()] == [0]
    point = df.GraphProcessPoint(df.Framework.TENSORFLOW, path, {"input_shape": "x:1,3"})
    with pytest.raises(df.GraphError, match="LiteRT model, whose ports neither load_params"):
        graph_of(point.fnode(1, 1)).start()


def test_ports_have_the_signatures_names_and_order():
    b = Builder()
    x, y, difference, total = (b.tensor(f"call:{i}", [1]) for i in range(4))
    b.add("SUB", [x, y], [difference], "SubOptions")
    b.add("ADD", [x, y], [total], "AddOptions")
    b.sign({"x": x, "y": y}, {"difference": difference, "total": total})
    model = df.model(b.finish([y, x], [total, difference]))
    assert [port.name for port in model.outputs] == ["difference", "total"]
    assert [each.item() for each in model([5], y=[2])] == [3, 7]


def test_a_quantized_port_tells_its_encoding_and_refuses_another():
    b = Builder()
    x = b.tensor("x", [2], "INT8", quantized=(0.5, 3))
    y, real = b.tensor("y", [2], "UINT8", quantized=(0.25, 128)), b.tensor("real", [2])
    b.add("QUANTIZE", [x], [y])
    b.add("DEQUANTIZE", [x], [real])
    model = df.model(b.finish([x], [y, real]))
    encodings = [port.encoding for port in (*model.inputs, *model.outputs)]
    assert encodings == [df.ScaleOffset(0.5, -3), df.ScaleOffset(0.25, -128), None]
    values = np.int8([5, -1])
    y, real = model(df.Tensor.wrap(values, encoding=encodings[0]))
    assert real.tolist() == [1, -2] == [(int(q) - 128) * 0.25 for q in y]
    with pytest.raises(df.GraphError, match=r"'x' has the encoding .*0.5.* but got .*2.0"):
        model(df.Tensor.wrap(values, encoding=df.ScaleOffset(2, -3)))


def test_strings_go_in_as_text_and_come_out_as_bytes():
    b = Builder()
    x, y = b.tensor("x", [-1], "STRING"), b.tensor("y", [2], "STRING")
    b.add("GATHER", [x, b.constant(np.int32([1, 0]))], [y], "GatherOptions")
    model = df.model(b.finish([x], [y]))
    assert model(np.array(["é", "b"], object)).tolist() == [b"b", "é".encode()]
    with pytest.raises(df.GraphError, match="takes strings but got int"):
        model(np.array([1, 2], object))


def test_a_bfloat16_tensor_goes_in_and_a_port_of_four_bits_is_refused():
    def cast(kind):
        b = Builder()
        x, y = b.tensor("x", [2], kind), b.tensor("y", [2])
        b.add("CAST", [x], [y])
        return df.model(b.finish([x], [y]))

    tensor = df.Tensor(np.array([1.5, -3], df.DT_BF16.to_numpy()))
    assert cast("BFLOAT16")(tensor).tolist() == [1.5, -3]
    with pytest.raises(df.GraphError, match="'x' has the type INT4"):
        cast("INT4")


def test_empty_and_scalar_outputs_are_arrays():
    b = Builder()
    x, found = b.tensor("x", [-1], "BOOL"), b.tensor("found", [-1, 1], "INT64")
    rank = b.tensor("rank", [], "INT32")
    b.add("WHERE", [x], [found])
    b.add("RANK", [x], [rank])
    model = df.model(b.finish([x], [found, rank]))
    assert model([False, True])[0].tolist() == [[1]]
    found, rank = model([False, False])
    assert (found.shape, found.dtype, type(rank), rank) == ((0, 1), np.int64, np.ndarray, 1)


def test_a_wrong_input_is_explained_and_the_model_lives_on():
    model = df.model(summing())
    for values, words in [
        ((X, X.astype(float)), "'x' takes float32 but got float64"),
        ((X, X.T), r"'x' has shape \(3, 2\), expected \(None, 3\)"),
        ((X, np.ones((5, 3), np.float32)), r"(?s)failed.*'h': \(2, 3\), 'x': \(5, 3\)"),
    ]:
        assert model(X, X)[0].tolist() == (2 * X).tolist()
        with pytest.raises(df.GraphError, match=words):
            model(*values)
    assert model(X, X)[0].tolist() == (2 * X).tolist()


def test_a_model_that_cannot_take_sizes_of_one_still_starts():
    b = Builder()
    x, y = b.tensor("x", [-1]), b.tensor("y", [-1, 2])
    b.add("RESHAPE", [x, b.constant(np.int32([-1, 2]))], [y])
    assert df.model(b.finish([x], [y]))([1, 2, 3, 4]).tolist() == [[1, 2], [3, 4]]


def test_a_recurrent_operator_remembers_nothing_of_the_last_caller():
    b, one = Builder(), np.float32([[1]])
    x, y, hidden = (
        b.tensor("x", [1, 1]),
        b.tensor("y", [1, 1]),
        b.tensor("h", [1, 1], is_variable=True),
    )
    weights = b.constant(one), b.constant(one), b.constant(np.float32([0]))
    b.add("RNN", [x, *weights, hidden], [y], "RNNOptions")
    model = df.model(b.finish([x], [y]))
    assert [model(one * k).item() for k in (100, 1, 2)] == [100, 1, 2]


def test_a_model_that_assigns_its_own_variables_is_refused():
    b = Builder()
    x, y, handle = b.tensor("x", [1]), b.tensor("y", [1]), b.tensor("v", [], "RESOURCE")
    b.add("VAR_HANDLE", [], [handle], "VarHandleOptions", sharedName="v")
    b.add("READ_VARIABLE", [handle], [y])
    b.add("ASSIGN_VARIABLE", [handle, x], [])
    with pytest.raises(df.GraphError, match=r"one caller's data to the next.*state="):
        df.model(b.finish([x], [y]))


def test_an_operator_that_nothing_provides_fails_the_start():
    b = Builder()
    x, y = b.tensor("x", [-1]), b.tensor("y", [-1])
    b.add("CUSTOM", [x], [y], custom="edgetpu-custom-op")
    with pytest.raises(df.GraphError, match="edgetpu-custom-op"):
        graph_of(df.model(b.finish([x], [y]))).start()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (affine(WEIGHT)[:100], "truncated"),
        (b"<!DOCTYPE html>", "not a LiteRT model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(path, content, words):
    path.write_bytes(content)
    with pytest.raises(df.GraphError, match=f"m.tflite.*{words}"):
        df.model(path)


def test_the_simulated_npu_refuses_it_by_name(path):
    with pytest.raises(df.GraphError, match="takes only ONNX"):
        df.model(path, device="npu")


# Delegates


@pytest.fixture(scope="module")
def delegate(tmp_path_factory):
    library = tmp_path_factory.mktemp("delegate") / "libcounting.so"
    source = Path(__file__).with_name("counting_delegate.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


def chain():
    """y = cumsum(-2 * x). XNNPACK has no CUMSUM."""
    b = Builder()
    x, doubled, negated, y = (b.tensor(name, [-1]) for name in "xdny")
    b.add("ADD", [x, x], [doubled], "AddOptions")
    b.add("NEG", [doubled], [negated])
    b.add("CUMSUM", [negated, b.constant(np.array(0, np.int32))], [y], "CumsumOptions")
    return b.finish([x], [y])


def test_a_delegate_runs_its_part_at_every_size(delegate):
    runs = ctypes.c_int.in_dll(ctypes.CDLL(delegate), "runs")
    before = runs.value
    with graph_of(df.model(chain(), providers=[(delegate, {"operator": NEG})])) as graph:
        assert [graph(x).tolist() for x in ([1], [1, 2], [3])] == [[-2], [-2, -6], [-6]]
    assert runs.value == before + 3


@pytest.mark.parametrize("options", PLACEMENTS, ids=str)
def test_what_the_first_provider_leaves_is_reported(delegate, options):
    for first, share, words in [
        ((delegate, {"operator": NEG}), 2 / 3, "2 of its 3 operators fell back: 1 ADD, 1 CUMSUM."),
        ("XNNPACK", 1 / 3, "runs on XNNPACK, but 1 of its 3 operators fell back: 1 CUMSUM."),
    ]:
        with graph_of(df.model(chain(), providers=[first, "CPU"], **options)) as graph:
            assert graph([1, 2]).tolist() == [-2, -6]
            assert graph.stats().nodes["model"].fallback == share
            assert words in graph.explain()


def test_the_start_fails_unless_the_first_provider_is_in_use(delegate):
    for first, words in [
        ("libmissing.so", "cannot open shared object"),
        ("libm.so.6", "undefined symbol"),
        (delegate, "it needs the option operator"),
        ((delegate, {"operator": ABS}), "takes none of its 3 operator"),
    ]:
        with pytest.raises(df.GraphError, match=f"first provider.*{words}.*are XNNPACK, CPU"):
            graph_of(df.model(chain(), providers=[first, "XNNPACK"])).start()


def test_session_options_are_the_interpreters(path):
    options = {"num_threads": 2, "experimental_default_delegate_latest_features": True}
    np.testing.assert_array_equal(df.model(path, session_options=options)(X), X @ WEIGHT)
    with pytest.raises(df.GraphError, match="no 'threads'; did you mean 'num_threads'"):
        df.model(path, session_options={"threads": 2})(X)


FORK_AND_EXIT_MID_RUN = """
import contextlib, os, sys, threading
import numpy as np, dflow as df
model, started = df.model(sys.argv[1], threads=2), threading.Event()
def work():
    x = np.ones((100_000, 3), np.float32)
    while True:
        with contextlib.suppress(df.GraphClosed):
            model(x)
        started.set()
threading.Thread(target=work, daemon=True).start()
started.wait()
if pid := os.fork():
    assert os.waitpid(pid, 0)[1] == 0
print(model(np.ones((5000, 3), np.float32))[-1])
"""


def test_a_fork_and_an_exit_in_the_middle_of_a_run_are_clean(path):
    command = [sys.executable, "-W", "ignore", "-c", FORK_AND_EXIT_MID_RUN, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "[6. 9.]\n" * 2), done.stderr
