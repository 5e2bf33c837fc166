"""What a node in another process can ask about its call, and how a cancellation reaches it."""

import os
import time

import numpy as np
import pytest
from support.callers import graph_from
from support.onnx_models import counting
from support.placed import eventually, graph_of, graph_of_udf

import dflow as df
from dflow import flow_func as ff


def facts():
    ids = [info.transaction_id for info in df.current_infos()]
    assert ids[0] == df.current_info().transaction_id
    return [df.current_stream(), len(ids), df.cancelled()]


def test_functions_generators_and_stream_inputs_know_their_stream(remote):
    def function(before):
        return [*before, facts()]

    def generator(before):
        yield df.SKIP
        yield function(before)

    def puller(values):
        while True:
            yield function(values.get())

    def chain(port):
        port = df.pyflow(generator, run_on=remote)(df.pyflow(function, run_on=remote)(port))
        return df.pyflow(puller, run_on=remote, stream_input="Queue")(port)

    with graph_from(chain) as graph:
        for name in "camera", 0:
            with graph.stream([[]] * 30, name=name) as stream:
                assert list(stream) == [[[name, 1, False]] * 3] * 30
            assert list(graph.map([[]])) == [[[None, 1, False]] * 3]


def test_a_udf_knows_its_stream():
    class Udf:
        @ff.proc_wrapper("i0,o0")
        def name(self, context, inputs):
            context.set_output(0, np.array([df.current_stream()]))

    with graph_of_udf(Udf, run_on="process") as graph:
        stream = graph.stream([np.zeros(1)], name=7)
        assert [np.asarray(result).tolist() for result in stream] == [[7]]


def test_a_batch_has_each_header_and_a_stream_only_if_it_has_one(remote):
    def rows(items):
        if "bad" in items:
            raise ValueError("bad")
        ids = [info.transaction_id for info in df.current_infos()]
        return [[df.current_stream(), ids]] * len(items)

    batch = df.DynamicBatch(2, max_wait_ms=60_000, isolate_errors=True)
    with graph_of(rows, run_on=remote, batch=batch) as graph:
        a, b = graph.stream(name="a"), graph.stream(name="b", on_error="return")
        results = []
        for other, value in (a, "good"), (b, "good"), (b, "bad"):
            a.send("good")
            other.send(value)
            results += a.receive(60), other.receive(60)
    first, second, mixed, _, alone, _ = results
    assert first == second and first[0] == "a" and len(set(first[1])) == 2
    assert mixed[0] is None and len(mixed[1]) == 2
    assert alone[0] == "a" and len(alone[1]) == 1


@pytest.mark.extras
def test_a_batch_that_an_actor_splits_by_shape_has_the_headers_of_each_part(cluster):
    def rows(stacked):
        ids = [info.transaction_id for info in df.current_infos()]
        return [[df.current_info().transaction_id, ids]] * len(stacked)

    batch = df.DynamicBatch(4, max_wait_ms=60_000)
    zeros, node = df.pyflow(np.zeros, run_on="ray"), df.pyflow(rows, run_on="ray", batch=batch)
    with graph_from(lambda port: node(zeros(port))) as graph:
        assert list(graph.map([20_000, 30_000] * 2)) == [[1, [1, 3]], [2, [2, 4]]] * 2


def until_cancelled(folder):
    if folder is not None:
        (folder / "began").touch()
        eventually(df.cancelled)
        (folder / "noticed").touch()
    return [df.cancelled(), os.getpid()]


@pytest.mark.parametrize(
    "options",
    [
        {"run_on": "process"},
        pytest.param({"run_on": "ray", "resources": {"head": 1}}, marks=pytest.mark.extras),
        pytest.param({"run_on": "ray", "resources": {"far": 1}}, marks=pytest.mark.extras),
    ],
    ids=["process", "near actor", "far actor"],
)
def test_a_running_call_hears_that_it_is_cancelled_and_the_next_does_not(
    options, request, tmp_path
):
    if options["run_on"] == "ray":
        request.getfixturevalue("cluster")
    with graph_of(until_cancelled, **options) as graph, graph.stream() as stream:
        innocent = graph(None)
        stream.send(tmp_path)
        eventually((tmp_path / "began").exists)
        waiting = graph.submit(None)
        stream.interrupt()
        stream.send(None)
        assert waiting.result(60) == stream.receive(60) == innocent == [False, innocent[1]]
        assert (tmp_path / "noticed").exists()


def test_interrupts_never_reach_another_streams_call():
    def busy(_):
        end = time.monotonic() + 0.0005
        while time.monotonic() < end:
            if df.cancelled():
                return True
        return False

    with graph_of(busy, run_on="process") as graph, graph.stream() as restless:
        results = graph.map(range(500))
        for result in results:
            restless.interrupt()
            restless.send(0)
            assert result is False
        restless.close()


def test_a_generator_that_is_closed_by_an_interrupt_knows_why(run_on, tmp_path):
    def endless(_):
        try:
            while True:
                yield 0
        finally:
            (tmp_path / f"{df.current_stream()} {df.cancelled()}").touch()

    with graph_of(endless, run_on=run_on) as graph, graph.stream(name="a", depth=1) as stream:
        stream.send(0)
        stream.receive(60)
        stream.interrupt()
        assert eventually(lambda: os.listdir(tmp_path)) == ["a True"]


def cpu_ticks(pid):
    with open(f"/proc/{pid}/stat") as file:
        return sum(map(int, file.read().rpartition(")")[2].split()[11:13]))


def test_an_interrupt_aborts_a_models_run_and_keeps_its_process(remote, new_children, caplog):
    model = df.model(counting(), run_on=remote, max_restarts=0)
    zero = np.zeros(1, np.float32)
    with df.FlowGraph([model(df.FlowData(), zero)]) as graph, graph.stream() as stream:
        (node,) = graph.stats().nodes
        for round in range(4):
            stream.send(np.array([2**60]))
            eventually(lambda begun=2 * round: graph.stats().nodes[node].calls > begun)
            if remote == "process" and round % 2:  # well into the run, and else at its start
                (pid,) = new_children()
                goal = cpu_ticks(pid) + 3
                eventually(lambda pid=pid, goal=goal: cpu_ticks(pid) > goal)
            stream.interrupt()
            stream.send(np.array([3]))
            assert stream.receive(60).tolist() == [3]
    assert not caplog.records
