"""Results that go to a callback."""

import asyncio
import threading

import numpy as np
import pytest
from support.callers import Gate, every_shape, shaped
from support.graphs import PATIENCE, chain, same, until

import dflow as df


@every_shape
def test_each_stream_s_callback_gets_its_results_in_order_and_one_at_a_time(shape):
    def collector(results):
        busy = threading.Lock()

        def collect(result):
            assert busy.acquire(blocking=False)
            results.append(result)
            busy.release()

        return collect

    lists = [[] for _ in range(5)]
    with shaped(shape, same) as graph:
        streams = [graph.stream(iter(range(300)), on_result=collector(each)) for each in lists]
        for stream in streams:
            assert list(stream) == []
        assert lists == [list(range(300))] * 5


def test_callbacks_that_block_hold_up_no_other_stream():
    with chain(same) as graph, Gate() as gate:
        stuck = [graph.stream([number], on_result=gate) for number in range(40)]
        gate.wait_until_entered(40)
        results = []
        with graph.stream(range(500), on_result=results.append):
            pass
        assert results == list(range(500))
        assert graph(1) == 1
    assert len(stuck) == len(gate.seen)


def test_a_slow_callback_holds_up_its_own_sender():
    with chain(same, depth=1) as graph, Gate() as gate:
        stream = graph.stream(on_result=gate, depth=1)
        with pytest.raises(TimeoutError, match="no room"):
            for number in range(20):
                stream.send(number, timeout=0.05)
    assert gate.seen == list(range(number))


@pytest.mark.parametrize("culprit", ["node", "source", "callback"])
def test_an_error_stops_the_stream_and_is_logged_and_raised(culprit, caplog):
    def step(name):
        return lambda x: 1 // 0 if x == 2 and name == culprit else x

    results = []
    with chain(step("node")) as graph:
        stream = graph.stream(
            map(step("source"), range(5)),
            name="door",
            on_result=lambda x: results.append(step("callback")(x)),
        )
        with pytest.raises(df.NodeError if culprit == "node" else ZeroDivisionError):
            list(stream)
    assert results == [0, 1]
    assert "stream 'door' has stopped" in caplog.text


def test_leaving_with_raises_what_stopped_the_callback():
    with chain(same) as graph, pytest.raises(ZeroDivisionError):  # noqa: SIM117
        with graph.stream(on_result=lambda x: 1 / x) as stream:
            stream.send(0)


def test_a_callback_may_send_interrupt_end_and_call_the_graph():
    results = []

    def on_result(number):
        results.append(graph(number))
        stream.interrupt()
        stream.send(number + 1) if number < 3 else stream.end()

    with chain(same) as graph:
        stream = graph.stream(on_result=on_result)
        stream.send(0)
        list(stream)
    assert results == [0, 1, 2, 3]


def test_callbacks_may_close_the_graph():
    together, closed = threading.Barrier(2), []

    def on_result(_):
        together.wait(PATIENCE)
        graph.close()
        closed.append(True)

    graph = chain(same)
    streams = [graph.stream([1], on_result=on_result) for _ in range(2)]
    for stream in streams:
        list(stream)
    assert closed == [True, True]


def test_a_draining_close_waits_for_callbacks_however_much_a_generator_gives():
    def many(count):
        for _ in range(count):
            yield np.ones(1)

    results, source = [], df.FlowData()
    with df.FlowGraph([df.window(df.pyflow(many)(source), 2, tail="keep")]) as graph:
        stream = graph.stream(on_result=lambda window: results.append(len(window)))
        stream.send(5001)
    assert results == [2] * 2500 + [1]


def test_a_close_that_times_out_stops_the_callback():
    with Gate() as gate:
        graph = chain(same)
        stream = graph.stream([1, 2, 3], on_result=gate)
        gate.wait_until_entered()
        with pytest.raises(TimeoutError):
            graph.close(timeout=0.01)
    with pytest.raises(df.GraphClosed):
        list(stream)
    assert gate.seen == [1]


def test_there_is_nothing_to_receive():
    with chain(same) as graph, graph.stream(on_result=same) as stream:  # noqa: SIM117
        with pytest.raises(df.GraphError, match="on_result"):
            stream.receive()


def test_an_async_callback_is_awaited_on_the_opener_s_loop_or_else_the_graph_s():
    seen = []

    async def on_result(result):
        await asyncio.sleep(0)
        seen.append((result, threading.current_thread().name))

    async def main():
        async with graph.stream([1, 2], on_result=on_result):
            pass
        with pytest.raises(df.GraphError, match="async with"), graph.stream(on_result=on_result):
            pass

    with chain(same) as graph:
        asyncio.run(main())
        with graph.stream([3], on_result=on_result):
            pass
    assert seen == [(1, "MainThread"), (2, "MainThread"), (3, "dflow loop")]


def test_dropping_the_stream_closes_it():
    with chain(same) as graph:
        graph.stream(on_result=same).send(1)
        until(lambda: not graph._runtime.streams.deliverers)


def test_a_coroutine_that_a_plain_callback_returns_is_awaited_in_order():
    seen = []

    async def reply(value):
        await asyncio.sleep(0)
        seen.append((value, threading.get_ident()))

    async def main():
        async with graph.stream(range(300), on_result=lambda n: reply(n) if n % 7 else None):
            pass

    with chain(same) as graph:
        asyncio.run(main())
        assert seen == [(n, threading.get_ident()) for n in range(300) if n % 7]
        list(graph.stream([1], on_result=lambda n: reply(-n)))
    assert seen[-1][0] == -1


def test_a_callback_that_yields_is_refused():
    async def asynchronous(value):
        yield value

    with chain(same) as graph:
        for callback in asynchronous, lambda value: (yield value):
            with pytest.raises(df.GraphError, match="must not yield"):
                graph.stream(on_result=callback)


def test_a_callback_that_meets_another_closed_stream_is_logged(caplog):
    with chain(same) as graph:
        other = graph.stream(name="other")
        other.end()
        with pytest.raises(df.GraphClosed, match="'other' has ended"):
            list(graph.stream([1], on_result=other.send, name="ours"))
    assert "stream 'ours' has stopped" in caplog.text


def test_a_draining_close_finishes_a_list():
    seen = []
    with chain(same) as graph:
        _stream = graph.stream(range(20_000), on_result=seen.append)
    assert seen == list(range(20_000))
