"""Values pass by reference, and several consumers are kept from each other's way."""

import gc
import weakref

import numpy as np
import pytest
from support.graphs import FREE_THREADED, PATIENCE, chain, same, until_freed, warm

import dflow as df


def address(value):
    return np.asarray(value).ctypes.data


@pytest.mark.parametrize("value", [np.zeros((1080, 1920, 3), np.uint8), {"any": "object"}])
@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_a_value_goes_through_a_chain_as_the_same_object(value, run_on):
    with chain(same, same, same, run_on=run_on) as graph:
        assert graph(value) is value
        assert graph.submit(value).result(PATIENCE) is value
        assert all(result is value for result in graph.map([value] * 100))
        assert graph.stats().nodes["same"].copied_bytes == 0


@pytest.mark.parametrize("kind", [np.array, df.Tensor])
def test_several_consumers_get_read_only_views_of_the_same_memory(kind):
    x, value = df.FlowData(), kind([1, 2, 3])
    look = df.pyflow(lambda v: (type(v), address(v), np.asarray(v).flags.writeable))
    with df.FlowGraph([look(x), look(x)]) as graph:
        assert graph(value) == ((type(value), address(value), False),) * 2
    assert np.asarray(value).flags.writeable


def test_one_array_returned_on_two_ports_is_read_only_too():
    ports = df.pyflow(lambda v: (v, v), num_returns=2)(df.FlowData())
    with df.FlowGraph([*ports]) as graph:
        assert not any(result.flags.writeable for result in graph(np.zeros(2)))


def test_by_value_serves_a_producer_that_reuses_its_buffer():
    buffer = np.zeros(4)

    def fill(value):
        buffer[:] = value
        return buffer

    with chain(fill, by_value=True) as graph:
        assert [result[0] for result in list(graph.map(range(300)))] == list(range(300))
        assert graph.stats().nodes["fill"].copied_bytes == 300 * buffer.nbytes


@pytest.mark.parametrize(
    "make", [lambda: np.ones(2), lambda: [1.0, 1.0], lambda: df.Tensor([1.0, 1.0])]
)
def test_by_value_serves_consumers_that_write(make):
    def bump(value):
        view = value.numpy() if isinstance(value, df.Tensor) else value
        view[0] += 1
        return view[0]

    x, value = df.FlowData(), make()
    with df.FlowGraph([df.pyflow(bump)(x), df.pyflow(bump)(x)], by_value=True) as graph:
        assert graph(value) == (2, 2)
    assert np.asarray(value).tolist() == [1, 1]


def test_by_value_fails_only_the_value_that_cannot_be_copied():
    with chain(same, by_value=True) as graph:
        first, second = graph.map([(i for i in ()), [1]], on_error="return")
    assert "generator" in str(first) and second == [1]


def test_holding_results_neither_blocks_the_graph_nor_changes_them():
    def make(value):
        tensor = df.alloc_tensor([16], df.DT_INT64)
        tensor.numpy()[:] = value
        return tensor

    with chain(make, depth=1) as graph:
        held = list(graph.map(range(5000)))
    assert all(tensor.tolist() == [i] * 16 for i, tensor in enumerate(held))


class Thing:
    pass


@pytest.mark.parametrize("warmed", [False, True])
def test_the_graph_lets_go_of_values_that_it_is_done_with(warmed):
    made = []

    def make(_):
        thing = Thing()
        made.append(weakref.ref(thing))
        return thing

    with chain(make, make, make) as graph:
        if warmed:
            warm(graph)
        graph(make(0)), graph.submit(make(0)).result(PATIENCE)
        until_freed(lambda: not any(ref() for ref in made))


def call_until_finalised(graph, answers, calls):
    for done in range(1, calls + 1):
        graph(0)
        # Free-threaded Python could put a finaliser off until a node runs the next call.
        if FREE_THREADED or done == calls:
            until_freed(lambda done=done: len(answers) == done)


def test_the_finaliser_of_an_array_may_call_the_graph():
    answers = []

    def watched(value):
        array = np.array(value)
        if value == 0:
            weakref.finalize(array, lambda: answers.append(graph(7)))
        return array

    with chain(watched, lambda array: [array], lambda items: int(items[0])) as graph:
        call_until_finalised(graph, answers, 50)
    assert answers == [7] * 50


def test_a_finaliser_may_call_the_graph():
    answers = []

    class Dying:
        def __del__(self):
            answers.append(graph(7))

    with chain(
        lambda value: Dying() if value == 0 else value, lambda value: repr(value)[0]
    ) as graph:
        call_until_finalised(graph, answers, 20)
    gc.collect()
    assert answers == ["7"] * 20
