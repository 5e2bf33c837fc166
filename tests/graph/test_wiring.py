import functools
import operator
from typing import Tuple  # noqa: UP035

import numpy as np
import pytest
from support.graphs import chain, same

import dflow as df


@df.pyflow
def scale(value, factor=2, *, offset=0):
    return value * factor + offset


def run(outputs, *values):
    with df.FlowGraph(outputs) as graph:
        return graph(*values)


def test_a_call_without_ports_is_the_plain_function():
    assert scale(4, offset=1) == 9
    assert scale.__name__ == "scale"


def test_a_decorated_method_is_bound_to_its_object():
    class Meter:
        def __init__(self, factor):
            self.factor = factor

        @df.pyflow(name="convert")
        def convert(self, value):
            return value * self.factor

    assert Meter(3).convert(2) == Meter.convert(Meter(3), 2) == 6
    with df.FlowGraph([Meter(10).convert(df.FlowData())]) as graph:
        assert graph(2) == 20
        assert "convert" in graph.stats().nodes


def test_other_arguments_are_constants_and_defaults_apply():
    x = df.FlowData()
    outputs = [scale(x), scale(x, 10), scale(x, offset=1), scale(5, x), scale(1, offset=x)]
    assert run(outputs, 3) == (6, 30, 7, 15, 5)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (abs, 3),
        (str, "-3"),
        (np.float32, -3),
        (lambda v: v + 1, -2),
        (functools.partial(operator.mul, 2), -6),
        ("{}!".format, "-3!"),
        (np.negative, 3),
    ],
)
def test_any_callable_can_be_a_node(function, expected):
    assert run([df.pyflow(function)(df.FlowData())], -3) == expected


def test_inputs_are_in_the_order_they_were_made():
    first, second = df.FlowData(name="z"), df.FlowData(name="a")
    assert run([df.pyflow(operator.sub)(second, first)], 1, 10) == 9


def test_a_diamond_joins_each_transaction_with_itself():
    x = df.FlowData()
    pair = df.pyflow(lambda a, b: (a, b))
    with df.FlowGraph([pair(scale(x), scale(scale(x, 3)))]) as graph:
        assert list(graph.map(range(500))) == [(2 * i, 6 * i) for i in range(500)]


def test_one_port_may_feed_two_inputs_of_a_node_and_be_listed_twice():
    square = df.pyflow(operator.mul)(*[df.FlowData()] * 2)
    assert run([square, square], 3) == (9, 9)


def test_a_graph_holds_only_what_its_outputs_need():
    x, unused = df.FlowData(), df.FlowData()
    df.pyflow(pytest.fail)(x), scale(unused)
    assert run([scale(x)], 1) == 2


def test_outputs_are_counted_from_a_fixed_length_tuple_annotation_only():
    def old(v) -> Tuple[int, int]: ...  # noqa: UP006
    def text(v) -> "tuple[np.ndarray, Unknown, int]": ...  # noqa: F821
    def open_ended(v) -> tuple[int, ...]: ...
    def mapping(v) -> dict[str, int]: ...

    nodes = [df.pyflow(f).fnode() for f in (old, text, open_ended, mapping)]
    assert [node.output_num for node in nodes] == [2, 3, 1, 1]
    with pytest.raises(AssertionError, match="num_returns is 3"):
        df.pyflow(old, num_returns=3)


def test_an_output_that_nothing_uses_is_discarded():
    quotient, _ = df.pyflow(divmod, num_returns=2)(df.FlowData(), 3)
    with df.FlowGraph([quotient]) as graph:
        assert list(graph.map(range(1000))) == [i // 3 for i in range(1000)]


def test_names_are_made_unique_within_the_graph():
    x = df.FlowData()
    named = df.pyflow(same, name="scale_1")
    with df.FlowGraph([scale(scale(named(scale(x))))]) as graph:
        assert list(graph.stats().nodes) == ["scale", "scale_1", "scale_2", "scale_3"]


@df.pyflow
class Tally:
    def __init__(self, start, *, depth=0):
        self.total = start + depth

    @df.method()
    def add(self, value):
        self.total += value
        return self.total

    @df.method(num_returns=2)
    def compare(self, a, b):
        return min(a, b), max(a, b)


def test_a_class_keeps_its_state_and_gets_the_arguments_of_fnode():
    x = df.FlowData()
    node = Tally.fnode(100, depth=5)
    total = node.add(x)
    with df.FlowGraph([*node.compare(total, x)]) as graph:
        assert list(graph.map([1, 2, 3])) == [(1, 106), (2, 108), (3, 111)]
    with pytest.raises(TypeError, match="fnode"):
        Tally(1)


def test_each_replica_is_constructed_once_and_knows_its_number():
    made = []

    @df.pyflow(replicas=3)
    class Worker:
        def __init__(self):
            made.append((df.get_running_instance_id(), df.get_running_instance_num()))

        def __call__(self, value):
            return df.get_running_instance_id()

    with df.FlowGraph([Worker.fnode()(df.FlowData())]) as graph:
        assert made == []
        graph.start()
        assert made == [(0, 3), (1, 3), (2, 3)]
        assert set(graph.map(range(30))) == {0, 1, 2}
    assert df.get_running_instance_id() is None


def test_current_info_is_the_header_of_the_message_in_hand():
    with chain(same, lambda _: df.current_info()) as graph:
        assert [info.transaction_id for info in graph.map("abc")] == [1, 2, 3]
        info = df.FlowInfo(5, 9, transaction_id=77)
        info.set_user_data(b"camera 2")
        assert graph(df.FlowMsg("frame", info)) == info
    assert df.current_info() is None


def test_a_returned_message_sets_the_header():
    stamp = lambda value: df.FlowMsg(value + 1, df.FlowInfo(start_time=value))  # noqa: E731
    with chain(stamp, lambda v: (v, df.current_info().start_time)) as graph:
        assert list(graph.map(range(100))) == [(i + 1, i) for i in range(100)]


def test_a_chain_of_thousands_of_nodes_passes_values_and_markers():
    first = lambda value: df.SKIP if value == 1 else 1 // (value - 2)  # noqa: E731
    with chain(first, *[same] * 3000) as graph:
        results = list(graph.map(range(4), on_error="return"))
    assert [type(result) for result in results] == [int, df.NoResult, df.NodeError, int]


def test_a_schema_refuses_one_value_and_names_both_shapes():
    x = df.FlowData(schema=df.TensorDesc(df.DT_FLOAT, [-1, 3]), name="points")
    good = np.zeros((5, 3), np.float32)
    with df.FlowGraph([df.pyflow(np.shape)(x)]) as graph:
        values = [good, good[:, :2], good.astype(float), [[1, 2, 3]]]
        first, shape, dtype, listed = graph.map(values, on_error="return")
    assert (first, listed) == ((5, 3), (1, 3))
    assert "'points'" in str(shape) and "(5, 2)" in str(shape) and "(-1, 3)" in str(shape)
    assert "float64" in str(dtype) and "float32" in str(dtype)
    assert (shape.error_code, dtype.error_code) == (145021, 145022)


@pytest.mark.filterwarnings("error")
def test_a_list_takes_the_type_of_its_schema_only_if_that_holds_its_numbers():
    x = df.FlowData(schema=df.TensorDesc(df.DT_UINT8, [-1]))
    with df.FlowGraph([df.pyflow(same)(x)]) as graph:
        good, *bad = graph.map([[0, 255.0], [256], [-1], [0.5], [float("nan")]], on_error="return")
    assert (good.dtype, good.tolist()) == (np.uint8, [0, 255])
    assert [error.error_code for error in bad] == [145022] * 4


def test_init_copies_its_options_and_finalize_closes_graphs_and_forgets_names(caplog):
    df.finalize()
    options = {"ge.runFlag": "0"}
    df.init(options)
    options.clear()
    df.init({})
    assert "init was called before" in caplog.text
    assert [df.FlowData().name for _ in range(3)] == ["FlowData", "FlowData_1", "FlowData_2"]
    graph = chain(same)
    assert graph.feed({graph.source: 1}) == 0
    assert graph.stats().fed == 0
    df.finalize()
    assert df.FlowData().name == "FlowData"
    with pytest.raises(df.GraphClosed):
        graph(1)
    with pytest.raises(df.DfException, match="str to str"):
        df.init({"key": 1})
