"""A model's providers and session options reach it wherever it runs, and its report comes back."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
from support.onnx_models import affine

import dflow as df
from dflow.runtime.instances import model_sources

CPU = "CPUExecutionProvider"
TELLS = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
X = np.float32([[1, 2, 3], [4, 5, 6]])


def run(path, framework, as_point, settings, options):
    """Gives the node's stats, and the graph's explanation."""
    if as_point:
        node = df.GraphProcessPoint(framework, path, **settings).fnode(1, 1).options(**options)
    else:
        node = pickle.loads(pickle.dumps(df.model(path, **settings, **options)))
    with df.FlowGraph([node(df.FlowData())]) as graph:
        assert graph(X).tolist() == (X @ WEIGHT).tolist()
        (stats,) = json.loads(json.dumps(graph.stats().to_dict()))["nodes"].values()
        return stats, graph.explain()


@pytest.mark.parametrize("as_point", [False, True])
def test_on_onnx_runtime(tmp_path, run_on, as_point):
    path, saved = tmp_path / "m.onnx", tmp_path / "optimized.onnx"
    path.write_bytes(affine(WEIGHT))
    settings = {"providers": [CPU], "session_options": {"optimized_model_filepath": saved}}
    stats, words = run(path, df.Framework.ONNX, as_point, settings, {"run_on": run_on})
    assert (stats["provider"], stats["fallback"]) == (CPU, 0 if TELLS else None)
    assert (f"all its 1 operator(s) on {CPU}" if TELLS else "does not say") in words
    assert saved.exists()


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_only_ray_gets_a_model_by_content(tmp_path, remote, device, monkeypatch):
    sent = []
    monkeypatch.setattr(model_sources, "self_contained", lambda s: sent.append(s) or affine(WEIGHT))
    (path := tmp_path / "m.onnx").write_bytes(affine(WEIGHT))
    with df.FlowGraph([df.model(path, device=device, run_on=remote)(df.FlowData())]) as graph:
        assert graph(X).tolist() == (X @ WEIGHT).tolist()
    assert set(sent) == ({str(path)} if remote == "ray" else set())


@pytest.mark.parametrize("as_point", [False, True])
def test_on_litert(tmp_path, run_on, as_point):
    pytest.importorskip("ai_edge_litert")
    from support import litert_models

    (path := tmp_path / "m.tflite").write_bytes(litert_models.affine(WEIGHT))
    options = {"run_on": run_on, "call_timeout": 60}
    stats, words = run(path, df.Framework.TENSORFLOW, as_point, {"providers": ["XNNPACK"]}, options)
    assert (stats["provider"], stats["fallback"]) == ("XNNPACK", 0)
    assert "all its 1 operator(s) on XNNPACK" in words
