"""C++ UDFs under dflow's own calls and options, in this process, where leaks are counted."""

import signal
from pathlib import Path

import numpy as np
import pytest
from support.callers import SIGNAL, handling
from support.cann import write

import dflow as df
from dflow.flow_func import MetaRunContext

WAIT = 60_000


def udf(name, inputs=1, *, streams=False, **params):
    config = {
        "workspace": str(Path(__file__).with_name("workspace")),
        "target_bin": "libudfs.so",
        "input_num": inputs,
        "output_num": 1,
        "func_list": [{"func_name": name, "stream_input": streams}],
    }
    point = df.FuncProcessPoint(write(f"{name}.json", config))
    for key, value in params.items():
        point.set_init_param(key, value)
    node = df.FlowNode(inputs, 1)
    node.add_process_point(point)
    return node


@pytest.mark.parametrize(
    ("options", "workers"),
    [({}, None), ({}, 0), ({"run_on": "thread"}, None), ({"replicas": 3}, None)],
)
def test_a_map_through_cpp_and_python_keeps_its_order(options, workers):
    data = df.FlowData()
    doubled = udf("add", 2, scale=1.0).options(**options)(data, data)
    port = udf("add", 2, scale=2.0)(doubled, df.pyflow(lambda x: x + 1)(data))
    with df.FlowGraph([port], workers=workers) as graph:
        results = [each.tolist() for each in graph.map(np.float32([n]) for n in range(500))]
    assert results == [[6 * n + 2] for n in range(500)]


def test_a_udf_that_writes_to_its_input_cannot_change_what_others_see():
    data, values = df.FlowData(), np.int64([[1], [2]])
    with df.FlowGraph([udf("delay")(data), udf("delay")(data)]) as graph:
        for value in values:
            assert graph.feed({data: value}, copy=False) == 0
        assert [each.tolist() for each in graph.fetch(timeout=WAIT)[0]] == [[2], [2]]
    assert values.tolist() == [[1], [2]]


def test_an_output_goes_at_once_and_python_runs_while_the_udf_does():
    data, flag = df.FlowData(), np.ones(1, np.int64)
    with df.FlowGraph([udf("wait")(data)]) as graph:
        assert graph.feed({data: flag}, copy=False) == 0
        first = graph.fetch(timeout=WAIT)
        flag[0] = 0
        second = graph.fetch(timeout=WAIT)
    assert [first[0][0].tolist(), second[0][0].tolist()] == [[1], [2]]


def test_a_call_raises_what_the_udf_threw():
    data = df.FlowData()
    with df.FlowGraph([udf("fail")(data)]) as graph:
        with pytest.raises(df.NodeError, match="std::runtime_error: the sensor is cold"):
            list(graph.map([np.int64([1])]))
        assert graph.stats().failed == 1


def test_a_udf_is_given_batches():
    data = df.FlowData()
    node = udf("add", 2, scale=1.0).options(batch=df.CountBatch(2))
    with df.FlowGraph([node(data, data)]) as graph:
        for number in (1, 2):
            assert graph.feed_data({data: np.float32([number])}) == 0
        assert graph.fetch_data(timeout=WAIT)[0][0].tolist() == [[2], [4]]


def test_a_stream_function_runs_in_another_process():
    data = df.FlowData()
    with df.FlowGraph([udf("endless", streams=True).options(run_on="process")(data)]) as graph:
        assert graph.feed_data({data: np.int64([7])}) == 0
        assert graph.fetch_data(timeout=WAIT)[0][0].tolist() == [7]


@pytest.mark.parametrize("raised", [KeyboardInterrupt, SystemExit, LookupError])
def test_what_a_signal_handler_raises_under_a_udf_reaches_the_caller(raised, monkeypatch):
    def handler(number, frame):
        raise raised

    monkeypatch.setattr(MetaRunContext, "raise_exception", lambda *_: signal.raise_signal(SIGNAL))
    with df.FlowGraph([udf("fail")(df.FlowData())], workers=0) as graph, handling(handler):
        with pytest.raises(BaseException) as caught:
            list(graph.map([np.int64([3])], on_error="skip"))
        assert caught.type is raised
