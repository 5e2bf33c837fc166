"""Each mistake gets an error that names the node, the cause and the mend."""

import threading

import pytest
from support.graphs import chain, dflow_threads, same

import dflow as df


@df.pyflow
def add(a, b):
    return a + b


def test_a_wrong_port_count():
    x = df.FlowData()
    with pytest.raises(df.GraphError, match=r"'add' takes \(a, b\).*given 1.*give a port"):
        add(x)
    with pytest.raises(df.GraphError, match=r"add_fnode.*takes 2 input.*given 3"):
        add.fnode()(x, x, x)


def test_several_outputs_given_as_one_argument():
    pair = df.pyflow(divmod, num_returns=2)(df.FlowData(), 2)
    with pytest.raises(df.GraphError, match=r"'same'.*inside a tuple.*\*"):
        df.pyflow(same)(pair)


def test_a_wrong_number_of_values():
    with df.FlowGraph([add(df.FlowData(name="left"), df.FlowData())]) as graph:
        with pytest.raises(df.GraphError, match=r"takes 2 input.*left.*got 1"):
            graph(1)
        with pytest.raises(df.GraphError, match=r"takes 2 input.*1 iterable"):
            graph.map([1])
        assert graph(1, 2) == 3


def test_an_unwired_input():
    @df.pyflow
    class Two:
        @df.method()
        def first(self, value): ...
        @df.method()
        def second(self, value): ...

    with pytest.raises(df.GraphError, match=r"Two_fnode.*input 1 is not wired; call"):
        df.FlowGraph([Two.fnode().first(df.FlowData())])


def test_a_cycle():
    first = df.pyflow(same, name="first").fnode()
    end = df.pyflow(same, name="second")(first(df.FlowData()))
    with pytest.raises(df.GraphError, match="own output"):
        first(df.FlowOutput(first, 0))
    first(end)
    with pytest.raises(df.GraphError, match=r"cycle, 'first' -> 'second' -> 'first'; feed"):
        df.FlowGraph([end])


def test_an_unknown_option_suggests_the_nearest():
    with pytest.raises(TypeError, match=r"'same'.*'replica'; did you mean 'replicas'") as caught:
        df.pyflow(same, replica=2)
    assert isinstance(caught.value, df.GraphError)
    with pytest.raises(TypeError, match="did you mean 'num_returns'"):
        df.pyflow(num_return=2)
    with pytest.raises(TypeError, match="did you mean 'depth'"):
        add.fnode().options(dept=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"depth": 0}, "depth must be at least 1"),
        ({"depth": 1.5}, "depth must be an int"),
        ({"replicas": 5000}, "at most 1024"),
        ({"run_on": "threads"}, "did you mean 'thread'"),
        ({"on_full": "drop"}, "drop_oldest"),
        ({"batch": 32}, r"DynamicBatch\(32\)"),
    ],
)
def test_an_option_out_of_range(options, words):
    with pytest.raises(df.GraphError, match=f"'same'.*{words}"):
        df.pyflow(same, **options)


@pytest.mark.parametrize("outputs", [[], None, [df.FlowData()], [3]])
def test_outputs_that_are_not_a_list_of_ports(outputs):
    with pytest.raises(df.GraphError, match="output"):
        df.FlowGraph(outputs)


def test_too_many_nodes():
    with pytest.raises(df.GraphError, match="limit is 10000"):
        chain(*[abs] * 10_001)


@pytest.mark.parametrize("result", [(1,), 1, [1, 2]])
def test_a_result_that_is_not_a_tuple_of_the_right_length(result):
    node = df.pyflow(same, num_returns=2, name="split")
    with df.FlowGraph([*node(df.FlowData())]) as graph:
        with pytest.raises(df.NodeError, match=r"'split'.*2 outputs.*give a tuple of 2"):
            graph(result)
        assert graph((1, 2)) == (1, 2)


@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_a_constructor_that_raises_leaves_no_thread(run_on):
    @df.pyflow(run_on=run_on, replicas=2, name="camera")
    class Camera:
        def __init__(self):
            raise OSError("no such device")

        def __call__(self, value): ...

    before = set(dflow_threads())
    x = df.FlowData()
    graph = df.FlowGraph([Camera.fnode()(df.pyflow(same, run_on="thread")(x))])
    for _ in range(2):
        with pytest.raises(df.GraphError, match=r"'camera'.*no such device") as caught:
            graph(1)
        assert isinstance(caught.value.__cause__, OSError)
    assert graph.feed({x: 1}) == 0xFFFFFFFF
    graph.close()
    assert set(dflow_threads()) <= before


@pytest.mark.parametrize("workers", [None, 0])
@pytest.mark.parametrize(
    "misuse",
    [
        lambda graph: graph(0),
        lambda graph: graph.submit(0),
        lambda graph: list(graph.map([0])),
        lambda graph: graph.fetch(),
        lambda graph: graph.close(),
    ],
)
def test_a_node_that_calls_its_own_graph(misuse, workers):
    def again(value):
        return misuse(graph) if value else graph.stats().fed

    with chain(same, again, workers=workers) as graph:
        with pytest.raises(df.NodeError, match=r"'again' calls the graph that it is part of"):
            graph(1)
        assert graph(0) == 2


@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_a_constructor_that_calls_its_own_graph(run_on):
    @df.pyflow(run_on=run_on)
    class Eager:
        def __init__(self):
            graph(1)

        def __call__(self, value): ...

    graph = df.FlowGraph([Eager.fnode()(df.FlowData())])
    with pytest.raises(df.GraphError, match="constructor calls the graph"):
        graph.start()


def test_a_graph_with_no_workers_refuses_what_needs_a_thread():
    with pytest.raises(df.GraphError, match=r"'same'.*run_on='thread'.*workers=0"):
        chain(same, workers=0, run_on="thread")
    with chain(same, workers=0) as graph, pytest.raises(df.GraphError, match="workers=0"):
        graph.acall(1).send(None)


def test_calls_that_need_one_result_point_to_map_and_gather():
    def twice(value):
        yield from (value, value)

    with chain(twice) as graph:
        for call in (graph, graph.submit, lambda value: graph.acall(value).send(None)):
            with pytest.raises(df.GraphError, match=r"'twice'.*map.*gather"):
                call(1)
        assert list(graph.map([1])) == [1, 1]


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_a_wrong_timeout(timeout):
    with chain(same) as graph, pytest.raises((ValueError, TypeError), match="timeout must be"):
        graph(1, timeout=timeout)


def test_one_map_cannot_be_advanced_by_two_threads():
    inside, go_on = threading.Event(), threading.Event()

    def inputs():
        inside.set()
        go_on.wait(30)
        yield 1

    with chain(same) as graph:
        results, got = graph.map(inputs()), []
        other = threading.Thread(target=lambda: got.extend(results))
        other.start()
        inside.wait(30)
        with pytest.raises(ValueError, match="already"):
            next(results)
        go_on.set()
        other.join()
    assert got == [1]
