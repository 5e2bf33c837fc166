"""Streams that pull their own inputs."""

import asyncio
import contextvars
import itertools
import queue
import threading

import numpy as np
import pytest
from support.callers import Client, every_shape, shaped
from support.graphs import PATIENCE, chain, same, until, until_freed

import dflow as df


async def awaited(values):
    for value in values:
        await asyncio.sleep(0)
        yield value


KINDS = {"list": list, "blocking": iter, "async": awaited}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@every_shape
@every_kind
def test_a_source_is_pulled_to_its_end(shape, kind):
    with shaped(shape, lambda x: -x) as graph:
        streams = [graph.stream(kind(range(start, 700))) for start in range(3)]
        for start, stream in enumerate(streams):
            assert list(stream) == [-x for x in range(start, 700)]


@pytest.mark.parametrize(("left", "right"), list(itertools.product(KINDS, repeat=2)))
def test_sources_of_any_kinds_are_zipped_to_the_shortest(left, right):
    with df.FlowGraph([df.pyflow(divmod)(df.FlowData(), df.FlowData())]) as graph:
        stream = graph.stream(KINDS[left]([7, 8, 9]), KINDS[right]([2, 3]))
        assert list(stream) == [(3, 1), (2, 2)]


def test_a_result_does_not_wait_for_the_next_input():
    camera = queue.SimpleQueue()
    with chain(same) as graph, graph.stream(iter(camera.get, None)) as stream:
        for frame in range(3):
            camera.put(frame)
            assert stream.receive(PATIENCE) == frame
        camera.put(None)
        assert list(stream) == []


@pytest.mark.parametrize("kind", [iter, awaited])
def test_a_source_s_error_comes_once_after_the_results_and_the_tail(kind):
    def broken():
        yield np.arange(3)
        raise OSError("unplugged")

    with df.FlowGraph([df.window(df.FlowData(), 2, tail="keep")]) as graph:
        stream = graph.stream(kind(broken()))
        assert [stream.receive().tolist() for _ in range(2)] == [[0, 1], [2]]
        with pytest.raises(OSError, match="unplugged"):
            stream.receive()
        assert list(stream) == []


def test_a_source_s_error_that_nobody_reads_is_logged(caplog):
    with chain(same) as graph:
        stream = graph.stream((1 / x for x in [1, 0]), name="door")
        until(lambda: stream.stats().delivered and not graph._runtime.streams.pumps)
    stream.close()
    assert "'door'" in caplog.text
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("kind", [iter, awaited])
@pytest.mark.parametrize("way", ["end", "close", "drop", "graph"])
def test_an_endless_source_is_let_go(kind, way):
    released = threading.Event()

    def camera():
        try:
            yield from itertools.count()
        finally:
            released.set()

    with chain(same) as graph:
        stream = graph.stream(kind(camera()), depth=2)
        assert stream.receive() == 0
        if way == "drop":
            del stream
        elif way == "graph":
            graph.close()
        else:
            getattr(stream, way)()
        if way in ("end", "graph"):
            rest = list(stream)
            assert rest == list(range(1, len(rest) + 1))
        until_freed(released.is_set)


def test_a_source_that_blocks_for_ever_holds_up_neither_the_stream_s_end_nor_the_graph_s():
    camera = queue.SimpleQueue()

    def use():
        with chain(same) as graph, graph.stream(iter(camera.get, None)) as stream:
            camera.put(1)
            return stream.receive()

    assert Client(use).result() == 1
    camera.put(None)


def test_a_blocking_source_stays_on_one_thread_in_its_opener_s_context():
    variable = contextvars.ContextVar("variable")

    def source():
        for _ in range(1000):
            yield threading.get_ident(), variable.get()

    variable.set("set")
    with chain(same, depth=1) as graph:
        assert [value for _, value in set(graph.stream(source(), depth=1))] == ["set"]


def test_wrong_sources_are_named():
    with chain(same) as graph:
        with pytest.raises(df.GraphError, match=r"takes 1 input.*got 2 source"):
            graph.stream([1], [2])
        with pytest.raises(df.GraphError, match="source 0 must be iterable, not int"):
            graph.stream(5)
        with pytest.raises(df.GraphError, match="call it first"):
            graph.stream(awaited)
        with pytest.raises(df.GraphError, match="takes no send"):
            graph.stream([1]).send(2)


@every_kind
def test_a_join_that_can_never_pair_is_reported_to_any_reader(kind):
    def twice(value):
        yield from (value, value)

    async def read(stream):
        return [result async for result in stream]

    source = df.FlowData()
    with pytest.warns(UserWarning, match="unequal rates"):
        graph = df.FlowGraph([df.pyflow(max)(df.pyflow(twice)(source), source)])
    with graph:
        for count in (3, 2000):  # at its end, and when it is full
            with pytest.raises(df.GraphError, match="no progress"):
                list(graph.stream(kind(range(count))))
            with pytest.raises(df.GraphError, match="no progress"):
                asyncio.run(read(graph.stream(kind(range(count)))))
            with pytest.raises(df.GraphError, match="no progress"):
                list(graph.stream(kind(range(count)), on_result=same))
