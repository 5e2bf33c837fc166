"""C++ UDFs that send from threads of their own, and those with no inputs."""

from pathlib import Path

import numpy as np
import pytest
from support.cpp_udfs import udf
from support.feeds import udf as python_udf
from support.feeds import until

import dflow as df
from dflow.errors import FLOW_FUNC_ERR_NOT_SUPPORT, FLOW_FUNC_STATUS_EXIT

WAIT = 60_000
PLACES = [{}, {"run_on": "thread"}, {"run_on": "process"}, {"call_timeout": 60}]


@pytest.fixture
def gate(tmp_path):
    """The UDFs' threads wait for this file."""
    return tmp_path / "gate"


def reported(gate):
    file = Path(f"{gate}.result")
    until(lambda: file.exists() and file.read_text().endswith("\n"))
    return int(file.read_text())


def graph_of(outputs, **options):
    graph = df.FlowGraph(list(outputs) if isinstance(outputs, tuple) else [outputs], **options)
    graph.set_contains_n_mapping_node(True)
    return graph


def fetched(graph, count, index=0):
    return [graph.fetch_data([index], WAIT)[0][0].tolist() for _ in range(count)]


@pytest.mark.parametrize("options", PLACES)
def test_a_thread_sends_after_the_call_has_returned(options, gate):
    data = df.FlowData()
    with graph_of(udf("later", gate=str(gate)).options(**options)(data)) as graph:
        try:
            assert graph.feed_data({data: [3]}, df.FlowInfo(end_time=8)) == 0
            assert fetched(graph, 1) == [[0]]
            until(lambda: graph.stats().in_flight == 0)
        finally:
            gate.touch()
        _, info, _ = graph.fetch_data(timeout=WAIT)
        assert (info.transaction_id, info.end_time) == (1, 8)
        (made,), code = graph.fetch(timeout=WAIT)
        assert (type(made), made.tolist(), code) == (df.Tensor, [1], 0)
        (last,), info, _ = graph.fetch_data(timeout=WAIT)
        assert (last.tolist(), info.transaction_id, reported(gate)) == ([2], 1, 0)


def test_a_late_send_is_refused_after_a_map(gate, caplog):
    with df.FlowGraph([udf("later", gate=str(gate))(df.FlowData())]) as graph:
        try:
            assert [each.tolist() for each in graph.map([np.int64([1])])] == [[0]]
        finally:
            gate.touch()
        assert reported(gate) == FLOW_FUNC_ERR_NOT_SUPPORT
    assert "cannot send after its call has returned" in caplog.text


@pytest.mark.parametrize("options", PLACES)
def test_threads_that_began_in_init_lose_nothing_and_keep_their_order_among_calls(options):
    data = df.FlowData()
    with graph_of(udf("timers").options(**options)(data), by_value=True) as graph:
        rows = []
        for number in range(200):
            assert graph.feed_data({data: [number]}) == 0
            rows += fetched(graph, 4)
    for sender in range(4):
        assert [count for each, count in rows if each == sender] == [*range(200)]


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_thread_of_a_stream_function_sends(run_on):
    data = df.FlowData()
    node = udf([{"func_name": "decode", "stream_input": True}]).options(run_on=run_on)
    with graph_of(node(data)) as graph:
        for number in range(3):
            assert graph.feed_data({data: [number]}) == 0
            assert fetched(graph, 1) == [[number]]


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("options", PLACES)
def test_a_thread_waits_for_room_and_holds_up_neither_a_call_nor_closing(options, is_stopped, gate):
    data = df.FlowData()
    with graph_of(udf("flood", gate=str(gate)).options(**options)(data)) as graph:
        try:
            assert graph.feed_data({data: [0]}) == 0
            until(lambda: graph.stats().in_flight == 0)
        finally:
            gate.touch()
        assert fetched(graph, 200) == [[number] for number in range(200)]
        until(lambda: graph._runtime.feeding.unread() == (128,))
        if is_stopped:
            assert graph.feed_data({data: [-1]}) == 0
            rest = list(iter(lambda: fetched(graph, 1)[0][0], -1))
            assert rest == list(range(200, 200 + len(rest)))


def test_a_late_send_has_the_labels_of_its_grid(gate):
    def label(context, messages):
        return context.set_output(0, np.array(messages[0].info.data_label))

    data, scatter = df.FlowData(), udf("scatter", gate=str(gate))
    scatter.set_balance_scatter()
    with graph_of(python_udf(label)(scatter(data))) as graph:
        try:
            assert graph.feed_data({data: [0]}) == 0
            assert fetched(graph, 1) == [0]
        finally:
            gate.touch()
        assert fetched(graph, 2) == [2, 1]


def test_a_thread_that_outlives_its_graph_is_told_so(gate):
    data = df.FlowData()
    with graph_of(udf("detach", gate=str(gate))(data)) as graph:
        assert graph.feed_data({data: [5]}) == 0
        assert fetched(graph, 20) == [[5]] * 20
    gate.touch()
    assert reported(gate) == FLOW_FUNC_STATUS_EXIT


@pytest.mark.parametrize("run_on", ["pool", "process"])
@pytest.mark.parametrize("name", ["tick", "tick apart"])
def test_a_function_with_no_inputs_is_called_while_there_is_room(name, run_on):
    functions = [
        {"func_name": "echo", "inputs_index": [0], "outputs_index": [0]},
        {"func_name": name, "inputs_index": [], "outputs_index": [1]},
    ]
    data = df.FlowData()
    with graph_of(udf(functions, 1, 2).options(run_on=run_on)(data)) as graph:
        assert graph.feed_data({data: [7]}) == 0
        assert fetched(graph, 1) == [[7]]
        assert fetched(graph, 300, 1) == [[number] for number in range(300)]
