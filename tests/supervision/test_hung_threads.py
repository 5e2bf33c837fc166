"""`call_timeout` in this process. tests/hosts/test_time_limits.py has what all placements share."""

import contextvars
import os
import threading

import numpy as np
import pytest
from support import c_nodes
from support.ailments import failure_of, graph_of_class, node_stats
from support.callers import SHAPES, Gate, shaped
from support.graphs import PATIENCE, chain, counts, in_thread, same, until

import dflow as df

LIMIT = 0.3


def overruns(call, *args):
    return isinstance(failure_of(call, *args), TimeoutError)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "nested"])
def test_a_hang_costs_only_its_call_among_several_clients(shape):
    with Gate(closed_to=[13]) as gate, shaped(shape, gate, call_timeout=LIMIT) as graph:
        graph.start()
        clients = [
            in_thread(lambda start=start: list(graph.map(range(start, 30, 3), on_error="return")))
            for start in range(3)
        ]
        results = [result for client in clients for result in client.result(PATIENCE)]
        errors = [result for result in results if isinstance(result, df.NodeError)]
        assert {type(error.__cause__) for error in errors} == {TimeoutError}
        assert len(errors) <= (4 if shape == "batch" else 1) and gate.seen.count(13) == 1
        assert counts(graph) == {"fed": 30, "delivered": 30 - len(errors), "failed": len(errors)}
        gate.open()


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_threads_are_replaced_up_to_a_limit_and_come_back(run_on, replicas, caplog):
    gate = Gate(closed_to=["hang"])
    with gate, chain(gate, call_timeout=LIMIT, replicas=replicas, run_on=run_on) as graph:
        for _ in range(2 * replicas):
            assert graph(1) == 1
            assert overruns(graph, "hang")
        assert "hung in earlier calls" in str(failure_of(graph, 1))
        stats = node_stats(graph)
        assert (stats.state, stats.restarts, stats.failed) == ("stuck", replicas, 2 * replicas + 1)
        assert "'gate' is stuck" in graph.explain().splitlines()[1]
        assert not graph.stats().healthy
        gate.open()
        until(lambda: graph.stats().healthy)
        assert graph(1) == 1
    assert "abandons a thread" in caplog.text and "self._open.wait(PATIENCE)" in caplog.text


def test_the_hung_call_keeps_its_object_and_hears_that_it_is_unwanted():
    gate, events = Gate(closed_to=["hang"]), []

    class Counter:
        count = 0

        def __call__(self, value):
            self.count += 1
            gate(value)
            events.append((value, df.cancelled()))
            return self.count

        @df.teardown
        def end(self):
            events.append(("end", self.count))

    with gate, graph_of_class(Counter, call_timeout=LIMIT) as graph:
        assert graph(0) == 1 and overruns(graph, "hang") and graph(1) == 1
        gate.open()
        until(lambda: len(events) == 4)
    assert events == [(0, False), (1, False), ("hang", True), ("end", 2), ("end", 1)]


def test_only_the_stream_that_hung_loses_its_state():
    gate, ended = Gate(closed_to=["hang"]), []

    class Counter:
        count = 0

        def __call__(self, value):
            self.count += 1
            return gate(value) and self.count

        @df.teardown
        def end(self):
            ended.append(self.count)

    with gate, graph_of_class(Counter, call_timeout=LIMIT, per_stream=True) as graph:
        other = graph.stream()
        other.send("a")
        assert other.receive(PATIENCE) == 1
        *before, error, after = graph.stream(["a", "b", "hang", "c"], on_error="return")
        assert (before, after, type(error.__cause__)) == ([1, 2], 1, TimeoutError)
        assert "state in the node was lost" in str(error) and ended == [1]
        other.send("b")
        assert other.receive(PATIENCE) == 2
        gate.open()
        until(lambda: ended == [1, 3])
    assert ended == [1, 3, 2]


def test_a_strangers_paused_generator_survives():
    gate, closed = Gate(closed_to=["hang"]), []

    def generate(value):
        try:
            yield from range(500 if gate(value) == "long" else 1)
        finally:
            closed.append(value)

    with gate, chain(generate, call_timeout=LIMIT) as graph:
        paused = graph.stream(["long"])
        assert paused.receive(PATIENCE) == 0
        assert overruns(list, graph.stream(["hang"]))
        assert list(paused) == list(range(1, 500))
        gate.open()
        until(lambda: closed == ["long", "hang"])


def test_values_pass_by_reference_and_the_thread_is_kept():
    array = np.zeros(3)
    with chain(lambda value: (value, threading.get_ident()), call_timeout=9) as graph:
        results = [graph(array) for _ in range(300)]
    assert all(value is array for value, _ in results)
    assert len({thread for _, thread in results} - {threading.get_ident()}) == 1


def test_context_variables_reach_it_and_pass_on():
    variable = contextvars.ContextVar("variable")

    def generate(_):
        variable.set(variable.get() + " first")
        yield 0

    def call(_):
        variable.set(variable.get() + " second")

    port = df.pyflow(call, call_timeout=9)(df.pyflow(generate, call_timeout=9)(df.FlowData()))
    variable.set("caller")
    with df.FlowGraph([df.pyflow(lambda _: variable.get())(port)], copy_context=True) as graph:
        assert list(graph.map([0])) == ["caller first second"]


def test_cancelling_reaches_the_call():
    entered, heard = threading.Event(), threading.Event()

    def wait(_):
        entered.set()
        until(df.cancelled)
        heard.set()

    with chain(wait, call_timeout=2 * PATIENCE) as graph:
        future = graph.submit(0)
        assert entered.wait(PATIENCE) and future.cancel() and heard.wait(PATIENCE)
    assert node_stats(graph).restarts == 0


def test_a_native_node_is_abandoned_too():
    waits, opens = os.pipe()
    with c_nodes.chain(c_nodes.node("gate", params={"waits": waits}, call_timeout=LIMIT)) as graph:
        assert overruns(graph, np.zeros(1))
        assert "1 abandoned thread" in graph.explain()
        os.write(opens, b"xx")
        assert graph(np.ones(1)) == 1
        until(lambda: "abandoned thread" not in graph.explain())
    os.close(waits), os.close(opens)


def test_a_replacement_that_cannot_start_is_a_failed_restart():
    gate, failures = Gate(closed_to=["hang"]), []

    class Device:
        def __init__(self):
            if failures:
                raise failures.pop()

        def __call__(self, value):
            return gate(value)

    with gate, graph_of_class(Device, call_timeout=LIMIT, max_restarts=None) as graph:
        graph.start()
        failures += OSError("busy"), SystemExit(1)
        assert overruns(graph, "hang")
        until(lambda: not failures and graph.stats().healthy)
        assert graph(1) == 1 and node_stats(graph).restarts == 3
        gate.open()


def test_closing_does_not_wait_for_an_abandoned_thread():
    with Gate() as gate:
        with chain(gate, same, call_timeout=LIMIT) as graph:
            assert overruns(graph, 0)
        assert not any(thread.is_alive() for thread in graph._runtime.threads._threads)


class Recorder:
    """Its generator hangs at the `gate`, and its teardown at the `ending`."""

    def __init__(self, events, gate, ending=same):
        self._events, self._gate, self._ending = events, gate, ending

    def __call__(self, value):
        try:
            yield self._gate(value)
        finally:
            self._events.append("closed")

    @df.teardown
    def end(self):
        self._events.append(self._ending("ended"))


@pytest.mark.parametrize("per_stream", [False, True])
def test_a_call_that_overruns_while_the_graph_closes_keeps_its_object(per_stream):
    events = []
    with Gate() as gate:
        graph = graph_of_class(Recorder, events, gate, call_timeout=LIMIT, per_stream=per_stream)
        stream = graph.stream([0])
        gate.wait_until_entered()
        graph.close(drain=False)
        assert events == []
    until(lambda: events == ["closed", "ended"])
    stream.close()


def test_closing_waits_for_the_teardown_of_an_abandoned_object():
    events, gate, ending = [], Gate(), Gate()
    with gate, ending, graph_of_class(Recorder, events, gate, ending, call_timeout=LIMIT) as graph:
        assert overruns(list, graph.map([0]))
        gate.open()
        ending.wait_until_entered()
        closing = in_thread(graph.close)
        until(lambda: graph._runtime.closed)
        ending.open()
        closing.result(PATIENCE)
        assert events.count("ended") == 1 + len(ending.seen[1:])


def test_a_teardown_that_hangs_makes_its_node_stuck():
    options = {"call_timeout": LIMIT, "per_stream": True}
    with Gate() as ending, graph_of_class(Recorder, [], same, ending, **options) as graph:
        stream = graph.stream([0])
        until(lambda: node_stats(graph).state == "stuck")
        assert "does not end a constructor or a teardown" in graph.explain()
        ending.open()
        assert list(stream) == [0]


def test_a_stream_is_torn_down_though_no_thread_is_left():
    events, options = [], {"call_timeout": LIMIT, "per_stream": True}
    gate = Gate(closed_to=["hang"])
    with gate, graph_of_class(Recorder, events, gate, **options) as graph:
        stream = graph.stream()
        stream.send(0), stream.receive(PATIENCE)
        assert overruns(list, graph.map(["hang"])) and overruns(list, graph.map(["hang"]))
        stream.close()
        until(lambda: events == ["closed", "ended"])
        gate.open()
