"""What happens in another process lands in this one's trace."""

import os
import time

import numpy as np
from support.graphs import chain
from support.profiles import is_inside, trace_of

import dflow as df


def staged(value):
    with df.record_range("inner"):
        df.mark("half way")
        if value is None:
            raise ValueError("no value")
        return value, os.getpid(), time.monotonic_ns()


def test_a_workers_ranges_lie_inside_its_nodes_calls_on_the_same_clock(tmp_path):
    with chain(staged, run_on="process", replicas=2) as graph:
        graph(0)
        with df.profile(call_stack=True) as profile:
            results = list(graph.map(range(20)))
        assert graph(np.arange(3))[0].tolist() == [0, 1, 2]
    trace = trace_of(profile, tmp_path)
    ranges, calls = trace.find(name="inner"), trace.find(cat="node")
    assert len(ranges) == len(calls) == len(trace.find("i", name="half way")) == 20
    assert all(any(is_inside(each, call) for call in calls) for each in ranges)
    assert all("staged" in each["args"]["call_stack"] for each in ranges)
    for _, pid, when in results:
        instant = {"ts": (when - trace.other["monotonic_ns"]) / 1000}
        assert any(is_inside(instant, r) and f"process {pid} " in r["process"] for r in ranges)


def test_a_worker_serves_one_profile_after_another_and_survives_failures(tmp_path):
    with chain(staged, run_on="process") as graph:
        for values in [1, None, 2], [3]:
            with df.profile() as profile:
                results = list(graph.map(values, on_error="return"))
            assert [isinstance(r, df.NodeError) for r in results] == [v is None for v in values]
            assert len(trace_of(profile, tmp_path).find(name="inner")) == len(values)


def test_a_generator_in_a_worker_is_traced_step_by_step(tmp_path):
    def spell(word):
        for letter in word:
            df.mark(letter)
            yield letter

    with chain(spell, run_on="process") as graph, df.profile() as profile:
        assert list(graph.map(["abc"])) == ["a", "b", "c"]
    assert [e["name"] for e in trace_of(profile, tmp_path).find("i", cat="user")] == list("abc")
