"""Each stream's state, in nodes that are in other processes."""

import contextlib
import os

import numpy as np
import pytest
from support.ailments import node_stats
from support.callers import graph_from
from support.onnx_models import from_text
from support.placed import eventually, fragile, hung_pid, kill

import dflow as df

LOST = "worker died, so this stream's state in the node was lost, and starts afresh"


def counters(run_on, folder=None, **options):
    """A graph whose node gives how many messages its object has had, and `fragile` of the last."""

    @df.pyflow(run_on=run_on, per_stream=True, **options)
    class Counter:
        def __init__(self):
            self.name, self.count = df.current_stream(), 0
            if self.name == "refused":
                raise ValueError("not that one")

        def __call__(self, value):
            self.count += 1
            return [self.count, fragile(value)]

        def __del__(self):
            if folder:
                (folder / f"{self.name} had {self.count}").touch()

    return graph_from(Counter.fnode())


def ask(stream, value=None):
    stream.send(value)
    return stream.receive(60)


@contextlib.contextmanager
def streams(graph, names):
    with graph, contextlib.ExitStack() as stack:
        opened = [graph.stream(name=name, on_error="return") for name in names]
        for stream in opened:
            stack.callback(stream.close)
        yield opened


def is_loss(result):
    return isinstance(result, df.NodeError) and LOST in str(result)


def test_each_stream_has_an_object_in_one_process_until_it_ends(remote, tmp_path):
    with streams(counters(remote, tmp_path, replicas=2), "abcd") as opened:
        for _ in range(20):
            for stream in opened:
                stream.send("pid")
        homes = []
        for stream in opened:
            counts, pids = zip(*(stream.receive(60) for _ in range(20)), strict=True)
            assert counts == tuple(range(1, 21))
            homes += set(pids)
        assert len(homes) == 4 and len(set(homes)) == 2 and not os.listdir(tmp_path)
        opened[0].end()
        opened[1].close()
        eventually(lambda: sorted(os.listdir(tmp_path)) == ["a had 20", "b had 20"])
        assert ask(opened[2]) == [21, None]
    assert sorted(os.listdir(tmp_path))[2:] == ["c had 21", "d had 20"]


def test_objects_end_with_a_graph_that_is_cancelled(remote, tmp_path):
    graph = counters(remote, tmp_path)
    stream = graph.stream(name="a")
    ask(stream)
    graph.close(drain=False)
    assert os.listdir(tmp_path) == ["a had 1"]


def test_a_constructor_that_raises_fails_only_its_own_stream(remote):
    with streams(counters(remote), ["a", "refused"]) as (a, refused):
        assert ask(a) == [1, None]
        assert all("not that one" in str(ask(refused)) for _ in range(2))
        assert ask(a) == [2, None]


def test_each_stream_is_told_once_that_a_crash_lost_its_state(remote):
    with streams(counters(remote, max_restarts=1), "abc") as (a, b, new):
        assert ask(a) == ask(b) == [1, None]
        assert is_loss(ask(a, "crash"))
        assert ask(new) == ask(a) == [1, None]
        assert is_loss(ask(b))
        count, pid = ask(b, "pid")
        assert count == 1
        kill(pid)
        for stream in a, b, new:
            assert is_loss(ask(stream))
            assert [ask(stream), ask(stream)] == [[1, None], [2, None]]


def test_making_an_object_is_no_success_between_crashes(remote):
    with streams(counters(remote, max_restarts=1), "a") as (a,):
        assert is_loss(ask(a, "crash")) and is_loss(ask(a, "crash"))
        with pytest.raises(df.NodeError, match=r"no instance left.*max_restarts"):
            raise ask(a)


@pytest.mark.parametrize("dies", ["in a call", "idle"])
def test_the_streams_of_a_lost_instance_move_and_leave_the_others_alone(remote, dies):
    with streams(counters(remote, replicas=2, max_restarts=0), "abcdef") as opened:
        pids = [ask(stream, "pid")[1] for stream in opened]
        victims = [stream for stream, pid in zip(opened, pids, strict=True) if pid == pids[0]]
        (survivor,) = set(pids) - {pids[0]}
        assert len(victims) == 3
        if dies == "idle":
            kill(pids[0])
        assert is_loss(ask(victims[0], "crash"))
        assert all(is_loss(ask(stream)) for stream in victims[1:])
        for stream in opened:
            assert ask(stream, "pid") == [1 if stream in victims else 2, survivor]


def test_a_stream_whose_instance_dies_before_its_object_is_made_loses_nothing(remote):
    graph = counters(remote, replicas=2, max_restarts=0)
    with streams(graph, "abcd") as (a, b, *late):
        kill(ask(a, "pid")[1])
        _, survivor = ask(b, "pid")
        for stream in late:
            assert [ask(stream, "pid") for _ in range(2)] == [[1, survivor], [2, survivor]]
        assert is_loss(ask(a))


def test_a_loss_in_an_interrupted_call_is_told_to_the_next_message(remote, tmp_path):
    with streams(counters(remote), "a") as (a,):
        a.send(tmp_path / "pid")
        pid = hung_pid(tmp_path / "pid")
        a.interrupt()
        kill(pid)
        assert is_loss(ask(a))
        assert ask(a) == [1, None]


def test_a_generator_method_has_its_streams_object_and_tells_of_its_loss(remote):
    @df.pyflow(run_on=remote, per_stream=True)
    class Numberer:
        def __init__(self):
            self.count = 0

        def __call__(self, values):
            for value in values:
                self.count += 1
                yield [self.count, fragile(value)]

    with streams(graph_from(Numberer.fnode()), "ab") as (a, b):
        assert [ask(a, "xy"), ask(b, "z"), a.receive(60)] == [[1, "x"], [1, "z"], [2, "y"]]
        assert ask(a, ["x", "crash"]) == [3, "x"]
        assert is_loss(a.receive(60)) and is_loss(ask(b, "z"))
        assert ask(a, "x") == ask(b, "x") == [1, "x"]


WIDTH = 30_000  # so that Ray would forward a row


def accumulator():
    """Its state comes first among its outputs, and has its rows on the second axis."""
    return from_text(
        f"""
        sums (float[n, {WIDTH}] x, float[1, n, {WIDTH}] h)
            => (float[1, n, {WIDTH}] next, float[n, {WIDTH}] y) {{
            next = Add(h, x)
            y = Squeeze(next, first)
        }}""",
        first=np.array([0]),
    )


@pytest.mark.parametrize("batch", [None, df.DynamicBatch(4)], ids=["alone", "batched"])
def test_a_models_state_stays_with_its_stream(remote, batch):
    model = df.model(accumulator(), state={"h": "next"}, run_on=remote, batch=batch)
    mean = df.pyflow(lambda y: float(y.mean()), run_on=remote)
    shape = (WIDTH,) if batch else (1, WIDTH)
    with streams(graph_from(lambda port: mean(model(port))), (1, 2, 3)) as opened:
        for _ in range(8):
            for step, stream in enumerate(opened, 1):
                stream.send(np.full(shape, step, np.float32))
        for step, stream in enumerate(opened, 1):
            assert [stream.receive(60) for _ in range(8)] == [step * n for n in range(1, 9)]


def test_a_models_state_outlives_its_worker(remote):
    ones = np.ones((1, WIDTH), np.float32)
    model = df.model(accumulator(), state={"h": "next"}, run_on=remote)
    with streams(graph := graph_from(model), "a") as (a,):
        assert [ask(a, ones).mean() for _ in range(2)] == [1, 2]
        (worker,) = node_stats(graph).pids
        kill(worker)
        assert ask(a, ones).mean() == 3
