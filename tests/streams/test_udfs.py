"""Classes in the style of `dflow.flow_func`, and their closures."""

import logging
import time

import numpy as np
import pytest
from support.feeds import (
    WAIT_MS,
    Fetched,
    Gate,
    feed,
    fetch,
    fetch_waiting,
    node_of,
    udf,
    udf_point,
)
from support.onnx_models import affine

import dflow as df
from dflow import flow_func as ff
from dflow.errors import FAILED
from dflow.flow_func import flow_func as inner

PARAMS = {
    "int": (-(2**63), -1),
    "bool": (True, False),
    "float": (0.5, 0.0),
    "str": ("größe", ""),
    "tensor_dtype": (df.DT_INT16, None),
    "int_list": ([1, 2], []),
    "bool_list": ([False], []),
    "float_list": ([0.25, 2.0], []),
    "str_list": (["a", ""], []),
    "tensor_dtype_list": ([df.DT_FLOAT, df.DT_BOOL], []),
    "int_list_list": ([[1], [], [2, 3]], []),
}


def started_with(params):
    """The meta params that an instance gets."""
    got = []

    class Udf:
        @ff.init_wrapper()
        def init_flow_func(self, meta_params):
            got.append(meta_params)
            return ff.FLOW_FUNC_SUCCESS

        @ff.proc_wrapper("i0,i1,o0")
        def run(self, context, messages):
            return 0

    point = df.FuncProcessPoint(py_func=Udf, name="configured")
    graph = df.FlowGraph([node_of(point, 2)(df.FlowData(), df.FlowData())])
    for name, value in params.items():
        point.set_init_param(name, value)
    with graph:
        graph.start()
    [meta] = got
    return meta


def test_init_params_of_every_type_arrive_even_if_set_last():
    meta = started_with({kind: value for kind, (value, _) in PARAMS.items()} | {"tenth": 0.1})
    as_numpy = {"tensor_dtype": np.int16, "tensor_dtype_list": [np.float32, np.bool_]}
    for kind, (value, otherwise) in PARAMS.items():
        get = getattr(meta, f"get_attr_{kind}")
        assert get(kind) == (0, as_numpy.get(kind, value))
        assert get("absent") == (164001, otherwise)
        assert all(get(other) == (164002, otherwise) for other in PARAMS if other != kind)
    assert meta.get_attr_float("tenth") == (0, float(np.float32(0.1)))
    assert (meta.get_input_num(), meta.get_output_num()) == (2, 1)
    assert meta.get_name().startswith("configured")
    assert (meta.get_running_instance_id(), meta.get_running_instance_num()) == (0, 1)


@pytest.mark.parametrize("value", [None, {}, b"\xff", 2**63, [1, "a"], [[1.0]], [[[1]]]])
def test_an_init_param_of_another_type_is_refused(value):
    with pytest.raises(TypeError, match="'depth'"):
        udf_point(None).set_init_param("depth", value)


def test_functions_share_an_object_and_an_output_and_take_inputs_in_their_own_order():
    class Udf:
        total = 0

        @ff.proc_wrapper("i2,i0,o0")
        def subtract(self, context, messages):
            first, second = (msg.get_tensor().tolist() for msg in messages)
            self.total += first - second
            assert context.set_output(1, messages[0]) == 164000
            return context.set_output(0, np.array(self.total))

        @ff.proc_wrapper("i1,o1,o0")
        def report(self, context, messages):
            return context.set_output(0, np.array(self.total)) or context.set_output(1, messages[0])

    a, b, c = (df.FlowData() for _ in range(3))
    node = node_of(df.FuncProcessPoint(py_func=Udf), 3, 2)
    with df.FlowGraph(list(node(a, b, c)), workers=0) as graph:
        graph.feed_data({a: 1, c: 10}, partial_inputs=True)
        graph.feed_data({b: 5}, partial_inputs=True)
        assert [each.value for each in fetch_waiting(graph, [0])] == [9, 9]
        assert fetch_waiting(graph, [1]) == [Fetched(5, 1)]


def test_a_new_message_has_the_first_inputs_header_and_a_forwarded_one_its_own():
    def run(context, messages):
        assert context.get_user_data(2, 1) == bytearray(b"bc")
        with pytest.raises(TypeError):
            context.set_output(0, [1])
        with pytest.raises(TypeError):
            context.alloc_tensor_msg([1], "no dtype")
        new, unnumbered = context.alloc_tensor_msg([1], df.DT_INT8), context.alloc_empty_data_msg()
        new.get_tensor().numpy()[:] = 3
        unnumbered.set_transaction_id(0)
        for msg in (new, messages[1], unnumbered, context.to_flow_msg(df.Tensor(4))):
            context.set_output(0, msg)

    a, b, info = df.FlowData(), df.FlowData(), df.FlowInfo(1, 2)
    info.set_user_data(bytearray(b"abc"))
    with df.FlowGraph([udf(run, "i0,i1,o0")(a, b)], workers=0) as graph:
        graph.feed_data({a: 0}, info, partial_inputs=True)
        graph.feed_data({b: 0}, df.FlowInfo(8, 9), partial_inputs=True)
        assert fetch_waiting(graph) == [
            Fetched([3], 1, (1, 2)),
            Fetched(0, 1, (8, 9)),
            Fetched(None, 1, (1, 2)),
            Fetched(4, 1, (1, 2)),
        ]


def test_set_output_never_blocks_but_the_next_call_waits():
    calls, gate, port = [], Gate(), df.FlowData()

    def burst(context, messages):
        for _ in range(10):
            context.set_output(0, messages[0])
        calls.append(None)

    with df.FlowGraph([df.pyflow(gate, depth=1)(udf(burst)(port))]) as graph:
        feed(graph, port, 1)
        feed(graph, port, 2)
        gate.wait_until_entered()
        assert graph.fetch(timeout=20)[0] == []
        assert len(calls) <= 1
        gate.open()
        assert [fetch(graph).value for _ in range(20)] == [1] * 10 + [2] * 10


@pytest.mark.parametrize(
    ("function", "logged"), [(lambda *_: 9_900_000, "9900000"), (lambda *_: 1 / 0, "Traceback")]
)
def test_a_udf_that_fails_is_logged_and_wakes_fetch_with_failed(function, logged, caplog):
    port = df.FlowData()
    with df.FlowGraph([udf(function, name="fragile")(port)]) as graph:
        graph.feed({port: 1})
        assert graph.fetch() == graph.fetch() == ([], FAILED)
        assert graph.feed({port: 2}) == FAILED
        assert "'fragile' has no instance left" in graph.explain()
    assert "'fragile'" in caplog.text
    assert logged in caplog.text


def test_an_init_that_fails_fails_the_first_feed(caplog):
    class Udf:
        @ff.init_wrapper()
        def init_flow_func(self, meta_params):
            return meta_params.get_attr_int("absent")[0]

        @ff.proc_wrapper("i0,o0")
        def run(self, context, messages):
            return 0

    port = df.FlowData()
    assert df.FlowGraph([node_of(df.FuncProcessPoint(py_func=Udf))(port)]).feed({port: 1}) == FAILED
    assert "init_flow_func returned 164001" in caplog.text


def test_the_logger_writes_to_standard_output_and_survives_a_bad_format(capsys):
    ff.logger.error("%d crops", 3)
    ff.logger.error("%d crops", "many")
    ff.FlowFuncLogger().event("100% done")
    ff.logger.debug("hidden")
    first, second, third = capsys.readouterr().out.splitlines()
    assert first.endswith("3 crops")
    assert "many" in second
    assert third.endswith("100% done")
    assert ff.logger.is_log_enable(inner.DEBUG_LOG, inner.ERROR)
    assert not ff.logger.is_log_enable(inner.DEBUG_LOG, inner.DEBUG)
    assert not ff.logger.is_log_enable(0, 3)


def invoking(closure, function):
    point, port = udf_point(function), df.FlowData()
    point.add_invoked_closure("inner", closure)
    return df.FlowGraph([node_of(point)(port)]), port


def invoke(timeout=WAIT_MS):
    def function(context, messages):
        code, outputs = context.run_flow_model("inner", messages, timeout)
        return context.set_output(0, np.array(code) if code else outputs[0])

    return function


def test_a_closure_runs_a_model(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dflow"), "disabled", True)  # records hold tensors
    (tmp_path / "double.onnx").write_bytes(affine(2 * np.eye(2, dtype=np.float32)))
    model = df.GraphProcessPoint(df.Framework.ONNX, str(tmp_path / "double.onnx"))
    graph, port = invoking(model, invoke())
    rows = np.array([[1, 2]], np.float32)
    with graph:
        for value in (rows, rows.astype(int), rows):
            feed(graph, port, value, (3, 4))
        expected = df.model(tmp_path / "double.onnx")(rows).tolist()
        assert [fetch(graph)[:3] for _ in range(3)] == [
            (expected, 1, (3, 4)),
            (564000, 2, (3, 4)),
            (expected, 3, (3, 4)),
        ]


def test_a_closure_numbers_a_graphs_inputs_by_name_and_refuses_a_wrong_call():
    def function(context, messages):
        assert context.run_flow_model("other", messages * 2, -1) == (564000, [])
        assert context.run_flow_model("inner", messages, -1) == (564000, [])
        code, outputs = context.run_flow_model("inner", [messages[0], np.array(1)], -1)
        return code or context.set_output(0, outputs[0])

    z, a = df.FlowData(name="zebra"), df.FlowData(name="ant")
    difference = df.pyflow(lambda first, second: first.numpy() - second.numpy())(a, z)
    graph, port = invoking(df.FlowGraphProcessPoint(df.FlowGraph([difference])), function)
    with graph:
        feed(graph, port, 10)
        assert fetch(graph) == Fetched(9, 1)


def test_a_closure_that_times_out_leaves_no_result_for_the_next_call():
    gate = Gate()

    def function(context, messages):
        return invoke(5 if messages[0].get_transaction_id() == 1 else WAIT_MS)(context, messages)

    closure = df.FlowGraphProcessPoint(df.FlowGraph([df.pyflow(gate)(df.FlowData())]))
    graph, port = invoking(closure, function)
    with graph:
        feed(graph, port, 1)
        assert fetch(graph).value == 564000
        gate.open()
        feed(graph, port, 2)
        assert fetch(graph) == Fetched(2, 2)


def test_a_closure_that_skips_gives_a_code_though_it_has_no_timeout():
    def slow(tensor):
        time.sleep(0.12)  # the closure is looked at twice meanwhile
        return tensor if tensor.tolist() else df.SKIP

    closure = df.FlowGraphProcessPoint(df.FlowGraph([df.pyflow(slow)(df.FlowData())]))
    graph, port = invoking(closure, invoke(-1))
    with graph:
        feed(graph, port, 0)
        feed(graph, port, 1)
        assert [fetch(graph), fetch(graph)] == [Fetched(564000, 1), Fetched(1, 2)]


def test_an_exception_inside_a_closure_is_not_reported_outside():
    def raising(context, messages):
        if messages[0].get_tensor().tolist() == 0:
            return context.raise_exception(1, 2)
        return context.set_output(0, messages[0])

    closure = df.FlowGraph([udf(raising)(df.FlowData())])
    closure.set_inputs_align_attrs(4, -1)
    closure.set_exception_catch(True)
    graph, port = invoking(df.FlowGraphProcessPoint(closure), invoke())
    with graph:
        feed(graph, port, 0)
        feed(graph, port, 1)
        assert [fetch(graph), fetch(graph)] == [Fetched(564000, 1), Fetched(1, 2)]


def test_a_graph_point_is_only_for_closures_and_keys_are_unique():
    closure = df.FlowGraphProcessPoint(df.FlowGraph([df.pyflow(abs)(df.FlowData())]))
    with pytest.raises(df.GraphError, match="invoked closure"):
        df.FlowGraph([node_of(closure)(df.FlowData())]).start()
    port = df.FlowData()
    for point in (udf_point(invoke()), udf_point(invoke())):
        point.add_invoked_closure("inner", graph_pp=closure)
        port = node_of(point)(port)
    with pytest.raises(df.GraphError, match="unique"):
        df.FlowGraph([port]).start()
