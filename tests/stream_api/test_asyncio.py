"""Streams in tasks."""

import asyncio
import itertools
import threading

import pytest
from support.callers import Gate, every_shape, graph_from, shaped
from support.graphs import PATIENCE, chain, counts, finish, python, same

import dflow as df


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def read(stream):
    return [result async for result in stream]


async def eventually(condition):
    while not condition():
        await asyncio.sleep(0.001)


@every_shape
def test_many_tasks_each_get_their_own_and_no_node_runs_on_the_loop(shape):
    async def client(start):
        async def send():
            for number in range(start, start + 50):
                await stream.asend(number)
            stream.end()

        async with graph.stream(depth=2) as stream:
            sender = asyncio.ensure_future(send())
            assert [result async for result in stream] == list(range(start, start + 50))
            await sender

    async def main():
        async with graph:
            await asyncio.gather(*map(client, range(30)))

    threads = set()
    graph = shaped(shape, lambda x: threads.add(threading.get_ident()) or x, depth=2)
    run(main())
    assert threading.get_ident() not in threads


def test_sends_that_wait_keep_their_order_and_one_that_gives_up_sends_nothing():
    async def main():
        async with graph.stream() as stream:
            sends = [asyncio.ensure_future(stream.asend(number)) for number in range(40)]
            await eventually(lambda: gate.seen)
            sends.pop(20).cancel()
            with pytest.raises(TimeoutError, match="no room"):
                await stream.asend(-1, timeout=0.01)
            gate.open()
            await asyncio.gather(*sends)
        return [result async for result in stream]

    with Gate() as gate, chain(gate, depth=1) as graph:
        assert run(main()) == [number for number in range(40) if number != 20]


def test_a_read_that_is_cancelled_loses_nothing():
    async def main():
        stream = graph.stream([1])
        for _ in range(3):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(stream), 0.005)
        gate.open()
        return await anext(stream)

    with Gate() as gate, chain(gate) as graph:
        assert run(main()) == 1


@pytest.mark.parametrize("where", ["reading", "draining"])
def test_a_cancelled_task_closes_its_stream(where):
    async def client():
        async with graph.stream([1, 2, 3]) as stream:
            if where == "reading":
                await anext(stream)

    async def main():
        task = asyncio.ensure_future(client())
        await eventually(lambda: gate.seen)
        task.cancel()
        await asyncio.wait([task])

    with Gate() as gate, chain(gate) as graph:
        run(main())
        gate.open()
    assert gate.seen == [1]
    assert counts(graph) == {"fed": 3, "cancelled": 3}


def test_opening_a_stream_does_not_block_the_loop_while_the_graph_loads():
    loading = threading.Event()

    @df.pyflow
    class Slow:
        def __init__(self):
            assert loading.wait(PATIENCE)

        def __call__(self, value):
            return value

    async def main():
        results = []
        pulled, called = graph.stream([1, 2]), graph.stream([3], on_result=results.append)
        sent, ended, closed = graph.stream(), graph.stream(), graph.stream([9])
        ended.end()
        closed.close()
        assert sent.stats().fed == 0
        with pytest.raises(TimeoutError, match="loading"):
            await sent.asend(0, timeout=0.01)
        loading.set()
        await sent.asend(4)
        sent.end()
        return [await read(each) for each in (pulled, called, sent, ended, closed)], results

    with graph_from(Slow.fnode()) as graph:
        assert run(main()) == ([[1, 2], [], [4], [], []], [3])


def test_a_start_that_fails_reaches_every_stream_that_waited_for_it():
    @df.pyflow
    class Broken:
        def __init__(self):
            raise OSError("no weights")

        def __call__(self, value):
            return value

    async def main():
        for stream in [graph.stream([1]), graph.stream(on_result=same)]:
            with pytest.raises(df.GraphError, match="no weights"):
                await anext(stream)

    with graph_from(Broken.fnode()) as graph:
        run(main())


def test_a_source_or_results_that_never_wait_leave_other_tasks_their_turn():
    async def endless():
        for number in itertools.count():
            yield number

    async def main():
        async with graph.stream(endless(), on_full="drop_oldest") as stream:
            other = asyncio.ensure_future(asyncio.sleep(0.01))
            async for _ in stream:
                if other.done():
                    return stream.stats().fed

    with chain(same, on_full="drop_oldest") as graph:
        assert run(main()) > 0


def test_a_blocking_read_on_the_loop_of_its_own_source_is_refused():
    async def source():
        yield 1

    async def main():
        stream = graph.stream(source())
        with pytest.raises(df.GraphError, match="async for"):
            stream.receive()
        return [result async for result in stream]

    with chain(same) as graph:
        graph.start()
        assert run(main()) == [1]


def test_a_source_whose_loop_ends_ends_its_stream_with_an_error():
    async def source():
        yield 1
        await asyncio.Event().wait()

    async def main():
        stream = graph.stream(source())
        await anext(stream)
        return stream

    with chain(same) as graph, pytest.raises(df.GraphClosed, match="was cancelled"):
        run(main()).receive()


def test_aclose_drains_without_blocking_the_loop_and_cancelling_it_cancels_the_work():
    async def main(gives_up):
        stream = graph.stream([1, 2])
        await eventually(lambda: gate.seen)
        closing = asyncio.ensure_future(graph.aclose())
        await eventually(lambda: graph._runtime.closed)
        if gives_up:
            closing.cancel()
            await asyncio.wait([closing])
        gate.open()
        await asyncio.wait([closing])
        return stream

    with Gate() as gate, chain(gate) as graph:
        assert list(run(main(False))) == [1, 2]
    with Gate() as gate, chain(gate) as graph, pytest.raises(df.GraphClosed):
        list(run(main(True)))
    assert gate.seen == [1]


def test_tasks_are_refused_without_threads():
    with chain(same, workers=0) as graph, pytest.raises(df.GraphError, match="workers=0"):
        run(graph.stream().asend(1))


def test_closing_the_graph_as_streams_open_on_its_loop_ends_them_all_quietly():
    script = """
        import sys, threading
        import dflow as df
        sys.setswitchinterval(1e-6)

        async def source():
            while True:
                yield 1

        async def on_result(value):
            pass

        def client(options):
            try:
                while True:
                    stream = graph.stream(source(), depth=1, **options)
                    opened.release()
                    stream.end()
                    list(stream)
            except df.GraphClosed:
                pass

        for turn in range(60):
            graph, opened = df.FlowGraph([df.pyflow(abs)(df.FlowData())]), threading.Semaphore(0)
            kinds = {}, {"on_result": on_result}
            clients = [threading.Thread(target=client, args=[kind]) for kind in kinds]
            for each in clients:
                each.start()
            for _ in range(turn % 5):
                opened.acquire()
            graph.close(drain=turn % 2)
            for each in clients:
                each.join()
    """
    assert finish(python(script)) == (0, "", "")


def slow_to_load(gate):
    @df.pyflow
    class Slow:
        def __init__(self):
            gate(0)

        def __call__(self, value):
            return value

    return graph_from(Slow.fnode())


def test_a_draining_close_waits_for_the_start_on_behalf_of_a_stream():
    seen = []

    async def main():
        graph = slow_to_load(gate)
        _stream = graph.stream([1, 2, 3], on_result=seen.append)
        closing = asyncio.create_task(graph.aclose())
        await asyncio.wait([closing], timeout=0.05)
        gate.open()
        await closing

    with Gate() as gate:
        run(main())
    assert seen == [1, 2, 3]


def test_a_stream_that_is_closed_while_the_graph_loads_never_reads_its_source():
    async def main():
        graph.stream(map(pulled.append, range(3))).close()

    pulled = []
    with Gate() as gate, slow_to_load(gate) as graph:
        run(main())
        gate.open()
    assert not pulled


def test_a_cancelled_send_sends_nothing_even_as_it_gives_other_tasks_a_turn():
    sent = []

    async def send_all(stream):
        for number in range(100):
            await stream.asend(number)
            sent.append(number)

    async def main():
        async with graph.stream() as stream:
            task = asyncio.create_task(send_all(stream))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
        return list(stream)

    with chain(same) as graph:
        graph.start()
        assert run(main()) == sent
    assert 0 < len(sent) < 100
