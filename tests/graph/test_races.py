"""Orders of events that are rare by themselves, and so are brought about here."""

import concurrent.futures
import gc
import threading
import weakref

import pytest
from support.graphs import (
    PATIENCE,
    Gate,
    chain,
    counts,
    finish,
    in_thread,
    python,
    same,
    until,
    warm,
)

import dflow as df
from dflow.runtime.lifecycle import Runtime


def test_a_second_close_joins_the_drain_of_the_first():
    gate = Gate()
    graph = chain(gate)
    futures = [graph.submit(i) for i in range(5)]
    first = in_thread(graph.close)
    until(lambda: "closed" in graph.explain())
    second = in_thread(graph.close)
    concurrent.futures.wait(futures, 0.1, concurrent.futures.FIRST_COMPLETED)
    gate.open()
    first.result(PATIENCE), second.result(PATIENCE)
    assert [future.result(0) for future in futures] == list(range(5))


def test_a_cancelling_close_ends_another_thread_s_drain_of_a_stuck_node(monkeypatch):
    monkeypatch.setattr("dflow.runtime.lifecycle.GRACE_SECONDS", 0.01)
    gate = Gate()
    graph = chain(gate)
    graph.submit(0)
    gate.wait_until_entered()
    draining = in_thread(graph.close)
    until(lambda: "closed" in graph.explain())
    graph.close(drain=False)
    try:
        draining.result(PATIENCE / 3)
    finally:
        gate.open()


def test_a_call_may_follow_one_that_timed_out_before_the_start_began(monkeypatch):
    go, start = threading.Event(), Runtime._start
    monkeypatch.setattr(Runtime, "_start", lambda self: go.wait(PATIENCE) and start(self))
    with chain(same) as graph:
        try:
            for _ in range(2):
                with pytest.raises(TimeoutError):
                    graph(1, timeout=0)
        finally:
            go.set()
        assert graph(2) == 2


def test_a_start_that_closing_cuts_short_raises_graph_closed():
    gate = Gate()

    @df.pyflow
    class Slow:
        def __init__(self):
            gate(None)
            raise OSError("as a worker that closing has killed")

        def __call__(self, value):
            return value

    graph = df.FlowGraph([Slow.fnode()(df.FlowData())])
    starting = in_thread(graph.start)
    gate.wait_until_entered()
    graph.close(timeout=0)
    gate.open()
    assert isinstance(starting.exception(PATIENCE), df.GraphClosed)


def test_a_far_timer_does_not_delay_work_that_nobody_waits_for():
    seen = []
    x = df.FlowData()
    batched = df.pyflow(same, batch=df.DynamicBatch(1000, max_wait_ms=1e9), depth=1000)(x)
    with df.FlowGraph([df.pyflow(seen.append)(x), batched]) as graph:
        for number in range(20):  # until the node has been measured to be short
            graph.feed({x: number}), graph.fetch([0])
        for number in range(3):
            fetching = in_thread(graph.fetch, [0])
            concurrent.futures.wait([fetching], 0.02)  # for the pool to fall quiet
            graph.feed({x: "fetched"})
            fetching.result(PATIENCE)
            graph.feed({x: ("unfetched", number)})
            until(lambda number=number: ("unfetched", number) in seen)
            graph.fetch([0])


@pytest.mark.parametrize("run_on", ["pool", "thread"])
@pytest.mark.parametrize("door", ["call", "submit"])
def test_a_done_callback_may_wait_for_the_graph(run_on, door):
    gate, answer = Gate(), concurrent.futures.Future()

    def again(done):
        if door == "call":
            answer.set_result(graph(done.result() + 1, timeout=PATIENCE))
        else:
            answer.set_result(graph.submit(done.result() + 1).result(PATIENCE))

    with chain(gate, run_on=run_on) as graph:
        graph.submit(1).add_done_callback(again)
        gate.open()
        assert answer.result(PATIENCE / 3) == 2


def test_the_callback_of_one_timeout_does_not_delay_the_next():
    gate = Gate()
    with chain(gate) as graph:
        graph.start()
        graph.submit(1, timeout=0.05).add_done_callback(lambda _: gate._open.wait(PATIENCE))
        try:
            assert isinstance(graph.submit(2, timeout=0.06).exception(PATIENCE / 3), TimeoutError)
        finally:
            gate.open()


def test_without_workers_a_timed_submit_waits_for_another_caller_s_turn():
    gate = Gate(closed_to=[0])
    with chain(gate, workers=0) as graph:
        in_thread(graph, 0)
        gate.wait_until_entered()
        submitted = in_thread(lambda: graph.submit(1, timeout=PATIENCE))
        until(lambda: graph.stats().fed == 2)
        gate.open()
        assert submitted.result(PATIENCE).result(0) == 1


def test_without_workers_a_future_runs_what_another_caller_has_left():
    gate = Gate(closed_to=[0])
    with chain(gate, workers=0) as graph:
        hasty = in_thread(lambda: graph(0, timeout=0))
        gate.wait_until_entered()
        future = graph.submit(1)
        gate.open()
        hasty.result(PATIENCE)
        assert future.result(PATIENCE / 3) == 1


def test_a_result_that_cannot_be_read_ends_its_future():
    class CopiesOnce:
        def __init__(self, is_copy=False):
            self.is_copy = is_copy

        def __reduce__(self):
            if self.is_copy:
                raise OverflowError
            return CopiesOnce, (True,)

    port = df.pyflow(lambda _: CopiesOnce())(df.FlowData())
    with df.FlowGraph([port, port], by_value=True) as graph:
        assert graph.submit(0).exception(PATIENCE / 3) is not None
        assert counts(graph) == {"fed": 1, "delivered": 1}


def test_the_finaliser_of_a_map_s_input_may_use_the_graph():
    status, output, errors = finish(
        python("""
            import weakref
            import numpy as np
            import dflow as df

            def tensor(number):
                made = df.Tensor(np.full(2, number, np.int32))
                weakref.finalize(made, lambda: print(graph.stats().fed > number))
                return made

            with df.FlowGraph([df.ops.cast(df.FlowData(), np.float32)]) as graph:
                print(len(list(graph.map(map(tensor, range(2))))))
        """)
    )
    assert (status, output, errors) == (0, "True\nTrue\n2\n", "")


def test_the_collector_may_clear_the_stages_before_the_scheduler():
    status, output, errors = finish(
        python("""
            import gc
            from support.graphs import chain, dflow_threads, until

            def endless(value):
                while True:
                    yield value

            gc.disable()
            for graph in chain(lambda q: q.get(), stream_input="Queue"), chain(endless):
                spent = graph.map([])
                list(spent)
                graph.feed({graph.source: 1}), graph.fetch()
                cycle = [spent]  # younger than the stages, and holds the scheduler
                cycle.append(cycle)
            del graph, spent, cycle
            until(lambda: not dflow_threads())
            gc.collect()
        """)
    )
    assert (status, output, errors) == (0, "", "")


def test_a_closed_graph_is_freed_though_its_node_refers_to_it():
    class Service:
        def __init__(self):
            self.graph = chain(self.step)

        def step(self, value):
            return value

    service = Service()
    with service.graph:
        assert service.graph(1) == 1
    service = weakref.ref(service)
    gc.collect()
    assert service() is None


def test_an_unfetched_error_does_not_keep_a_dropped_graph_alive(monkeypatch):
    monkeypatch.setattr("logging.Logger.isEnabledFor", lambda *_: False)  # records hold frames

    def use():
        graph = chain(lambda value: 1 / value, workers=0)
        graph.feed({graph.source: 0})
        return weakref.ref(graph)

    graph = use()
    gc.collect()
    assert graph() is None


@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_an_error_raised_after_a_graph_was_dropped_does_not_keep_it_alive(run_on, monkeypatch):
    monkeypatch.setattr("logging.Logger.isEnabledFor", lambda *_: False)  # records hold frames
    gate = Gate(closed_to=[-1])

    def use():
        graph = chain(lambda value: 1 / (gate(value) + 1), run_on=run_on)
        warm(graph)
        runtime = graph._runtime
        step = runtime.layout.steps[1]  # a short job leaves its trash for later
        until(lambda: graph(0) == 1 and runtime.snapshot().steps[step].is_short)
        graph.feed({graph.source: -1})
        gate.wait_until_entered()
        return weakref.ref(runtime)

    runtime = use()
    gc.collect()
    assert runtime().closed
    gate.open()

    def is_freed():
        gc.collect()
        return runtime() is None

    until(is_freed)


def test_a_map_behind_results_that_its_own_thread_has_not_fetched_raises():
    def use():
        graph.feed({graph.source: 0})
        next(graph.map([1]))

    def endless(value):
        while True:
            yield value

    with chain(endless) as graph:
        error = in_thread(use).exception(PATIENCE / 3)
    assert isinstance(error, df.GraphError) and "no progress" in str(error)
