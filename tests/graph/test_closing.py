import gc
import threading
import weakref

import pytest
from support.graphs import PATIENCE, Gate, chain, counts, dflow_threads, same, until

import dflow as df


def test_close_finishes_what_is_in_flight():
    gate = Gate()
    graph = chain(gate, same)
    futures = [graph.submit(i) for i in range(20)]
    closer = threading.Thread(target=graph.close)
    closer.start()
    until(lambda: "closed" in graph.explain())
    gate.open()
    closer.join()
    assert [future.result(0) for future in futures] == list(range(20))


def test_close_does_not_wait_for_a_batch_to_fill():
    with chain(same, batch=df.DynamicBatch(8, max_wait_ms=1e9)) as graph:
        future = graph.submit(1)
    assert future.result(0) == 1


def test_a_with_left_by_an_exception_cancels_and_wakes_every_caller():
    gate, errors = Gate(), []

    def call():
        with pytest.raises(df.GraphClosed) as caught:
            graph(9)
        errors.append(caught.value)
        gate.open()

    with pytest.raises(KeyError), chain(gate) as graph:
        futures = [graph.submit(i) for i in range(3)]
        caller = threading.Thread(target=call)
        caller.start()
        until(lambda: graph.stats().fed == 4 and gate.seen)
        raise KeyError
    caller.join()
    assert len(errors) == 1 and gate.seen == [0]
    assert all(isinstance(future.exception(0), df.GraphClosed) for future in futures)
    assert counts(graph) == {"fed": 4, "cancelled": 4}


def test_a_close_that_times_out_names_and_abandons_the_stuck_node(caplog):
    gate = Gate()
    graph = chain(gate)
    future = graph.submit(0)
    gate.wait_until_entered()
    with pytest.raises(TimeoutError, match="'gate' is running"):
        graph.close(timeout=0.02)
    assert "abandoning node 'gate'" in caplog.text
    assert isinstance(future.exception(PATIENCE), df.GraphClosed)
    graph.close()
    gate.open()


@pytest.mark.parametrize("used", [False, True])
def test_use_after_close(used):
    graph = chain(same)
    if used:
        graph(1), graph.feed({graph.source: 1})
    graph.close(), graph.close(), graph.close(drain=False)
    uses = [
        graph,
        graph.submit,
        lambda v: list(graph.map([v])),
        lambda v: graph.acall(v).send(None),
    ]
    for use in (*uses[: 3 if used else 4], lambda _: graph.start()):
        with pytest.raises(df.GraphClosed, match="build a new"):
            use(1)
    assert graph.feed({graph.source: 1}) == 0xFFFFFFFF
    assert "closed" in graph.explain()
    assert graph.stats().fed == 2 * used


def test_closing_closes_a_paused_generator_and_frees_instances():
    events, instances = [], []

    @df.pyflow
    class Counter:
        def __call__(self, _):
            instances.append(weakref.ref(self))
            try:
                while True:
                    yield 0
            finally:
                events.append("closed")

    with df.FlowGraph([Counter.fnode()(df.FlowData())]) as graph:
        results = graph.map([0])
        next(results)
    assert events == ["closed"]
    assert instances[0]() is None


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_graphs_leave_no_thread_or_object_behind(ending):
    before, functions = set(dflow_threads()), []
    for _ in range(100):
        function = lambda value: value  # noqa: E731
        functions.append(weakref.ref(function))
        x = df.FlowData()
        graph = df.FlowGraph([df.pyflow(function, run_on="thread")(df.pyflow(function)(x))])
        graph.feed({x: df.Tensor([1])})
        assert graph.submit(1, timeout=PATIENCE).result() == 1
        if ending == "closed":
            graph.close()
    del graph, function
    until(lambda: set(dflow_threads()) <= before)
    gc.collect()
    assert not any(ref() for ref in functions)


def test_close_races_with_callers():
    for _ in range(30):
        graph, wrong = chain(same, same, depth=2), []

        def use(way, graph=graph, wrong=wrong):
            try:
                while True:
                    if way(graph) != 1:
                        wrong.append(way)
            except df.GraphClosed:
                pass

        ways = [lambda g: g(1), lambda g: g.submit(1).result(), lambda g: min(g.map([1] * 9))]
        threads = [threading.Thread(target=use, args=(way,)) for way in ways]
        for thread in threads:
            thread.start()
        graph.close(drain=bool(_ % 2))
        for thread in threads:
            thread.join()
        assert not wrong and "in_flight" not in counts(graph)
