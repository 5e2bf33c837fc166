"""`acall`: while the graph starts, and how it wakes its loop."""

import asyncio
import contextlib
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.graphs import PATIENCE, Gate, chain, counts, same, until

import dflow as df


def loading(gate, node=same, by_value=False, **options):
    """A graph whose constructor passes through `gate`."""

    @df.pyflow
    class Slow:
        def __init__(self):
            gate(None)

        def __call__(self, value):
            return node(value)

    return df.FlowGraph([Slow.fnode().options(**options)(df.FlowData())], by_value=by_value)


@pytest.fixture
def loop():
    """It runs only when the test says so, and has no executor."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_in_executor = None
        yield loop


def begin(loop, graph, values, **options):
    """Tasks that have made their calls."""
    tasks = [loop.create_task(graph.acall(value, **options)) for value in values]
    loop.run_until_complete(asyncio.sleep(0))
    return tasks


def outcomes(loop, tasks):
    assert not loop.run_until_complete(asyncio.wait(tasks, timeout=PATIENCE / 3))[1]
    return [
        "cancelled" if task.cancelled() else task.exception() or task.result() for task in tasks
    ]


def test_timeouts_end_while_the_graph_starts_and_hold_no_thread(loop):
    gate, threads = Gate(), set(threading.enumerate())
    with loading(gate) as graph:
        errors = outcomes(loop, begin(loop, graph, range(100), timeout=0.01))
        assert {(type(error), str(error)) for error in errors} == {
            (TimeoutError, "no result within 0.01 s. The graph is loading its nodes.")
        }
        assert [thread.name for thread in set(threading.enumerate()) - threads] == ["dflow start"]
        gate.open()
        assert outcomes(loop, begin(loop, graph, [7])) == [7]
    assert counts(graph) == {"fed": 1, "delivered": 1}


def test_a_call_that_is_cancelled_while_the_graph_starts_never_enters(loop):
    gate, node = Gate(), Gate(closed_to=[])
    with loading(gate, node) as graph:
        tasks = begin(loop, graph, range(4))
        tasks[0].cancel(), tasks[2].cancel()  # the first is the one that began the start
        assert outcomes(loop, tasks[::2]) == ["cancelled"] * 2
        gate.open()
        assert outcomes(loop, tasks[1::2]) == [1, 3]
    assert node.seen == [1, 3]


def test_a_call_that_waited_for_the_start_can_be_cancelled_in_the_graph(loop):
    gate, node = Gate(), Gate()
    with loading(gate, node) as graph:
        tasks = begin(loop, graph, range(3))
        gate.open(), graph.start()
        tasks[1].cancel()
        assert outcomes(loop, tasks[1:2]) == ["cancelled"]
        node.open()
        assert outcomes(loop, tasks[::2]) == [0, 2]
    assert node.seen == [0, 2]


def test_a_call_that_is_cancelled_as_it_enters_is_removed(loop):
    gate, node, copying = Gate(), Gate(), Gate()

    class SlowToCopy:
        def __reduce__(self):
            return int, (copying(1),)

    with loading(gate, node, by_value=True) as graph:
        tasks = begin(loop, graph, [0, SlowToCopy(), 2])
        gate.open(), copying.wait_until_entered()
        tasks[1].cancel()
        assert outcomes(loop, tasks[1:2]) == ["cancelled"]
        copying.open(), graph.start(), node.open()
        assert outcomes(loop, tasks[::2]) == [0, 2]
    assert node.seen == [0, 2]


LATER = {
    "call": lambda loop, graph, value: graph(value),
    "submit": lambda loop, graph, value: graph.submit(value).result(PATIENCE),
    "acall": lambda loop, graph, value: outcomes(loop, begin(loop, graph, [value]))[0],
}


@pytest.mark.parametrize("later", LATER.values(), ids=LATER)
@pytest.mark.parametrize("depth", [1, 1000])
@pytest.mark.parametrize("started_by", ["acall", "another thread"])
def test_the_calls_of_several_loops_enter_in_the_order_made(loop, later, depth, started_by):
    gate, node = Gate(), Gate(closed_to=[])
    with (
        loading(gate, node, depth=depth) as graph,
        contextlib.closing(asyncio.new_event_loop()) as other,
        ThreadPoolExecutor(1) as thread,
    ):
        if started_by == "another thread":
            thread.submit(graph.start), gate.wait_until_entered()
        tasks = [begin((loop, other)[value % 2], graph, [value])[0] for value in range(300)]
        gate.open()
        assert later(loop, graph, 300) == 300
        assert outcomes(loop, tasks[::2]) == list(range(0, 300, 2))
        assert outcomes(other, tasks[1::2]) == list(range(1, 300, 2))
    if depth > 1 or later is not LATER["call"]:  # a blocking call may take its turn at a full queue
        assert node.seen == list(range(301))
    assert [value for value in node.seen if value != 300] == list(range(300))


def test_a_start_that_fails_reaches_every_call(loop):
    gate = Gate()
    with loading(lambda _: 1 / len(gate(""))) as graph:
        tasks = begin(loop, graph, range(5))
        gate.open()
        errors = outcomes(loop, tasks) + outcomes(loop, begin(loop, graph, [5]))
        with pytest.raises(df.DfException, match="ZeroDivisionError") as caught:
            graph.start()
    assert errors == [caught.value] * 6


def test_an_interrupted_start_reaches_every_call(loop):
    tasks = []

    def construct(_):
        with ThreadPoolExecutor(1) as thread:
            tasks.extend(thread.submit(begin, loop, graph, range(3)).result())
        raise KeyboardInterrupt

    with loading(construct) as graph:
        with pytest.raises(KeyboardInterrupt):
            graph.start()
        assert [type(error) for error in outcomes(loop, tasks)] == [df.GraphClosed] * 3


@pytest.mark.parametrize("drain", [True, False])
def test_closing_refuses_the_calls_that_wait_for_a_stuck_constructor(loop, drain):
    gate = Gate()
    graph = loading(gate)
    tasks = begin(loop, graph, range(5))
    gate.wait_until_entered()
    with ThreadPoolExecutor(1) as thread:
        blocked = thread.submit(graph, 5)
        try:
            graph.close(drain, timeout=0)
            errors = outcomes(loop, tasks + begin(loop, graph, [6]))
            errors.append(blocked.exception(PATIENCE / 3))
        finally:
            gate.open()
    graph.close()
    assert [type(error) for error in errors] == [df.GraphClosed] * 7


def test_a_wrong_call_fails_alone_while_the_graph_starts(loop):
    gate = Gate()
    with loading(gate) as graph:
        tasks = [loop.create_task(graph.acall(1, 2)), *begin(loop, graph, [3])]
        assert "timeout must be" in str(*outcomes(loop, begin(loop, graph, [4], timeout=-1)))
        gate.open()
        wrong, right = outcomes(loop, tasks)
    assert isinstance(wrong, df.GraphError) and "takes 1 input" in str(wrong)
    assert right == 3


def test_a_constructor_that_awaits_its_own_graph_is_refused(loop):
    with loading(lambda _: asyncio.run(graph.acall(0))) as graph:
        assert "constructor calls the graph" in str(*outcomes(loop, begin(loop, graph, [1])))


def test_a_loop_that_has_closed_does_not_hold_up_another(loop):
    gate = Gate()
    with loading(gate) as graph:
        with contextlib.closing(asyncio.new_event_loop()) as gone:
            gone.set_exception_handler(lambda *_: None)  # its tasks are destroyed while pending
            begin(gone, graph, range(3))
        tasks = begin(loop, graph, [3])
        gate.open()
        assert outcomes(loop, tasks) == [3]


def test_a_loop_is_woken_once_for_all_that_is_ready(loop):
    gate, wakes, wake = Gate(), [], loop.call_soon_threadsafe
    loop.call_soon_threadsafe = lambda *call: wakes.append(wake(*call))
    with chain(gate) as first, chain(gate) as second:
        first.start(), second.start()
        tasks = begin(loop, first, range(50)) + begin(loop, second, range(50, 100))
        gate.open()
    assert outcomes(loop, tasks) == list(range(100))
    assert 1 <= len(wakes) <= 2  # the two graphs' threads may both be first


def test_cancelling_does_not_wake_the_loop(loop):
    gate, wakes = Gate(), []
    loop.call_soon_threadsafe = wakes.append
    with chain(gate) as graph:
        graph.start()
        tasks = begin(loop, graph, range(300))
        gate.wait_until_entered()
        for task in tasks:
            task.cancel()
        assert outcomes(loop, tasks) == ["cancelled"] * 300
        gate.open()
    assert not wakes and gate.seen == [0]


def test_no_wake_is_lost_between_many_loops_and_workers():
    async def client(first):
        values = range(first, first + 100)
        return [await graph.acall(value, timeout=PATIENCE) for value in values] == list(values)

    async def clients():
        return all(await asyncio.gather(*map(client, range(0, 800, 100))))

    with chain(same, replicas=4) as graph, ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: asyncio.run(clients()), range(4)))


def test_a_graph_keeps_neither_the_loop_nor_the_input_of_a_finished_call():
    class Value:
        pass

    with chain(lambda _: None) as graph:
        loop, value = asyncio.new_event_loop(), Value()
        loop.run_until_complete(graph.acall(value))
        loop.close()
        kept = weakref.ref(loop), weakref.ref(value)
        del loop, value

        def are_freed():
            gc.collect()
            return all(each() is None for each in kept)

        until(are_freed)
