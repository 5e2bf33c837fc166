"""A function that reads queues serves one stream at a time, and keeps nothing of the last."""

import gc
import time

import pytest
from support.callers import Client, fetched, graph_from
from support.graphs import until

import dflow as df

here_and_remote = pytest.mark.parametrize("run_on", ["pool", "process"])


def pairs(values):
    return values.get(), values.get()


def totals(values):
    total = 0
    while True:
        total += values.get()
        yield total


def reading(function, **options):
    return graph_from(df.pyflow(function, stream_input="Queue", num_returns=1, **options))


@here_and_remote
def test_half_a_pair_of_a_finished_map_is_forgotten(run_on):
    with reading(pairs, run_on=run_on) as graph:
        for start in range(0, 100, 10):
            assert list(graph.map([start, start + 1, start + 2])) == [(start, start + 1)]
        assert graph.feed({graph.source: 1}) == graph.feed({graph.source: 2}) == 0
        assert fetched(graph, 1) == [(1, 2)]
        assert graph.stats().failed == 0


@here_and_remote
def test_an_endless_function_starts_afresh_after_a_map_ends_or_is_closed(run_on):
    with reading(totals, run_on=run_on) as graph:
        for _ in range(5):
            assert list(graph.map([1, 2, 3])) == [1, 3, 6]
            left = graph.map([100] * 1000)
            assert next(left) == 100
            left.close()
        assert list(graph.map([1, 2, 3])) == [1, 3, 6]


def test_each_replica_starts_afresh():
    with reading(totals, replicas=2) as graph:
        for _ in range(5):
            assert sorted(graph.map([1] * 4)) == [1, 1, 2, 2]


def test_get_raises_once_for_each_map_that_ends():
    events = []

    def note(values):
        while True:
            try:
                events.append(values.get())
            except df.DfAbortException:
                events.append("end")
                if "last" in events:
                    raise

    with reading(note) as graph:
        for values in [1, 2], [3], ["last"]:
            assert list(graph.map(values)) == []
        until(lambda: len(events) >= 7)
        assert events == [1, 2, "end", 3, "end", "last", "end"]


def test_a_second_stream_is_refused_and_harms_nothing():
    with reading(totals) as graph:
        first = graph.map(iter([1, 2, 3]), read_ahead=1)
        assert next(first) == 1
        with pytest.raises(df.GraphError):
            Client(lambda: list(graph.map([10]))).result()
        assert list(first) == [3, 6]


def test_a_queue_that_outlives_its_graph_raises():
    kept = []

    def keep(values):
        kept[:] = [values]
        return values.get()

    with reading(keep) as graph:
        assert list(graph.map([1, 2])) == [1, 2]
    del graph
    gc.collect()
    for use in kept[0].qsize, kept[0].empty, kept[0].get_nowait, kept[0].get:
        with pytest.raises(df.DfAbortException):
            Client(use).result()
    kept.clear()


class Frame:
    def __init__(self, *label):
        self.label = label

    def __del__(self):
        time.sleep(0)  # lets go of the GIL, as closing a file would


@pytest.mark.parametrize("readers_each", [1, 2])
def test_threads_that_read_the_queues_get_the_right_messages(readers_each):
    count, seen = 600, []

    def read(queue):
        return [queue.get().label for _ in range(count // readers_each)]

    def node(left, right):
        if not seen:
            readers = [
                [Client(read, queue) for _ in range(readers_each)] for queue in (left, right)
            ]
            seen.append([[reader.result() for reader in side] for side in readers])
        left.get()

    left, right = df.FlowData(), df.FlowData()
    with df.FlowGraph([df.pyflow(node, stream_input="Queue")(left, right)]) as graph:
        for number in range(count):
            assert graph.feed({left: Frame(0, number), right: Frame(1, number)}, 30_000) == 0
        until(lambda: seen)
    for side, shares in enumerate(seen[0]):
        assert all(share == sorted(share) for share in shares)
        labels = sorted(label for share in shares for label in share)
        assert labels == [(side, number) for number in range(count)]
