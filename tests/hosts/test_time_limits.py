"""`call_timeout`, `retry` and `max_restarts=None`, wherever a node runs."""

import os
import signal
import time

import numpy as np
import pytest
from support.ailments import failure_of, graph_of_class, node_stats, note, notes, wait_for_file
from support.graphs import counts
from support.onnx_models import counting
from support.placed import eventually, fragile, graph_of, graph_of_udf, is_gone, kill

import dflow as df
import dflow.flow_func as ff
from dflow.runtime.hosts.remote import restarts

LIMIT = 1


@pytest.fixture
def never(tmp_path):
    """A file that a node can wait for, which comes only after the test."""
    yield tmp_path / "never"
    (tmp_path / "never").touch()


def wait_if_path(value):
    if isinstance(value, os.PathLike):
        wait_for_file(value)
    return value


def test_a_call_that_overruns_fails_alone_and_loading_has_no_limit(run_on, never):
    class Slow:
        def __init__(self):
            time.sleep(1.2 * LIMIT)

        def __call__(self, value):
            return wait_if_path(value)

    with graph_of_class(Slow, run_on=run_on, call_timeout=LIMIT, max_restarts=0) as graph:
        first, error, last = graph.map([1, never, 2], on_error="return")
        assert (first, type(error.__cause__), last) == (1, TimeoutError, 2)
        assert "more than 1 s (call_timeout)" in str(error)
        stats = node_stats(graph)
        assert (stats.failed, stats.restarts, stats.state) == (1, 1, "idle")


def test_each_step_of_a_generator_has_the_limit(run_on, never):
    def generate(last):
        for step in range(3):
            time.sleep(0.4 * LIMIT)
            yield step
        yield wait_if_path(last)

    with graph_of(generate, run_on=run_on, call_timeout=LIMIT) as graph:
        *results, error = graph.map([never], on_error="return")
    assert results == [0, 1, 2] and isinstance(error.__cause__, TimeoutError)


def test_a_udf_that_keeps_sending_is_ended(run_on):
    class Udf:
        @ff.proc_wrapper("i0,o0")
        def proc(self, context, inputs):
            context.set_output(0, inputs[0])
            while inputs[0].value:
                time.sleep(0.05)
                context.set_output(0, inputs[0])
            return 0

    with graph_of_udf(Udf, run_on=run_on, call_timeout=LIMIT) as graph:
        *sent, error, last = graph.map([1, 0], on_error="return")
    assert (set(sent), type(error.__cause__), last) == ({1}, TimeoutError, 0)


def test_a_models_run_is_ended(run_on):
    model = df.model(counting(), run_on=run_on, call_timeout=LIMIT)
    x = np.zeros(1, np.float32)
    with df.FlowGraph([model(df.FlowData(), df.FlowData())]) as graph:
        assert isinstance(failure_of(graph, np.array([2**62]), x), TimeoutError)
        assert graph(np.array([3]), x).tolist() == [3]
        assert node_stats(graph).restarts == (run_on in ("process", "ray"))


def test_a_nodes_own_timeout_is_no_overrun(run_on):
    class Counter:
        count = 0

        def __call__(self, fails):
            self.count += 1
            if fails:
                raise TimeoutError("its own")
            return self.count

    with graph_of_class(Counter, run_on=run_on, call_timeout=60, per_stream=True) as graph:
        error, count = graph.stream([True, False], on_error="return")
    assert (str(error.__cause__), count) == ("its own", 2)


@pytest.mark.parametrize("size", [1, 3_000_000])
def test_a_stopped_worker_is_ended(remote, size):
    with graph_of(len, run_on=remote, call_timeout=LIMIT) as graph:
        graph("")
        (pid,) = node_stats(graph).pids
        os.kill(pid, signal.SIGSTOP)
        try:
            assert isinstance(failure_of(graph, [*range(size // 5)]), TimeoutError)
            assert graph("ab") == 2 and node_stats(graph).pids not in [(), (pid,)]
            eventually(lambda: is_gone(pid))
        finally:
            if not is_gone(pid):
                kill(pid)


def test_a_stopped_worker_that_is_to_make_a_streams_object_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(restarts, "SLOW_START_SECONDS", 3)
    monkeypatch.setattr(restarts, "SLOW_START_RATIO", 1)
    options = {"run_on": "process", "call_timeout": LIMIT, "per_stream": True}
    with graph_of_class(Device, tmp_path / "unplugged", **options) as graph:
        graph.start()
        os.kill(node_stats(graph).pids[0], signal.SIGSTOP)
        error, result = graph.stream([1, 2], on_error="return")
    assert (type(error.__cause__), result) == (TimeoutError, 2)


def test_a_worker_that_spins_with_the_gil_is_ended(remote):
    with graph_of(lambda n: sum(range(n)), run_on=remote, call_timeout=LIMIT) as graph:
        graph(1)
        (pid,) = node_stats(graph).pids
        assert isinstance(failure_of(graph, 10**15), TimeoutError)
        eventually(lambda: is_gone(pid))
        assert graph(3) == 3


def test_retries_cover_exceptions_overruns_and_crashes(run_on, tmp_path, never):
    def troubled(log):
        note(log, "called")
        attempt = len(notes(log))
        if attempt == 2:
            wait_for_file(never)
        if attempt == 3 and run_on in ("process", "ray"):
            fragile("crash")
        if attempt < 4:
            raise ConnectionError
        return attempt

    with graph_of(troubled, run_on=run_on, call_timeout=LIMIT, retry=df.Retry(4, delay=0)) as graph:
        assert graph(tmp_path / "log") == 4
    assert (node_stats(graph).retried, node_stats(graph).failed) == (3, 0)


def test_no_retry_hides_that_a_streams_state_is_lost(run_on, never):
    class Total:
        total = 0

        def __call__(self, value):
            self.total += wait_if_path(value)
            return self.total

    options = {"run_on": run_on, "call_timeout": LIMIT, "per_stream": True, "retry": 3}
    with graph_of_class(Total, **options) as graph:
        one, three, error, four = graph.stream([1, 2, never, 4], on_error="return")
    assert (one, three, four, node_stats(graph).retried) == (1, 3, 4, 0)
    assert "state in the node was lost" in str(error)


def test_a_worker_that_dies_idle_is_replaced_once_that_is_seen(remote):
    with graph_of(fragile, run_on=remote, max_restarts=None) as graph:
        kill(graph("pid"))
        eventually(lambda: node_stats(graph).restarts and graph.stats().healthy)
        assert node_stats(graph).pids == (graph("pid"),)


def test_one_poison_does_not_use_up_the_restarts_by_being_retried(remote):
    with graph_of(fragile, run_on=remote, max_restarts=1, retry=df.Retry(3, delay=0)) as graph:
        assert isinstance(failure_of(graph, "crash"), df.TransportError)
        assert graph(1) == 1 and node_stats(graph).restarts == 3


def test_a_coroutine_is_explained(run_on):
    async def later(value): ...

    with graph_of(lambda value: later(value), run_on=run_on) as graph:
        assert "nothing would await" in str(failure_of(graph, 1))


class Device:
    """It cannot start while the file `unplugged` names its instance."""

    def __init__(self, unplugged):
        if [str(df.get_running_instance_id())] in notes(unplugged):
            raise OSError("no such device")

    def __call__(self, value):
        return fragile(value)


def test_an_outage_is_ridden_out_and_calls_meanwhile_fail_at_once(remote, tmp_path, caplog):
    unplugged = tmp_path / "unplugged"
    with graph_of_class(Device, unplugged, run_on=remote, max_restarts=None) as graph:
        graph.start()
        note(unplugged, 0)
        failure_of(graph, "crash")
        for _ in range(50):
            assert "no such device" in str(failure_of(graph, 1))
        stats = node_stats(graph)
        assert (stats.state, stats.failed, graph.stats().healthy) == ("restarting", 51, False)
        assert "is restarting" in graph.explain().splitlines()[1]
        eventually(lambda: "tries in 0.4 s" in caplog.text)
        unplugged.unlink()
        eventually(lambda: graph.stats().healthy)  # with no message to prompt it
        assert node_stats(graph).pids == (graph("pid"),)
    assert counts(graph) == {"fed": 52, "failed": 51, "delivered": 1}
    assert "tries in 0.1 s" in caplog.text and "tries in 0.2 s" in caplog.text


def test_a_replacement_that_hangs_as_it_loads_is_replaced(run_on, tmp_path, never, monkeypatch):
    monkeypatch.setattr(restarts, "SLOW_START_SECONDS", 5 if run_on == "ray" else 1)
    monkeypatch.setattr(restarts, "SLOW_START_RATIO", 1)

    class Wedged:
        def __init__(self, log):
            note(log, "made")
            if len(notes(log)) == 2:
                wait_for_file(never)

        def __call__(self, value):
            return wait_if_path(value)

    options = {"run_on": run_on, "call_timeout": LIMIT, "max_restarts": None}
    with graph_of_class(Wedged, tmp_path / "log", **options) as graph:
        failure_of(graph, never)
        assert "still loading after" in str(failure_of(graph, 1))
        eventually(lambda: graph.stats().healthy)
        assert graph(1) == 1


def test_a_sibling_serves_during_an_outage(remote, tmp_path):
    unplugged = tmp_path / "unplugged"
    with graph_of_class(Device, unplugged, run_on=remote, replicas=2, max_restarts=None) as graph:
        graph.start()
        note(unplugged, 0)
        kill(node_stats(graph).pids[0])
        assert list(graph.map(range(200))) == list(range(200))
        eventually(lambda: "no such device" in graph.explain())
        assert list(graph.map(range(200))) == list(range(200))


def test_crashes_that_inputs_cause_cost_no_back_off(caplog):
    with graph_of(fragile, run_on="process", max_restarts=None) as graph:
        *errors, last = graph.map(["crash"] * 6 + [1], on_error="return")
    assert all("SIGKILL" in str(error) for error in errors) and (len(errors), last) == (6, 1)
    assert "tries in" not in caplog.text and node_stats(graph).restarts == 6


def test_calls_that_a_lost_node_refuses_are_counted(remote):
    with graph_of(fragile, run_on=remote, max_restarts=0) as graph:
        failure_of(graph, "crash")
        failure_of(graph, 1), failure_of(graph.submit, 1), failure_of(list, graph.map([1]))
        stats = node_stats(graph)
        assert (stats.state, stats.failed, stats.pids) == ("lost", 4, ())
        assert counts(graph) == {"fed": 4, "failed": 4} and not graph.stats().healthy
        assert "no instance left" in graph.explain().splitlines()[1]


def test_a_lost_replica_is_unhealthy(remote):
    with graph_of(fragile, run_on=remote, replicas=2, max_restarts=0) as graph:
        failure_of(graph, "crash")
        assert (graph(1), node_stats(graph).state, graph.stats().healthy) == (1, "idle", False)
        assert "has lost 1 of 2 instances" in graph.explain().splitlines()[1]
