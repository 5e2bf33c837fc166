"""Providers other than the CPU's are tested where they are installed.

`make test-providers` installs some, and names them in DFLOW_TEST_PROVIDERS, so that none can skip.
"""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from support.batches import all_at_once, positional, rows
from support.onnx_models import affine, from_text, summing

import dflow as df
from dflow.errors import OptionError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
OPENVINO, QNN = "OpenVINOExecutionProvider", "QNNExecutionProvider"
OPTIONS = {
    OPENVINO: {"device_type": "CPU", "precision": "FP32"},
    QNN: {"backend_type": "htp"},  # a plug-in, which on x86-64 emulates Qualcomm's NPU
    CUDA: {"use_tf32": 0},
}
PLACEMENTS = [{}, {"run_on": "thread"}, {"run_on": "process"}, {"call_timeout": 60}]
TELLS = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")

WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
X = np.float32([[1, 2, 3], [4, 5, 6]])
# None of those providers has the operator Det.
PARTLY = from_text("""g (float[2, 2] x) => (float y) {
    a = Relu(x)  b = Mul(a, a)  c = Det(b)  d = Sqrt(c)  y = Add(d, c)
}""")
NOT_AT_ALL = from_text("g (float[2, 2] x) => (float y) { y = Det(x) }")


def need(name):
    if name in os.environ.get("DFLOW_TEST_PROVIDERS", "").split():
        return [(name, OPTIONS[name])]
    if name == CUDA and not os.path.exists("/dev/nvidiactl"):
        pytest.skip("there is no NVIDIA GPU")
    if name == QNN or name not in onnxruntime.get_available_providers():
        pytest.skip(f"{name} is not installed")
    return [(name, OPTIONS[name])]


def graph_of(model):
    return df.FlowGraph([model(df.FlowData())])


@pytest.mark.parametrize("options", PLACEMENTS, ids=str)
@pytest.mark.parametrize("name", [OPENVINO, QNN, CUDA])
def test_stats_and_explain_say_what_fell_back(name, options):
    with graph_of(df.model(PARTLY, providers=need(name), **options)) as graph:
        assert graph([[2, -1], [1, 3]]) == pytest.approx(42, rel=1e-2)
        stats = graph.stats().to_dict()["nodes"]["model"]
        assert (stats["provider"], stats["fallback"]) == (name, 1 / 5)
        assert f"runs on {name}, but 1 of its 5 operators fell back: 1 Det." in graph.explain()


@pytest.mark.parametrize("name", [OPENVINO, QNN, CUDA])
def test_a_provider_that_takes_nothing_fails_the_start(name):
    with pytest.raises(df.GraphError, match=f"takes none of its 1 operator.*available.*{CPU}"):
        graph_of(df.model(NOT_AT_ALL, providers=need(name))).start()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        (OPENVINO, {"device_type": "NPU"}, "failed to start.*available"),
        (OPENVINO, {"unheard_of": 1}, "unheard_of"),
        (QNN, {"device_type": "GPU"}, "no device of that device_type"),
        (CUDA, {"device_id": 999}, "available"),
    ],
)
def test_a_provider_without_its_device_fails_the_start(name, options, words):
    need(name)
    with pytest.raises(df.GraphError, match=f"(?s){words}"):
        graph_of(df.model(PARTLY, providers=[(name, options), CPU])).start()


@pytest.mark.parametrize("name", [OPENVINO, CUDA])
def test_replicas_batch_streams_with_state_on_a_provider(name):
    model = df.model(
        summing(), state={"h": "h2"}, providers=need(name), batch=df.DynamicBatch(2), replicas=2
    )
    with graph_of(model) as graph:
        streams = [graph.stream() for _ in range(5)]
        for turn in range(1, 4):
            for k, stream in enumerate(streams):
                stream.send(np.full(3, k, np.float32))
            for k, stream in enumerate(streams):
                assert stream.receive(60).tolist() == [2 * k * turn] * 3


@pytest.mark.parametrize("name", [OPENVINO, CUDA])
def test_a_provider_pads_and_trims_and_an_overlong_item_fails_alone(name):
    batch = df.DynamicBatch(3, pad=0, trim=True)
    model = df.model(positional(4), providers=need(name), batch=batch)
    (first, overlong, *others), _ = all_at_once(model, rows(2, 9, 3, 1, 2, dtype="f4"))
    assert [y.tolist() for y in (first, *others)] == [[1, 3], [1, 3, 5], [1], [1, 3]]
    assert isinstance(overlong, df.NodeError)


REGISTERED_BY_HAND = """
import sys, onnxruntime, onnxruntime_qnn as plug_in, dflow as df
onnxruntime.register_execution_provider_library("Mine", plug_in.get_library_path())
model = df.model(sys.argv[1], providers=[("Mine", {"backend_type": "htp"})], run_on="process")
with df.FlowGraph([model(df.FlowData())]) as graph:
    graph.start()
    print(graph.explain())
"""


def test_a_plug_in_that_the_program_has_registered_reaches_its_workers(tmp_path):
    need(QNN)
    if onnxruntime.__version__.startswith("1.24."):
        pytest.skip("this version does not say where a plug-in's library is")
    (tmp_path / "m.onnx").write_bytes(PARTLY)
    command = [sys.executable, "-c", REGISTERED_BY_HAND, tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert "runs on Mine, but 1 of its 5" in done.stdout, done.stderr


# With any ONNX Runtime


def test_a_nested_model_is_explained_too():
    inner = graph_of(df.model(affine(WEIGHT), providers=[CPU]))
    with graph_of(df.pyflow(inner, name="inner")) as graph:
        graph.start()
        assert "In 'inner': Node 'model' runs " in graph.explain()


def test_a_model_with_no_providers_reports_none():
    with graph_of(df.model(affine(WEIGHT))) as graph:
        graph.start()
        stats = graph.stats().nodes["model"]
        assert (stats.provider, stats.fallback, CPU in graph.explain()) == (None, None, False)


@pytest.mark.parametrize("options", [{}, {"run_on": "process"}], ids=str)
def test_a_missing_first_provider_fails_the_start_and_names_the_others(options):
    model = df.model(affine(WEIGHT), providers=["AbsentExecutionProvider", CPU], **options)
    with pytest.raises(df.GraphError, match=f"'AbsentExecutionProvider'.*available are.*{CPU}"):
        graph_of(model).start()


def test_a_provider_that_is_there_but_runs_nothing_fails_the_start():
    name = "AzureExecutionProvider"  # which has no operators of its own
    if not TELLS or name not in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime cannot show it")
    with pytest.raises(df.GraphError, match="takes none of its 1 operator"):
        graph_of(df.model(affine(WEIGHT), providers=[name, CPU])).start()


def test_a_missing_later_provider_gives_a_warning():
    with pytest.warns(UserWarning, match="goes without 'Absent'"):
        assert df.model(affine(WEIGHT), providers=[CPU, "Absent"])(X).shape == (2, 2)


@pytest.mark.parametrize(
    ("level", "fused"),
    [("ORT_DISABLE_ALL", False), (onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC, True)],
)
def test_session_options_take_enums_and_configuration_entries(tmp_path, level, fused):
    text = "g (float[2, 3] x) => (float[2, 2] y) { p = MatMul(x, w) y = Add(p, b) }"
    options = {
        "graph_optimization_level": level,
        "optimized_model_filepath": tmp_path / "saved",
        "session.save_model_format": "ORT",
    }
    df.model(from_text(text, w=WEIGHT, b=WEIGHT[0]), session_options=options)(X)
    saved = (tmp_path / "saved").read_bytes()
    assert (saved[4:8], b"Gemm" in saved) == (b"ORTM", fused)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"providers": CPU}, "providers is a list"),
        ({"providers": []}, "one or more"),
        ({"providers": [3]}, "a name or"),
        ({"providers": [CPU, CPU]}, "twice"),
        ({"providers": [(CPU, "fast")]}, "must be a plain dict"),
        ({"session_options": onnxruntime.SessionOptions()}, "plain dict.*not a SessionOptions"),
        ({"session_options": {"logid": None}}, "text or numbers"),
        ({"session_options": {"enable_profile": True}}, "did you mean 'enable_profiling'"),
        ({"session_options": {"execution_mode": "fast"}}, "one of ORT_SEQUENTIAL, ORT_PARALLEL"),
        ({"session_options": {"inter_op_num_threads": "2"}}, "of type int"),
        ({"session_options": {"intra_op_num_threads": 2}, "threads": 1}, "give only one"),
        ({"providers": [CPU], "device": "npu"}, "simulated NPU takes no providers"),
        ({"provider": [CPU]}, "did you mean 'providers'"),
    ],
)
def test_a_wrong_setting_is_named(options, words):
    with pytest.raises(OptionError, match=words):
        df.model(affine(WEIGHT), **options)(X)
