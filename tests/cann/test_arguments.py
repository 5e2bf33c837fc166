"""Arguments in the forms that CANN takes."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.cann import run, write
from support.graphs import PATIENCE, finish, python

import dflow as df
import dflow.flow_func as ff
from dflow.compat import create_func_ws


class Params:
    def init_flow_func(self, params):
        self.found = [
            params.get_attr_int("int"),
            params.get_attr_str("bytes"),
            params.get_attr_int_list("tuple"),
            params.get_attr_str_list("texts"),
            params.get_attr_int_list_list("rows"),
        ]

    @ff.proc_wrapper("i0,i1,o0")
    def run(self, context, messages):
        found = [*self.found, messages[0].value]
        return context.set_output(np.int64(0), ff.FlowMsg(found))


def test_init_params_and_port_numbers_take_tuples_bytes_and_numpy_integers():
    point = df.FuncProcessPoint(py_func=Params)
    point.set_init_param("int", np.uint8(3))
    point.set_init_param("bytes", "é".encode())
    point.set_init_param("tuple", (1, np.int32(2)))
    point.set_init_param("texts", (b"a", np.str_("b")))
    point.set_init_param("rows", ((1,), [np.int64(2), 3]))
    zero, one, two = np.arange(3)
    node, x, y = df.FlowNode(two, one), df.FlowData(), df.FlowData()
    node.add_process_point(point)
    node.map_input(zero, point, one)
    node.map_input(one, point, zero)
    node.map_output(zero, point, zero)
    with df.FlowGraph([node(x, y)]) as graph:
        graph.feed({x: "x", y: "y"})
        found = [(0, 3), (0, "é"), (0, [1, 2]), (0, ["a", "b"]), (0, [[1], [2, 3]]), "y"]
        assert graph.fetch([zero]) == ([found], 0)
    with pytest.raises(TypeError, match="'bad' is bytes, but not UTF-8"):
        point.set_init_param("bad", b"\xff")


def test_a_wrong_flow_info_is_reported_ahead_of_a_graph_that_cannot_be_built():
    x = df.FlowData()
    graph = df.FlowGraph([df.FlowNode(1, 1)(x)])
    assert graph.feed_data({x: 1}, flow_info=3) == 145000
    assert graph.feed_data({x: 1}) == 0xFFFFFFFF


def test_stream_input_on_a_class_applies_to_its_methods():
    @df.pyflow(stream_input="Queue")
    class Pairs:
        @df.method()
        def add(self, numbers):
            return numbers.get() + numbers.get()

    with df.FlowGraph([Pairs.fnode().add(df.FlowData())]) as graph:
        assert list(graph.map([1, 2, 3, 4])) == [3, 7]


def test_a_new_workspace_may_have_a_stream_function(monkeypatch, capsys):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    create_func_ws.main(["-f", "f:i0:o0:stream_input,g:i1:o1", "-c", "Two"])
    assert "builds only under dflow" in capsys.readouterr().out
    assert "builds only under dflow" in Path("CMakeLists.txt").read_text()
    functions = json.loads(Path("func_two.json").read_text())["func_list"]
    assert [function.get("stream_input") for function in functions] == [True, None]
    source = Path("src_python/func_two.py")
    text = source.read_text().replace("dataflow", "dflow")
    source.write_text(text.replace("[0].get()", "[0].get(); run_context.set_output(0, message)"))
    node, x = df.FlowNode(2, 2), df.FlowData()
    node.add_process_point(df.FuncProcessPoint("func_two.json"))
    with df.FlowGraph(list(node(x, x))) as graph:
        graph.feed({x: "a"})
        assert graph.fetch([0], PATIENCE * 1000) == (["a"], 0)


@pytest.mark.parametrize("keyword", ["data_pos", "pos"])
def test_positions_may_be_given_under_either_name(keyword):
    config = ff.BalanceConfig(2, 2)
    config.set_data_pos(**{keyword: [(1, 0)]})
    assert config._labels("scatter", 1) == [(3, 3)]
    with pytest.raises(TypeError, match="one list of positions"):
        config.set_data_pos([(0, 0)], pos=[(0, 0)])


def test_the_log_level_may_be_given_under_either_name():
    script = """
        from dataflow.utils import log
        for keyword, level in ("level", log.INFO), ("log_level", log.DEBUG):
            log.set_log_level(**{keyword: level})
            assert log.get_log_level() == level
    """
    run(write("main.py", script))


def test_a_serializer_registered_for_ndarray_is_used():
    script = """
        import numpy as np, dflow as df, dflow.flow_func as ff

        df.msg_type_register.register(
            1030, np.ndarray, lambda a: bytes(map(int, a)), lambda data: np.array(list(data), "f4")
        )

        class Look:
            @ff.proc_wrapper("i0,o0,o1")
            def run(self, context, messages):
                seen = messages[0].get_msg_type(), bytes(messages[0].get_raw_data())
                context.set_output(0, ff.FlowMsg(seen))
                return context.set_output(1, np.array([9], "i2"))

        for run_on in "pool", "process":
            x, node = df.FlowData(), df.FlowNode(1, 2).options(run_on=run_on)
            node.add_process_point(df.FuncProcessPoint(py_func=Look))
            kind = df.pyflow(lambda a: a.dtype.name, run_on=run_on)
            with df.FlowGraph([*node(x), kind(x)], by_value=True) as graph:
                graph.feed({x: np.array([1, 2])})
                (seen, tensor, name), code = graph.fetch()
                assert (seen, tensor.tolist(), name) == ((1030, b"\\1\\2"), [9], "float32")

        with df.FlowGraph([kind(df.FlowData())]) as graph:  # a process needs no by_value for it
            assert graph(np.array([1, 2])) == "float32"
    """
    status, _, errors = finish(python(script))
    assert status == 0, errors
