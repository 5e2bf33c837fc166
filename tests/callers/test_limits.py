"""Graphs that are very long or wide, and streams that are very large."""

import itertools
import mmap
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from support.callers import SANITIZED, Client, Gate, graph_from
from support.graphs import PATIENCE, finish, python, same, until

import dflow as df

needs_plain_malloc = pytest.mark.skipif(SANITIZED, reason="a sanitizer takes memory of its own")


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20


@needs_plain_malloc
@pytest.mark.parametrize("on_full", ["drop_oldest", "drop_newest"])
@pytest.mark.parametrize("absorber", ["window", "time batch"])
def test_drops_under_a_seg_flag_take_no_memory(on_full, absorber):
    gate, chunk, drops = Gate(), np.zeros(4), 300_000

    def build(port):
        port = df.pyflow(lambda _: (yield from itertools.repeat(chunk, drops + 2)))(port)
        port = df.pyflow(gate, depth=1, on_full=on_full)(port)
        if absorber == "window":
            return df.window(port, 8)
        return df.pyflow(same, batch=df.TimeBatch(-1))(port)

    with graph_from(build) as graph, gate:
        graph.start()
        before = resident_mib()
        flagged = df.FlowMsg(0, df.FlowInfo(flow_flags=df.FlowFlag.DATA_FLOW_FLAG_SEG))
        assert graph.feed({graph.source: flagged}) == 0
        until(lambda: graph.stats().nodes["gate"].dropped >= drops)
        assert resident_mib() - before < 16


def test_a_skip_or_an_error_passes_9990_nodes_on_a_small_stack():
    status, output, errors = finish(
        python("""
            import threading
            import dflow as df
            from support.graphs import chain, same

            def main():
                first = lambda value: df.SKIP if value == 1 else -value
                with chain(first, *[same] * 9990) as graph:
                    results = graph.map([1, "bad", 2], on_error="return")
                    print(*(type(result).__name__ for result in results))
                    print(type(graph.submit(1).exception()).__name__)

            threading.stack_size(1 << 20)
            thread = threading.Thread(target=main)
            thread.start()
            thread.join()
        """)
    )
    assert (status, output, errors) == (0, "NoResult NodeError int\nNoResult\n", "")


@pytest.mark.parametrize("width", [64, 65, 130])
def test_an_error_keeps_its_place_on_any_of_many_outputs(width):
    gate, port = Gate(), df.FlowData()
    last = df.pyflow(gate)(df.pyflow(lambda value: 2 // value, name="divide")(port))
    with df.FlowGraph([*(df.pyflow(abs)(port) for _ in range(width - 1)), last]) as graph, gate:
        assert graph.feed({port: 1}) == graph.feed({port: 0}) == 0
        gate.wait_until_entered()
        until(lambda: graph.stats().nodes["divide"].failed == 1)
        for output in range(width - 1):
            assert [graph.fetch([output], PATIENCE * 1000) for _ in "12"] == [([1], 0), ([0], 0)]
        gate.open()
        first, second = (graph.fetch([width - 1], PATIENCE * 1000) for _ in "12")
        assert (first, second[1]) == (([2], 0), df.errors.FLOW_FUNC_FAILED)


@needs_plain_malloc
def test_a_gather_with_no_memory_left_fails_only_its_transaction(monkeypatch):
    monkeypatch.setitem(os.environ, "MALLOC_ARENA_MAX", "1")  # others reserve their space early
    status, output, errors = finish(
        python("""
            import itertools, mmap, resource, threading
            import dflow as df

            threading.stack_size(256 << 10)
            repeat = df.pyflow(lambda count: (yield from itertools.repeat(None, count)))
            with df.FlowGraph([df.pyflow(len)(df.gather(repeat(df.FlowData())))]) as graph:
                print(graph(1000))
                size = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
                _, hard = resource.getrlimit(resource.RLIMIT_AS)
                resource.setrlimit(resource.RLIMIT_AS, (size + (8 << 20), hard))
                try:
                    graph(2_000_000)
                except df.NodeError as error:
                    print(type(error.__cause__).__name__)
                print(graph(1000), graph.stats().failed)
        """)
    )
    assert (status, output, errors) == (0, "1000\nMemoryError\n1000 1\n", "")


def test_drops_that_must_each_keep_their_place_hold_up_their_producer_past_4096():
    def many(count):
        yield from range(count)

    def choose(port):
        return df.pyflow(abs, choice_output=lambda _: True)(port)

    with Gate() as gate, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the join by arrival
        source = df.FlowData()
        lossy = df.pyflow(gate, depth=1, on_full="drop_newest")(df.pyflow(many)(source))
        with df.FlowGraph([df.pyflow(max)(choose(lossy), df.pyflow(many)(source))]) as graph:
            reader = Client(list, graph.map([6000]))
            until(lambda: "waits for room in the queue of 'gate'" in graph.explain())
            assert graph.stats().nodes["gate"].dropped == 4096
            gate.open()
            results = reader.result()
            assert results == sorted(results)
            assert len(results) + graph.stats().nodes["gate"].dropped == 6000
