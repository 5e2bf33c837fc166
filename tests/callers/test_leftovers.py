"""What a map or a graph lets go of is released with no lock held, and ends nothing else."""

import gc
import weakref

import numpy as np
import pytest
from support.callers import Client, Gate
from support.graphs import chain, same, until, warm

import dflow as df


@pytest.mark.parametrize("by_value", [False, True])
@pytest.mark.parametrize("function", [len, lambda array: df.SKIP], ids=["result", "skip"])
def test_the_finaliser_of_a_map_s_input_may_use_the_graph(function, by_value):
    looks = []

    def inputs():
        for _ in range(100):
            box = [np.zeros(1)]
            weakref.finalize(box[0], lambda: looks.append(graph.stats()))
            yield box.pop()

    with chain(same, function, by_value=by_value) as graph:
        Client(list, graph.map(inputs())).result()
    until(lambda: gc.collect() >= 0 and len(looks) == 100)


def test_closing_a_map_whose_input_has_raised_frees_that_input_s_variables():
    def inputs():
        other = graph.map([0, 0])
        next(other)
        yield "held"
        raise OSError

    with Gate(closed_to=["held"]) as gate, chain(gate, replicas=2) as graph:
        results = graph.map(inputs())
        reader = Client(list, results)
        gate.wait_until_entered()
        results.close()
        assert reader.result() == []
        gate.open()


def test_a_graph_may_be_dropped_with_the_generators_of_several_maps_still_paused():
    ended = []

    def count(limit):
        try:
            yield from range(limit)
        finally:
            ended.append(limit)

    graph = chain(count, replicas=2, workers=0)
    first, second = graph.map([10**6]), graph.map([10**7])
    next(first), next(second)
    del first, second, graph
    gc.collect()
    assert sorted(ended) == [10**6, 10**7]


@pytest.mark.parametrize("workers", [None, 0])
def test_a_map_that_has_been_read_to_its_last_result_just_ends_after_close(workers):
    with chain(abs, workers=workers) as graph:
        warm(graph)
        results = graph.map([1, 2, 3])
        assert [next(results) for _ in range(3)] == [1, 2, 3]
    assert list(results) == []
