"""A function with no inputs, beside others, is called again and again while there is room."""

import itertools
import queue
import threading

import numpy as np
import pytest
from support.cann import workspace
from support.graphs import PATIENCE, in_thread, until

import dflow as df
import dflow.flow_func as ff

WAIT = PATIENCE * 1000


class Udf:
    count = 0

    @ff.proc_wrapper("o0")
    def tick(self, context, messages):
        self.count += 1
        return len(messages) or context.set_output(0, np.array(self.count))

    @ff.proc_wrapper("i0,o1")
    def echo(self, context, messages):
        return context.set_output(1, messages[0])


@df.pyflow
class Ticker:
    def __init__(self):
        self.numbers = itertools.count(1)

    @df.method()
    def a_tick(self):
        return np.array(next(self.numbers))

    @df.method()
    def echo(self, value):
        return value


def udf_node(point=None):
    node = df.FlowNode(1, 2)
    node.add_process_point(point or df.FuncProcessPoint(py_func=Udf))
    return node


def node_from_config():
    source = f"from {__name__} import Udf"
    functions = [
        {"func_name": "tick", "inputs_index": [], "outputs_index": [0]},
        {"func_name": "echo", "inputs_index": [0], "outputs_index": [1]},
    ]
    return udf_node(df.FuncProcessPoint(workspace("ws", source, functions, outputs=2)))


def take(graph, output):
    (tensor,), info, code = graph.fetch_data([output], WAIT)
    assert code == 0
    return tensor.tolist(), info.transaction_id


def rest(graph):
    until(lambda: not any(state.running for state in graph._runtime.snapshot().steps.values()))


@pytest.mark.parametrize("run_on", ["pool", "process"])
@pytest.mark.parametrize("make", [udf_node, node_from_config, Ticker.fnode])
def test_a_source_goes_on_and_holds_up_neither_the_feed_nor_closing(make, run_on):
    x, node = df.FlowData(), make().options(run_on=run_on)
    node.set_attr("_flow_attr_depth", 4)
    with df.FlowGraph(list(node(x))) as graph:
        graph.start()
        until(lambda: graph._runtime.feeding.unread()[0] == 4)
        rest(graph)
        assert graph._runtime.feeding.unread() == (4, 0)
        assert "has 4 unread result(s)" in graph.explain()
        for n in range(1, 20):
            assert graph.feed_data({x: -n}, timeout=WAIT) == 0
            assert (take(graph, 0), take(graph, 1)) == ((n, n), (-n, n))


def test_a_source_behind_other_nodes_leaves_room_for_the_feed():
    x = df.FlowData()
    ticks, echoes = udf_node()(x)
    negative = df.pyflow(np.negative)
    with df.FlowGraph([negative(negative(ticks)), echoes]) as graph:
        graph.start()
        until(lambda: graph._runtime.feeding.unread()[0] >= 128)
        rest(graph)
        assert [graph.feed_data({x: n}, timeout=WAIT) for n in range(128)] == [0] * 128
        assert [take(graph, 0)[0] for _ in range(1000)] == list(range(1, 1001))


def test_a_source_pairs_with_fed_data_by_arrival_and_the_end_passes_it():
    x, node, seen = df.FlowData(), Ticker.fnode(), []
    pairs = df.pyflow(lambda tick, echo: (int(tick), echo))(node.a_tick(), node.echo(x))
    with df.FlowGraph([df.pyflow(seen.append)(df.chunk(pairs, 2))]) as graph:
        for letter in "abc":
            graph.feed({x: letter})
    assert seen == [[(1, "a"), (2, "b")], [(3, "c")]]


@df.pyflow
class Relay:
    def __init__(self):
        self.items = queue.SimpleQueue()

    @df.method()
    def give(self):
        yield from iter(self.items.get, None)
        self.items.put(None)

    @df.method(choice_output=lambda _: False)
    def take(self, value):
        self.items.put(value)


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_source_may_wait_for_what_its_sibling_takes(run_on):
    x = df.FlowData()
    with df.FlowGraph(list(Relay.fnode().options(run_on=run_on)(x))) as graph:
        for value in "abc":
            graph.feed({x: value})
            assert graph.fetch([0], WAIT) == ([value], 0)
        graph.feed({x: None})


def test_a_drain_does_not_wait_for_a_partner_from_a_source_that_is_blocked():
    closing = threading.Event()

    @df.pyflow
    class Silent:
        @df.method()
        def give(self):
            closing.wait()

        @df.method()
        def echo(self, value):
            return value

    x, node = df.FlowData(), Silent.fnode()
    graph = df.FlowGraph([df.pyflow(lambda a, b: b)(node.give(), node.echo(x))])
    graph.feed({x: 1})
    closed = in_thread(graph.close)
    try:
        until(lambda: graph.stats().cancelled)
    finally:
        closing.set()
    closed.result(PATIENCE)


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_source_that_fails_is_fatal(run_on, caplog):
    class Broken(Udf):
        @ff.proc_wrapper("o0")
        def tick(self, context, messages):
            raise OSError("no camera")

    node = udf_node(df.FuncProcessPoint(py_func=Broken)).options(run_on=run_on)
    with df.FlowGraph(list(node(df.FlowData()))) as graph:
        graph.start()
        assert graph.fetch([0], WAIT) == ([], 0xFFFFFFFF)
    assert "no camera" in caplog.text


@pytest.mark.parametrize(
    "use",
    [lambda g: g(1), lambda g: g.submit(1), lambda g: g.map([1]), df.FlowGraph.stream, df.pyflow],
)
def test_only_feed_and_fetch_can_run_a_source(use):
    with pytest.raises(df.GraphError, match=r"'tick' of node 'FlowNode' has no inputs.*and fetch"):
        use(df.FlowGraph(list(udf_node()(df.FlowData()))))


def test_an_option_that_a_source_cannot_have_is_refused_by_name():
    with pytest.raises(df.GraphError, match=r"call_timeout.*a function with no inputs"):
        df.FlowGraph(list(udf_node().options(call_timeout=1)(df.FlowData())))


def test_a_function_with_no_inputs_needs_a_sibling():
    with pytest.raises(df.GraphError, match="one or more"):
        df.pyflow(lambda: 1).fnode()
    with pytest.raises(ValueError, match="'tick' has no input"):
        df.FuncProcessPoint(py_func=type("Lone", (), {"tick": Udf.tick}))
