"""`max_bytes`: what is held is bounded by size, and nothing waits for ever because of it."""

import asyncio
import collections
import itertools
import threading
import weakref

import numpy as np
import pytest
from support.callers import Client, Gate, every_shape, graph_from, shaped
from support.graphs import PATIENCE, same, until

import dflow as df

SIZE = 1000
BUDGET = {"max_bytes": 10 * SIZE}


class Frames:
    """Makes arrays, and knows how many have lived at once."""

    def __init__(self):
        self.made = self.peak = 0
        self._freed, self._lock = [], threading.Lock()

    def new(self, number):
        frame = np.full(SIZE, number % 256, np.uint8)
        weakref.finalize(frame, self._freed.append, None)
        with self._lock:
            self.made += 1
            self.peak = max(self.peak, self.made - len(self._freed))
        return frame

    def source(self, count):
        return map(self.new, range(count))


def settle(graph):
    until(lambda: "is running" not in graph.explain())


def numbers(frames):
    return [int(frame[0]) for frame in frames]


WAYS = {
    "map": lambda graph, source: graph.map(source),
    "stream": lambda graph, source: graph.stream(source),
    "unordered": lambda graph, source: (frame for _, frame in graph.map_unordered(source)),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@every_shape
def test_a_stream_stops_at_the_limit_and_then_gives_everything(shape):
    frames = Frames()
    with Gate() as gate, shaped(shape, gate, graph=BUDGET) as graph:
        stream = graph.stream(frames.source(200))
        until(lambda: "exceed max_bytes=10,000" in graph.explain())
        assert stream.stats().fed <= 11
        gate.open()
        assert numbers(stream) == list(range(200))


@every_way
@pytest.mark.parametrize("maker", ["source", "node", "replicas", "generator"])
def test_a_slow_reader_keeps_few_arrays_alive_wherever_they_are_made(way, maker):
    frames = Frames()

    def decode(count):
        yield from frames.source(count)

    first = {
        "source": df.pyflow(same),
        "node": df.pyflow(frames.new),
        "replicas": df.pyflow(frames.new, replicas=2),
        "generator": df.pyflow(decode),
    }[maker]
    source = {"source": frames.source(150), "generator": [150]}.get(maker, range(150))
    with graph_from(lambda port: df.pyflow(same)(first(port)), **BUDGET) as graph:
        seen = [settle(graph) or int(frame[0]) for frame in way(graph, source)]
    assert sorted(seen) == list(range(150))
    assert frames.peak <= 25 + 32  # the last, for what waits to be released


Pair = collections.namedtuple("Pair", "label frame")


class Declared:
    nbytes = SIZE


@pytest.mark.parametrize(
    "value",
    [
        df.Tensor,
        bytes,
        df.FlowMsg,
        lambda frame: Pair("label", frame),
        lambda frame: {"frames": [frame]},
        lambda frame: list(frame.reshape(100, -1)),
        lambda _: Declared(),
    ],
)
def test_arrays_count_inside_what_commonly_carries_them(value):
    with Gate() as gate, shaped("chain", gate, graph=BUDGET) as graph:
        stream = graph.stream(map(value, Frames().source(50)))
        until(lambda: "max_bytes" in graph.explain())
        assert stream.stats().fed <= 12
        gate.open()


def test_every_input_counts_and_none_lifts_the_limit():
    def build(**options):
        return df.FlowGraph([df.pyflow(lambda *_: gate(0))(*inputs)], **options)

    inputs, frame = [df.FlowData() for _ in range(6)], np.zeros(SIZE, np.uint8)
    for port in range(6):
        with Gate() as gate, build(**BUDGET) as graph:
            stream = graph.stream(*[[frame if i == port else 0] * 50 for i in range(6)])
            assert stream.stats().fed == 11
            gate.open()
    with Gate() as gate, build(max_bytes=None) as graph:
        assert graph.stream(*[[frame] * 50] * 6).stats().fed == 50
        gate.open()


@every_shape
@every_way
def test_one_array_that_is_over_the_limit_still_passes(shape, way):
    with shaped(shape, same, graph={"max_bytes": 1}) as graph:
        assert sorted(numbers(way(graph, Frames().source(40)))) == list(range(40))


@pytest.mark.parametrize("way", [WAYS["map"], WAYS["stream"]])
def test_work_that_needs_more_input_than_the_limit_gets_it(way):
    def late(port):
        return df.pyflow(itertools.chain.from_iterable, batch=df.CountBatch(20))(port)

    def unbatch(items):
        yield from np.array(list(items)).reshape(20, SIZE)

    def build(port):
        return df.pyflow(np.maximum)(port, df.pyflow(unbatch)(late(port)))

    with pytest.warns(UserWarning, match="unequal rates"):
        graph = graph_from(build, **BUDGET)
    with graph:
        assert numbers(way(graph, Frames().source(60))) == list(range(60))
    batch = df.DynamicBatch(32, 1000 * PATIENCE)
    with graph_from(df.pyflow(same, batch=batch), **BUDGET) as graph:
        assert numbers(way(graph, Frames().source(60))) == list(range(60))


def test_a_stream_that_hoards_the_budget_holds_up_no_stream_of_small_messages():
    with Gate(closed_to={"stuck"}) as gate:
        node = df.pyflow(lambda value: gate(value) if type(value) is str else value)
        with graph_from(node, **BUDGET) as graph:
            hoarder = graph.stream(Frames().source(100))
            until(lambda: "max_bytes" in graph.explain())
            assert numbers(graph.stream(Frames().source(30))) == list(range(30))
            small = graph.stream(["stuck", *[np.zeros(1, np.uint8)] * 99])
            assert small.stats().fed == 100
            gate.open()
            assert numbers(hoarder) == list(range(100))


def test_frames_behind_latest_are_dropped_and_delay_nothing():
    frames, source = Frames(), df.FlowData()
    with Gate() as gate:
        slow = df.latest(df.pyflow(lambda _: gate(0), name="slow")(source))
        with df.FlowGraph([df.pyflow(lambda f, _: int(f[0]))(source, slow)], **BUDGET) as graph:
            assert list(graph.stream(frames.source(200))) == list(range(200))
            assert graph.stats().nodes["slow"].queued <= 11
            gate.open()


def test_a_thread_that_sends_all_before_it_reads_is_let_through_in_the_end():
    with graph_from(df.pyflow(same), **BUDGET) as graph, graph.stream() as stream:
        for frame in Frames().source(30):
            stream.send(frame)
    assert numbers(stream) == list(range(30))


def test_calls_and_the_feed_are_not_held_back():
    with Gate() as gate, shaped("chain", gate, graph={"max_bytes": 1}) as graph:
        futures = [graph.submit(frame) for frame in Frames().source(20)]
        assert graph.feed({graph.source: np.zeros(SIZE)}, timeout=0) == 0
        gate.open()
        assert numbers(future.result() for future in futures) == list(range(20))


@pytest.mark.parametrize("wrong", [0, -1, 1.5, "1 GiB", True])
def test_the_limit_must_be_a_count(wrong):
    with pytest.raises(df.GraphError, match="max_bytes must be"):
        graph_from(df.pyflow(same), max_bytes=wrong)


def hoard(graph):
    hoarder = graph.stream(Frames().source(100))
    until(lambda: "max_bytes" in graph.explain())
    return hoarder


def test_sends_go_on_when_another_stream_makes_room():
    with graph_from(df.pyflow(same), **BUDGET) as graph:
        hoarder, streams = hoard(graph), [graph.stream() for _ in range(3)]
        for stream in streams:
            stream.send(np.zeros(SIZE, np.uint8))
        until(lambda: all(stream.stats().delivered for stream in streams))
        sends = [stream._session.opening.channel.offer((b"",), int) for stream in streams]
        assert not any(send is True for send in sends)
        hoarder.close()
        until(lambda: all(stream.stats().delivered == 2 for stream in streams))


def test_a_thread_that_reads_its_own_stream_waits_for_no_stranger():
    with graph_from(df.pyflow(same), **BUDGET) as graph:
        _hoarder, stream, frames = hoard(graph), graph.stream(), Frames()
        stream.send(frames.new(0))
        stream.receive()
        for frame in frames.source(11):
            stream.send(frame, timeout=0)
        with pytest.raises(TimeoutError, match="max_bytes"):
            stream.send(frames.new(0), timeout=0)


def test_nor_does_a_task_that_reads_through_others():
    async def main():
        stream, frames = graph.stream(), Frames()
        await stream.asend(frames.new(0))
        await asyncio.ensure_future(anext(stream))
        for frame in frames.source(5):
            await stream.asend(frame, timeout=0)
        assert stream.stats().fed == 6

    with graph_from(df.pyflow(same), **BUDGET) as graph:
        _hoarder = hoard(graph)
        asyncio.run(main())


def test_a_source_stays_held_back_after_a_sender_has_been_let_through():
    with graph_from(df.pyflow(same), **BUDGET) as graph:
        hoarder, sender = hoard(graph), graph.stream()
        for frame in Frames().source(20):
            sender.send(frame)
        assert hoarder.stats().fed <= 11


def test_a_callback_may_send_past_the_limit():
    def again(frame):
        seen.append(frame[0])
        if frame[0] == 0:
            stream.send(frames.new(1))

    frames, seen = Frames(), []
    with graph_from(df.pyflow(same), **BUDGET) as graph:
        stream = graph.stream(on_result=again)
        for _ in range(40):
            stream.send(frames.new(0))
        until(lambda: len(seen) == 80)


def test_a_map_s_node_drops_only_past_its_depth():
    frames = Frames()
    with Gate() as gate:
        slow = df.pyflow(lambda _: gate(0), depth=64, on_full="drop_newest")
        with graph_from(lambda port: slow(df.pyflow(frames.new)(port)), **BUDGET) as graph:
            results = Client(list, graph.map(range(50)))
            until(lambda: frames.made == 50 or "max_bytes" in graph.explain())
            gate.open()
            assert len(results.result()) == 50


def test_one_array_at_the_head_of_a_long_list_is_not_taken_for_many():
    with Gate() as gate, shaped("chain", gate, graph=BUDGET) as graph:
        assert graph.stream([[np.zeros(SIZE, np.uint8), *range(1000)]] * 8).stats().fed == 8
        gate.open()
