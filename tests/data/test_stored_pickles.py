"""A pickle names the module of each class and function in it. Those that users hold must load."""

import json
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dflow as df
from dflow import _moved, transport

GOLDEN = Path(__file__).parent / "golden"
NAMES = json.loads((GOLDEN / "pickled_names.json").read_text("utf-8"))


def stored_values():
    """What the files in golden/pickles hold. Neither may ever change: add new ones instead."""
    info = df.FlowInfo(start_time=2, end_time=3, flow_flags=1, transaction_id=7)
    info.route_label, info.data_label, info.ret_code = 4, 5, -6
    info.set_user_data(b"user", 2)
    encodings = [
        df.ScaleOffset(0.5, -3),
        df.AxisScaleOffset(0, [0.5, 0.25], [1, -1]),
        df.BwScaleOffset(4, 0.5, 1),
        df.BwAxisScaleOffset(4, 0, [0.5, 0.25], [0, 1]),
        df.BlockwiseExpansion(0, [0.5, 0.25], num_blocks_per_axis=2, block_scales=[16, 4, 1, 16]),
    ]
    small = np.int8([[7, -8, 3, -1], [5, -2, -7, 4]])
    return {
        "tensor": [df.Tensor(np.float32([[1, 2], [3, 4]])), df.Tensor(["é", ""])],
        "quantized": [df.Tensor.wrap(small, encoding=encoding) for encoding in encodings],
        "encoding": encodings,
        "flow_info": [info, df.FlowFlag.DATA_FLOW_FLAG_SEG],
        "flow_msg": [
            df.FlowMsg(value, info) for value in (df.Tensor([1, 2]), b"raw", {1: 2}, None)
        ],
        "tensor_desc": [df.TensorDesc(df.DT_INT16, [2, 3]), df.DT_BF16],
        "skip": [df.SKIP],
        "batch": [df.DynamicBatch(8, 2, pad=0), df.CountBatch(4, timeout=5), df.TimeBatch(10)],
        "pipe_message": [transport.Message(metadata=b"about")],
    }


def comparable(value):
    return df.FlowMsg(value) if isinstance(value, df.Tensor) else value


@pytest.mark.parametrize("name", list(stored_values()))
def test_a_stored_message_with_a_pickled_payload_loads(name):
    stored = (GOLDEN / "pickles" / f"{name}.bin").read_bytes()
    loaded = df.FlowMsg.from_bytes(stored, allow_pickle=True).value
    expected = stored_values()[name]
    assert list(map(type, loaded)) == list(map(type, expected))
    assert list(map(comparable, loaded)) == list(map(comparable, expected))


def load_name(stored):
    module, name = stored.split(":")
    return pickle.loads(f"c{module}\n{name}\n.".encode())


@pytest.mark.parametrize("public", NAMES)
def test_each_name_that_a_release_has_pickled_gives_what_it_stood_for(public):
    for stored in NAMES[public]:
        assert load_name(stored) is pkgutil.resolve_name(public)


def test_pickle_alone_loads_them_in_a_program_that_has_not_imported_dflow():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0].tolist())"
    payload = (GOLDEN / "pickles" / "tensor.bin").read_bytes()[128:]
    done = subprocess.run([sys.executable, "-c", program], input=payload, capture_output=True)
    assert (done.stdout, done.stderr) == (b"[[1.0, 2.0], [3.0, 4.0]]\n", b"")


@pytest.mark.parametrize("public", NAMES)
def test_the_name_that_is_pickled_today_is_on_record(public):
    """If this fails, add the new name to the list, and the old one to dflow/_moved.py."""
    thing = pkgutil.resolve_name(public)
    assert f"{thing.__module__}:{thing.__qualname__}" in NAMES[public]


def test_every_moved_name_leads_somewhere():
    for old, _, names in _moved._MOVES:
        for name in names.split():
            assert callable(load_name(f"dflow.{old}:{name.partition('=')[0]}"))


def test_a_stored_model_still_runs():
    stored = (GOLDEN / "pickles" / "models.bin").read_bytes()
    for model in df.FlowMsg.from_bytes(stored, allow_pickle=True).value:  # on the CPU, and the NPU
        with df.FlowGraph([model(df.FlowData())]) as graph:
            assert graph(np.float32([[1, 2]])).tolist() == [[2, 4]]


def test_a_stored_port_still_builds_its_graph():
    stored = (GOLDEN / "pickles" / "wired_port.bin").read_bytes()
    (latest,) = df.FlowMsg.from_bytes(stored, allow_pickle=True).value
    with df.FlowGraph([latest.port]) as graph:
        assert np.concatenate(graph(np.arange(8))).tolist() == [0, -1, -2, -3, -4, -5, -6, -7]
    (latest,) = df.FlowMsg.from_bytes(stored, allow_pickle=True).value
    with df.FlowGraph([df.pyflow(lambda value, _: value)(df.FlowData(), latest)]) as graph:
        assert graph(np.arange(8), np.arange(8)).tolist() == list(range(8))


@pytest.mark.parametrize(
    ("stored", "public"),
    [
        ("dflow._core.doors:Doors", "dflow:FlowGraph"),
        ("dflow.flow_func._calls:CallState", "dflow.flow_func:MetaRunContext"),
        ("dflow.transport._caller:Caller", "dflow.transport.worker:Worker"),
    ],
)
def test_the_bases_through_which_inherited_methods_were_pickled_are_found(stored, public):
    assert issubclass(pkgutil.resolve_name(public), load_name(stored))
