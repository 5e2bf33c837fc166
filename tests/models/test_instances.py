"""A model as a node: its replicas, its way to a worker, and its rarer kinds of port."""

import gc
import os
import pickle
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.onnx_models import affine, counting, from_text

import dflow as df
from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID
from dflow.models import Model, Port

WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
X = np.float32([[1, 2, 3], [4, 5, 6]])
PLACEMENTS = [{}, {"run_on": "process"}]


def graph_of(node, inputs=1):
    return df.FlowGraph([node(*(df.FlowData() for _ in range(inputs)))])


WEIGH_REPLICAS = """
import sys, numpy as np, dflow as df, onnxruntime
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
path, how, run_on = sys.argv[1:]
if how == "point":
    point = df.GraphProcessPoint(df.Framework.ONNX, path)
    node = point.fnode(1, 1).options(replicas=4, run_on=run_on)
else:
    node = df.model(path, replicas=4, run_on=run_on)
before = resident()
with df.FlowGraph([node(df.FlowData())]) as graph:
    assert all(y.tolist()[0][0] == 4096 for y in graph.map([np.ones((1, 4096), "f")] * 16))
    print((resident() - before) / 2**26)
"""


@pytest.mark.parametrize(("how", "run_on"), [("model", "pool"), ("point", "thread")])
def test_replicas_share_one_copy_of_the_weights(tmp_path, how, run_on):
    (tmp_path / "m.onnx").write_bytes(affine(np.ones((4096, 4096), np.float32)))
    command = [sys.executable, "-c", WEIGH_REPLICAS, tmp_path / "m.onnx", how, run_on]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert 0.9 < float(done.stdout or "nan") < 2, done.stderr


def test_aborting_one_replica_leaves_the_others_running():
    with graph_of(df.model(counting(), replicas=2), 2) as graph:
        with pytest.raises(TimeoutError):
            graph([2**62], [0], timeout=0.05)
        long = graph.submit([200_000], [0])
        for _ in range(3):
            with pytest.raises(TimeoutError):
                graph([2**62], [0], timeout=0.02)
        assert long.result(60) == 200_000


def test_graphs_of_one_model_close_apart():
    model = df.model(affine(WEIGHT), replicas=2)
    with graph_of(model) as one:
        with graph_of(model) as other:
            other(X)
        np.testing.assert_array_equal(list(one.map([X] * 4)), [X @ WEIGHT] * 4)


def test_a_graph_whose_start_has_failed_is_freed():
    graph = graph_of(df.model(counting(), providers=["NoSuchProvider"]), 2)
    with pytest.raises(df.GraphError, match="NoSuchProvider"):
        graph.start()
    reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert reference() is None


def test_a_worker_process_opens_external_data_by_its_path(tmp_path):
    """The weights' file is sparse, and larger than what can be sent by content."""
    model = onnx.load_from_string(affine(WEIGHT))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    os.truncate(tmp_path / "w", 2**31 + 1)
    node = df.model(tmp_path / "m.onnx")(df.FlowData())
    node.node.options(run_on="process")
    with df.FlowGraph([node]) as graph:
        np.testing.assert_array_equal(graph(X), X @ WEIGHT)


def test_an_output_that_is_also_an_input_is_a_copy():
    model = Model(from_text("g (float[n] x) => (float[n] x, float[n] y) { y = Neg(x) }"))
    x = np.arange(100_000, dtype=np.float32)
    for given in x, x[::2], x.tolist():
        echo, negated = model.run(given)
        assert not np.shares_memory(echo, x)
        assert echo.flags.owndata
        np.testing.assert_array_equal(echo, -negated)


# Optional inputs

OPTIONAL = from_text("""
    g (float[n, 2] x, optional(float[n, 2]) bias, float[n, 2] z, optional(float[n, 2]) spare)
    => (float[n, 2] y) {
        given = OptionalHasElement(bias)
        part = If(given) <
            then_branch = a () => (float[n, 2] r) { b = OptionalGetElement(bias) r = Add(x, b) },
            else_branch = b () => (float[n, 2] r) { r = Identity(x) }
        >
        y = Add(part, z)
    }""")
ONE = np.ones((1, 2), np.float32)


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_optional_inputs_may_be_left_out(device):
    model = df.model(OPTIONAL, device=device)
    assert [port.optional for port in model.inputs] == [False, True, False, True]
    assert model.inputs[1] == Port("bias", np.float32, ("n", 2))
    results = model(ONE, z=ONE), model(ONE, None, ONE), model(ONE, [[5, 6]], ONE)
    assert [result.tolist() for result in results] == [[[2, 2]], [[2, 2]], [[7, 8]]]
    with pytest.raises(df.GraphError, match="'z' too"):
        model(ONE, ONE)


@pytest.mark.parametrize(
    ("bias", "words", "code"),
    [
        (ONE.astype(float), "'bias' takes float32 but got float64", DATATYPE_INVALID),
        (ONE[:, :1], r"'bias' has shape \(1, 1\), expected", SHAPE_INVALID),
        (ONE[0], r"'bias' has shape \(2,\), expected", SHAPE_INVALID),
    ],
)
def test_optional_inputs_are_checked_like_the_rest(bias, words, code):
    with pytest.raises(df.GraphError, match=words) as caught:
        df.model(OPTIONAL)(ONE, bias, ONE)
    assert caught.value.error_code == code


@pytest.mark.parametrize("options", PLACEMENTS, ids=str)
def test_a_batched_node_may_wire_an_optional_input_or_leave_it_out(options):
    model = df.model(OPTIONAL, batch=df.DynamicBatch(8), **options)
    x = df.FlowData()
    with df.FlowGraph([model(x, x, x), model(x, z=x)]) as graph:
        for k, results in enumerate(graph.map(ONE[0] * k for k in range(20))):
            assert [y.tolist() for y in results] == [[3 * k] * 2, [2 * k] * 2]


def test_a_process_point_may_leave_out_its_last_optional_inputs(tmp_path):
    (tmp_path / "m.onnx").write_bytes(OPTIONAL)
    point = df.GraphProcessPoint(df.Framework.ONNX, tmp_path / "m.onnx")
    with graph_of(point.fnode(3, 1), 3) as graph:
        assert graph(ONE, ONE, ONE).tolist() == [[3, 3]]


# Types and encodings


@pytest.mark.parametrize("options", [*PLACEMENTS, {"batch": df.DynamicBatch(4)}], ids=str)
def test_a_bfloat16_tensor_enters_a_bfloat16_model(options):
    model = df.model(from_text("g (bfloat16[] x) => (float[] y) { y = Cast<to=1>(x) }"), **options)
    tensor = df.Tensor(np.array([1.5, -3], ml_dtypes.bfloat16))
    with graph_of(model) as graph:
        assert [y.tolist() for y in graph.map([tensor] * 5)] == [[1.5, -3]] * 5


def test_a_bfloat16_tensor_is_not_taken_for_its_bits():
    model = df.model(from_text("g (uint16[1] x) => (uint16[1] y) { y = Identity(x) }"))
    with pytest.raises(df.GraphError, match="takes uint16 but got bfloat16"):
        model(df.Tensor(np.ones(1, ml_dtypes.bfloat16)))


def test_a_quantized_port_tells_its_encoding():
    text = """g (int8[n, 2] x, int8[1] plain) => (uint8[n, 2] y) {
        real = DequantizeLinear(x, scale, zero)
        y = QuantizeLinear<axis = -1>(real, scales)
    }"""
    weights = {"scale": np.array(0.5, "f"), "zero": np.array(3, "b"), "scales": np.float32([1, 2])}
    model = pickle.loads(pickle.dumps(df.model(from_text(text, **weights))))
    encodings = [port.encoding for port in (*model.inputs, *model.outputs)]
    assert encodings == [df.ScaleOffset(0.5, -3), None, df.AxisScaleOffset(1, [1, 2])]
    name, dtype, shape, is_tensor = model.inputs[0]  # as it has always unpacked
    assert (name, dtype, shape, is_tensor) == ("x", np.int8, ("n", 2), True)
