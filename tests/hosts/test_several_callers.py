"""Several callers on nodes that are in other processes."""

import contextvars
import itertools
import os

import numpy as np
import pytest
from support.callers import Client, by_call, by_map, by_submit, fetched, graph_from
from support.graphs import same
from support.placed import eventually, fragile, hung_pid, kill

import dflow as df

LONG = 10**9


def shared(function, remote, **options):
    return graph_from(
        df.pyflow(function, run_on=remote, depth=2, **options), independent_calls=True
    )


def test_a_stuck_call_holds_up_only_its_own_process(remote, tmp_path):
    node = df.pyflow(fragile, run_on=remote, replicas=2)
    with graph_from(lambda port: df.pyflow(same)(node(port))) as graph:
        stuck = graph.submit(tmp_path / "pid")
        pid = hung_pid(tmp_path / "pid")
        try:
            assert stuck.cancel()
            for way in by_submit, by_call, by_map:
                assert Client(way, graph, range(20)).result() == list(range(20))
            first = graph.explain().splitlines()[1]
            assert "stuck" in first and "'fragile'" in first
        finally:
            graph.close(drain=False, timeout=0)
    eventually(lambda: not os.path.exists(f"/proc/{pid}/fd/0"))


def test_generators_advance_in_turn_on_one_instance_each_in_its_own_context(remote, tmp_path):
    def named(array):
        who = vars(os).setdefault("who", contextvars.ContextVar("who", default=None))
        before, token = who.get(), who.set(int(array[0]))
        try:
            while True:
                yield before, who.get(), int(array[-1]), os.getpid()
        finally:
            who.reset(token)  # raises in any other context
            (tmp_path / str(array[0])).touch()

    with shared(named, remote) as graph:
        maps = [graph.map([np.full(100_000, name)]) for name in range(3)]
        rows = list(itertools.islice(zip(*maps, strict=True), 300))
        pid = rows[0][0][-1]
        assert set(rows) == {tuple((None, name, name, pid) for name in range(3))}
        maps[1].close()
        eventually((tmp_path / "1").exists)
        assert os.listdir(tmp_path) == ["1"]
    assert sorted(os.listdir(tmp_path)) == ["0", "1", "2"]


def test_a_generator_starts_from_the_context_that_the_constructor_left(remote):
    @df.pyflow(run_on=remote, replicas=1)
    class Node:
        def __init__(self):
            self.who = contextvars.ContextVar("who", default=None)
            self.who.set("made")

        def __call__(self, name):
            yield self.who.get()
            self.who.set(name)
            yield self.who.get()

    with graph_from(Node.fnode(), independent_calls=True) as graph:
        assert list(graph.map("ab")) == ["made", "a", "made", "b"]


@pytest.mark.parametrize("dies", ["in a step", "between steps"])
def test_a_crash_fails_each_open_generator_once_and_counts_once(remote, dies):
    def repeat(job):
        value, count = job
        for _ in range(count):
            yield fragile(value)

    with shared(repeat, remote, max_restarts=1) as graph:
        maps = [graph.map([("pid", LONG), (name, 2)], on_error="return") for name in "abc"]
        [pid] = {next(each) for each in maps}
        if dies == "in a step":
            with pytest.raises(df.NodeError):
                list(graph.map([("crash", 1)]))
        else:
            kill(pid)
        for name, each in zip("abc", maps, strict=True):
            error, *rest = itertools.dropwhile(lambda result: result == pid, each)
            assert (type(error), error.index, rest) == (df.NodeError, 0, [name, name])


def test_the_other_replica_serves_while_a_generator_is_paused(remote):
    node = df.pyflow(lambda limit: (yield from range(limit)), run_on=remote, replicas=2)
    with graph_from(node) as graph:
        assert graph.feed({graph.source: LONG}) == 0
        assert fetched(graph, 1) == [0]
        assert list(graph.map([3, 2])) == [0, 1, 2, 0, 1]
        graph.close(drain=False)


def test_a_stream_input_starts_afresh_for_each_map_and_after_a_crash(remote):
    def totals(values):
        total = 0
        while True:
            total += values.get()
            yield total, os.getpid()

    node = df.pyflow(totals, stream_input="Queue", run_on=remote, max_restarts=1)
    with graph_from(node) as graph:
        for round in range(6):
            sums, [pid, *_] = zip(*graph.map([1, 2, 3]), strict=True)
            assert sums == (1, 3, 6)
            left = graph.map([100] * 1000)
            assert next(left) == (100, pid)
            left.close()
            if round == 3:
                assert list(graph.map([5])) == [(5, pid)]
                kill(pid)
