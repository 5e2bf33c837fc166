import numpy as np
import pytest
from support.graphs import PATIENCE
from support.onnx_models import affine, from_text

import dflow as df
from dflow import models
from dflow.device import GraphBuilder, create_context

WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
TWO_BY_TWO = from_text("""
    both (float[n] a, float[n] b) => (float[n] sum, float[n] difference) {
        sum = Add(a, b)
        difference = Sub(a, b)
    }""")


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "affine.onnx"
    path.write_bytes(affine(WEIGHT))
    return path


def test_a_model_is_called_with_values_or_wired_with_ports(file):
    model = df.model(file)
    assert np.array_equal(model(ROWS), ROWS @ WEIGHT)
    with df.FlowGraph([model(df.FlowData())]) as graph:
        result = graph(df.Tensor(ROWS))
        assert type(result) is np.ndarray and np.array_equal(result, ROWS @ WEIGHT)
        assert list(graph.stats().nodes) == ["affine"]


def test_inputs_go_by_position_or_name_and_may_be_constants():
    model, x = df.model(TWO_BY_TWO), df.FlowData()
    with df.FlowGraph([*model(b=x, a=[10.0])]) as graph:
        assert [result.tolist() for result in graph(np.ones(1, np.float32))] == [[11], [9]]
    with pytest.raises(df.GraphError, match=r"takes 2 input.*'b' too"):
        model(x)
    with pytest.raises(df.GraphError, match="no input 'c'"):
        model(x, c=x)


def test_a_batched_model_takes_single_rows_even_as_lists(file):
    with df.FlowGraph([df.model(file, batch=df.DynamicBatch(3))(df.FlowData())]) as graph:
        assert np.array_equal(list(graph.map(ROWS)), ROWS @ WEIGHT)
        assert np.array_equal(list(graph.map(ROWS.tolist())), ROWS @ WEIGHT)


def test_a_wrong_dtype_or_shape_fails_alone_and_gives_both(file):
    with df.FlowGraph([df.model(file)(df.FlowData())]) as graph:
        dtype, shape, good = graph.map([ROWS.astype(float), ROWS[:, :2], ROWS], on_error="return")
    assert all(word in str(dtype) for word in ("'affine'", "float32", "float64", "astype"))
    assert all(word in str(shape) for word in ("'affine'", "(4, 2)", "('n', 3)"))
    assert good.shape == (4, 2)


@pytest.mark.parametrize("content", [None, b"", b"just text", affine(WEIGHT)[:40]])
def test_a_file_that_is_no_model_is_named_at_once(tmp_path, content):
    path = tmp_path / "detector.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(df.GraphError, match=r"node 'detector'.*detector\.onnx"):
        df.model(path)


def test_the_models_of_a_graph_share_one_budget_of_threads(file, monkeypatch):
    given, real = [], models.sessions.session_options

    def spy(threads, **others):
        given.append(threads)
        return real(threads, **others)

    monkeypatch.setattr(models.threads, "available_cpus", lambda: 8)
    monkeypatch.setattr(models.sessions, "session_options", spy)
    x = df.FlowData()
    with df.FlowGraph([df.model(file, threads=2)(x), df.model(file, replicas=3)(x)]) as graph:
        graph.start()
    # Each instance has 2. The replicas' one session has a worker for each, beside its caller.
    assert given == [2, 3 + 1]


def test_batching_a_model_that_quantizes_dynamically_warns():
    source = from_text("""
        dynamic (float[n, 3] x) => (float[n, 3] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            y = DequantizeLinear(q, scale, zero)
        }""")
    df.FlowGraph([df.model(source)(df.FlowData())])
    with pytest.warns(UserWarning, match=r"'model'.*depends on its neighbours") as caught:
        df.FlowGraph([df.model(source, batch=df.DynamicBatch(8))(df.FlowData())])
    assert caught[0].filename == __file__


def test_a_graph_process_point_takes_and_gives_tensors(file):
    x = df.FlowData()
    node = df.GraphProcessPoint(df.Framework.ONNX, str(file)).fnode(1, 1)
    with df.FlowGraph([node(x)]) as graph:
        assert graph.feed_data({x: ROWS}) == 0
        (result,), code = graph.fetch()
    assert (type(result), result.tolist(), code) == (df.Tensor, (ROWS @ WEIGHT).tolist(), 0)


@pytest.mark.parametrize(("name", "ports"), [("absent.onnx", (1, 1)), ("affine.onnx", (1, 2))])
def test_a_wrong_graph_process_point_fails_the_first_feed(file, name, ports, caplog):
    x = df.FlowData()
    node = df.GraphProcessPoint(df.Framework.ONNX, str(file.parent / name)).fnode(*ports, "net")
    outputs = node(x)
    with df.FlowGraph([*outputs] if ports[1] > 1 else [outputs]) as graph:
        assert graph.feed_data({x: ROWS}) == 0xFFFFFFFF
    assert "node 'net" in caplog.text


def test_a_compiled_graph_can_be_a_node_and_outlives_it():
    context = create_context()
    builder = GraphBuilder(context)
    compiled = builder.build({"y": builder.neg(builder.input("x", "float32", [3]))})
    for _ in range(2):
        with df.FlowGraph([df.model(compiled)(df.FlowData())]) as graph:
            assert graph(ROWS[1]).tolist() == [-3, -4, -5]
    context.destroy()


def test_a_model_on_the_npu_computes_in_float16(file):
    with df.FlowGraph([df.model(file, device="npu")(df.FlowData())]) as graph:
        assert np.array_equal(graph(ROWS), ROWS @ WEIGHT)
        assert np.isinf(graph(ROWS * 1e4)).any()


@pytest.mark.parametrize("fallback", [None, "cpu"])
def test_a_lost_device_fails_messages_unless_the_node_falls_back(file, fallback):
    context = create_context()
    node = df.model(file, device=context, fallback=fallback)
    with df.FlowGraph([node(df.FlowData())]) as graph:
        graph.start()
        context.inject("lost", after=2)
        futures = [graph.submit(ROWS) for _ in range(5)]
        errors = [future.exception(PATIENCE) for future in futures]
    assert errors[:2] == [None, None]
    if fallback:
        assert all(np.array_equal(future.result(), ROWS @ WEIGHT) for future in futures)
    else:
        assert all(isinstance(error.__cause__, df.DeviceError) for error in errors[2:])
