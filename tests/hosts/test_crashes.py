"""Worker processes and Ray's actors survive crashes in the same way."""

import os
import threading

import numpy as np
import pytest
from support.placed import (
    eventually,
    fragile,
    graph_of,
    graph_of_udf,
    hang,
    hung_pid,
    is_gone,
    kill,
)

import dflow as df
from dflow import flow_func as ff


def test_a_crash_fails_its_message_alone_and_the_rest_keep_their_order(remote):
    values = [*range(150), "crash", *range(150)]
    with graph_of(fragile, run_on=remote, replicas=2) as graph:
        results = list(graph.map(values, on_error="return"))
    error = results.pop(150)
    assert results == [*range(150), *range(150)]
    assert isinstance(error, df.NodeError) and error.node == "fragile"


def test_killing_a_busy_process_fails_the_call_that_it_was_running(remote, tmp_path):
    with graph_of(fragile, run_on=remote) as graph:
        running = graph.submit(tmp_path / "pid")
        pid = hung_pid(tmp_path / "pid")
        waiting = [graph.submit(n) for n in range(5)]
        kill(pid)
        assert running.exception().node == "fragile"
        assert [future.result() for future in waiting] == list(range(5))


def test_killing_an_idle_process_fails_nothing(remote):
    with graph_of(fragile, run_on=remote) as graph:
        pid = graph("pid")
        kill(pid)
        assert graph("pid") != pid


def test_a_crash_fails_the_whole_batch_and_no_other(remote):
    batch = df.DynamicBatch(2, max_wait_ms=60_000)
    with graph_of(lambda items: list(map(fragile, items)), run_on=remote, batch=batch) as graph:
        results = list(graph.map(["a", "crash", "b", "c"], on_error="return"))
    assert [type(result) for result in results] == [df.NodeError, df.NodeError, str, str]


def test_only_crashes_in_a_row_count_and_then_calls_fail_at_once(remote):
    with graph_of(fragile, run_on=remote, max_restarts=1) as graph:
        for value in "crash", 1, "crash", 2, "crash", "crash":
            (result,) = graph.map([value], on_error="return")
            assert isinstance(result, df.NodeError) if value == "crash" else result == value
        with pytest.raises(df.NodeError, match=r"'fragile' has no instance left.*max_restarts"):
            graph(3)


def test_a_lost_replica_hands_its_message_on_and_leaves_the_graph_subhealthy(remote):
    data = df.FlowData()
    node = df.pyflow(fragile, run_on=remote, replicas=2, max_restarts=0)
    with df.FlowGraph([node(data)]) as graph:
        victim, survivor = graph("pid"), graph("pid")
        assert victim != survivor
        kill(victim)
        assert list(graph.map(["pid"] * 20)) == [survivor] * 20
        assert graph.feed({data: 7}) == df.errors.SUBHEALTHY
        values, code = graph.fetch()
        assert (values, code) == ([7], df.errors.SUBHEALTHY)


def test_a_replacement_that_cannot_start_loses_the_instance(remote, tmp_path):
    @df.pyflow(run_on=remote, max_restarts=1)
    class Once:
        def __init__(self):
            (tmp_path / "started").touch(exist_ok=False)

        def __call__(self, value):
            return fragile(value)

    with df.FlowGraph([Once.fnode()(df.FlowData())]) as graph:
        with pytest.raises(df.NodeError):
            graph("crash")
        with pytest.raises(df.NodeError, match="FileExistsError"):
            graph(1)


def test_a_generator_that_crashes_keeps_what_it_had_yielded(remote):
    with graph_of(lambda items: (yield from map(fragile, items)), run_on=remote) as graph:
        one, error, three = graph.map([[1, "crash", 2], [3]], on_error="return")
    assert (one, type(error), three) == (1, df.NodeError, 3)


def test_a_udf_that_crashes_restarts(remote):
    class Udf:
        @ff.proc_wrapper("i0,o0")
        def proc(self, context, inputs):
            return context.set_output(0, np.array(fragile(inputs[0].value)))

    with graph_of_udf(Udf, run_on=remote) as graph:
        error, result = graph.map(["crash", 5], on_error="return")
    assert (type(error), result.tolist()) == (df.NodeError, 5)


def test_a_stream_input_loses_only_the_message_in_hand(remote):
    def relay(values):
        while True:
            yield fragile(values.get())

    data = df.FlowData()
    with df.FlowGraph([df.pyflow(relay, stream_input="Queue", run_on=remote)(data)]) as graph:

        def through(value):
            graph.feed({data: value})
            values, code = graph.fetch(timeout=60_000)
            return code or values[0]

        assert through("crash") == ff.FLOW_FUNC_FAILED
        pid = through("pid")
        eventually(lambda: graph.stats().in_flight == 0)
        kill(pid)
        assert through(1) == 1


def test_closing_ends_a_stuck_process(remote, tmp_path, caplog):
    graph = graph_of(fragile, run_on=remote)
    future = graph.submit(tmp_path / "pid")
    pid = hung_pid(tmp_path / "pid")
    graph.close(drain=False)
    eventually(lambda: is_gone(pid))
    assert future.done() and not caplog.records


def test_closing_ends_a_stuck_constructor(remote, tmp_path):
    graph = graph_of(abs, run_on=remote, env_hook_func=lambda: hang(tmp_path / "pid"))
    with pytest.raises(TimeoutError):
        graph(1, timeout=0)
    pid = hung_pid(tmp_path / "pid")
    graph.close()
    eventually(lambda: is_gone(pid))


def test_closing_ends_idle_processes(remote):
    with graph_of(fragile, run_on=remote, replicas=2) as graph:
        pids = {graph("pid"), graph("pid")}
    assert len(pids - {os.getpid()}) == 2
    eventually(lambda: all(map(is_gone, pids)))


def test_what_cannot_be_pickled_is_named(remote):
    lock = threading.Lock()
    graph = graph_of(lambda value: lock.locked(), run_on=remote, name="guarded")
    with pytest.raises(
        df.GraphError, match=r"'guarded'.*its function.*lock through variable 'lock'"
    ):
        graph.start()


def test_a_value_or_exception_that_cannot_be_pickled_fails_its_message_alone(remote):
    def awkward(value):
        if value == "exception":
            raise ValueError("held", threading.Lock())
        return threading.Lock() if value == "result" else value

    with graph_of(awkward, run_on=remote) as graph:
        values = [0, threading.Lock(), "result", "exception", 1]
        first, argument, result, exception, last = graph.map(values, on_error="return")
    assert (first, last) == (0, 1)
    assert "pickle" in str(argument) and "pickle" in str(result)
    assert type(exception.__cause__) is ValueError
    assert "in awkward" in str(exception.__cause__.__cause__)
