"""A replay gives what the recorded run gave, whatever that dropped, chose or gave up on."""

import asyncio
import collections
import itertools
import random
import time

import numpy as np
import pytest
from support.graphs import PATIENCE, Gate, chain, in_thread, same, until
from support.recorded import VALUES, everything, plain, record_everything
from support.sensors import EOS, at, fusing, pair

import dflow as df


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def test_a_run_with_a_little_of_everything_is_repeated(path):
    live = record_everything(path)
    with everything() as graph:
        assert plain(graph.replay(path, allow_pickle=True)) == plain(live)
    assert [result[0] for result in plain(live)[: len(VALUES)]] == plain(VALUES)


def test_what_the_layout_cannot_hold_exactly_keeps_its_type_through_pickle(path):
    values = [
        np.arange(3, dtype=">i4"),
        np.array(["a", "bc"]),
        np.ma.masked_array([1, 2], [0, 1]),
        np.complex64(1j),
        np.str_("text"),
        np.arange(6).reshape(2, 3).T,
        2**64,
    ]
    with chain(repr) as graph:
        live = list(graph.stream(values, record=path))
        with pytest.raises(df.LayoutError, match=r"pickled values of input.*allow_pickle=True"):
            graph.replay(path)
        assert list(graph.replay(path, allow_pickle=True)) == live


def test_an_input_is_stored_before_a_node_can_change_it(path):
    def double(array):
        array *= 2
        return array.tolist()

    with chain(double) as graph:
        assert list(graph.stream([np.arange(3)], record=path)) == [[0, 2, 4]]
        assert list(graph.replay(path)) == [[0, 2, 4]]


def unsteady(function):
    """As a node on a busy machine."""

    def node(*values):
        if random.random() < 0.2:
            time.sleep(random.random() / 1000)
        return function(*values)

    return node


def lossy_graph(shape):
    def node(name, function, **options):
        return df.pyflow(unsteady(function), name=name, **options)

    lossy = {"depth": 1, "on_full": "drop_oldest"}
    frame, sample, loop = df.FlowData(), df.FlowData(), df.previous(0)
    boxes = df.latest(node("detect", lambda n: n if n % 5 else df.SKIP, depth=1)(frame))
    main = node("prepare", same, depth=3, on_full="drop_newest", replicas=2)(frame)
    sides = df.during(sample, max_wait=0.0005), df.nearest(sample, 9, default=0, max_wait=0.001)
    if shape == "loop":
        result = node("fuse", lambda *all: hash(repr(all)), **lossy)(main, boxes, loop, *sides)
        loop.connect(result)
    elif shape == "diamond":
        both = node("both", pair, **lossy)(main, node("other", same, max_age=0.001)(frame))
        result = node("fuse", lambda *all: repr(all))(both, boxes, *sides)
    else:
        parts = node("split", same, **lossy)(df.pyflow(lambda n: (yield from [n, -n]))(main))
        result = node("fuse", lambda *all: repr(all))(df.chunk(parts, 2), boxes, *sides)
    return df.FlowGraph([result])


@pytest.mark.parametrize("on_full", ["block", "drop_oldest"])
@pytest.mark.parametrize("shape", ["loop", "diamond", "generator"])
def test_lossy_live_runs_of_several_streams_give_the_same_results_at_the_desk(
    shape, on_full, tmp_path
):
    def live(path):
        stream = graph.stream(record=path, depth=2, on_full=on_full)
        results = in_thread(lambda: list(map(unsteady(same), stream)))
        for number in range(200):
            unsteady(stream.send)(at(10 * number, number))
            unsteady(stream.send_to)(1, at(10 * number - 25 * (number > 2)))
        stream.end()
        return results.result(PATIENCE), stream.stats()

    paths = [tmp_path / f"{number}.mcap" for number in range(3)]
    with lossy_graph(shape) as graph:
        runs = [run.result(PATIENCE) for run in [in_thread(live, path) for path in paths]]
    with lossy_graph(shape) as graph:
        replays = [graph.replay(path) for path in paths]
        for replay, (results, stats) in zip(replays, runs, strict=True):
            assert list(replay) == results != []
            assert replay.stats().dropped == stats.dropped


def test_a_changed_node_behind_latest_changes_the_results_at_the_same_places(path):
    def drawing(detect):
        frame = df.FlowData()
        boxes = df.latest(df.pyflow(detect, name="detect")(frame))
        return df.FlowGraph([df.pyflow(pair)(frame, boxes)], workers=1)

    with drawing(same) as graph:
        stream, live = graph.stream(record=path), []
        while len({boxes for _, boxes in live}) < 4:
            stream.send(len(live))
            live.append(stream.receive(PATIENCE))
        stream.end()
        assert list(stream) == []
    with drawing(str) as graph:
        assert list(graph.replay(path)) == [(n, m if m is None else str(m)) for n, m in live]
    with drawing(lambda _: df.SKIP) as graph:
        assert list(graph.replay(path)) == [(n, None) for n, _ in live]


def test_an_interrupt_comes_after_the_same_results(path):
    with chain(
        lambda word: (yield from itertools.repeat(word, 2 if word == "end" else 10**9))
    ) as g:
        with g.stream(record=path) as stream:
            stream.send("on")
            live = [stream.receive(PATIENCE) for _ in range(3)]
            stream.interrupt()
            stream.send("end")
        assert list(g.replay(path)) == live + list(stream) == ["on"] * 3 + ["end"] * 2


def late(value):
    """As a node on a slower machine."""
    time.sleep(0.02)
    return value


def test_an_interrupt_that_found_no_work_cancels_none_at_the_desk(path):
    def summing(work):
        loop = df.previous(0)
        total = df.pyflow(lambda value, last: work(value) + last)(df.FlowData(), loop)
        loop.connect(total)
        return df.FlowGraph([df.pyflow(lambda total: total if total > 9 else df.SKIP)(total)])

    with summing(same) as graph, graph.stream(record=path) as stream:
        stream.send(1)
        until(lambda: stream.stats().skipped)
        stream.interrupt()
        stream.send(10)
    with summing(late) as graph:
        assert list(graph.replay(path)) == list(stream) == [11]


def test_a_latest_value_from_before_an_interrupt_is_there_after_it(path):
    def setting(work, hold):
        main, side = df.FlowData(), df.FlowData()
        latest = df.latest(df.pyflow(work, name="work")(side))
        return df.FlowGraph([df.pyflow(pair)(df.pyflow(hold, name="hold")(main), latest)])

    gate = Gate()
    with setting(same, gate) as graph, graph.stream(record=path) as stream:
        stream.send("cancelled")
        gate.wait_until_entered()
        stream.send_to(1, "set")
        stream.send_to(1, "set")
        until(lambda: stream.stats().nodes["work"].calls == 2)  # so the first has ended
        stream.interrupt()
        gate.open()
        stream.send("kept")
    with setting(late, same) as graph:
        assert list(graph.replay(path)) == list(stream) == [("kept", "set")]


def test_a_result_that_is_stored_as_an_interrupt_comes_is_given_in_both_runs(path):
    class Interrupting:
        def __reduce__(self):
            stream.interrupt()
            return str, ()

    with chain(lambda _: Interrupting()) as graph:
        stream = graph.stream([1], record=path)
        assert len(list(stream)) == len(list(graph.replay(path))) == 1


def test_eos_ends_only_those_waits_that_it_ended_in_the_field(path):
    with fusing(df.during) as graph, graph.stream(record=path) as stream:
        for message in (at(1, flags=EOS), at(2), at(9)):
            stream.send_to(1, message)
        stream.send(at(5))
    with fusing(lambda port: df.during(df.pyflow(late)(port))) as graph:
        assert list(graph.replay(path)) == list(stream) == [(5, [1, 2])]


def test_a_value_for_which_only_the_end_made_room_finds_it_again(path):
    def crowded(node):
        main, side = df.FlowData(), df.FlowData()
        return df.FlowGraph([df.pyflow(node, name="node")(main, df.during(side))], max_bytes=1)

    async def record(gate):
        async with crowded(lambda *both: gate(both)) as graph, graph.stream(record=path) as stream:
            await stream.asend(1, time=1)
            for at_time in (2, 3):
                await stream.asend_to(1, bytes(9), time=at_time)
            waiting = asyncio.ensure_future(stream.asend_to(1, bytes(9), time=4))
            await asyncio.sleep(0)
            assert not waiting.done()
            stream.end()
            await waiting
            gate.open()

    asyncio.run(record(Gate()))
    with crowded(pair) as graph:
        assert in_thread(list, graph.replay(path)).result(PATIENCE) == [(1, [])]


def test_a_replay_that_waits_for_what_was_never_sent_says_so(path):
    with fusing(df.latest) as graph, graph.stream(record=path, on_full="drop_oldest") as stream:
        collections.deque(map(stream.send, range(200)))
    with fusing(df.during) as graph, pytest.raises(df.GraphError, match="can make no progress"):
        graph.replay(path).receive(PATIENCE)


@pytest.mark.parametrize("slow", ["left", "right"])
def test_of_two_branches_that_fail_the_same_is_blamed_whichever_is_quicker(slow):
    def failing(name):
        return df.pyflow(lambda n: 1 / (late(n) if name == slow else n), name=name)(port)

    port = df.FlowData()
    with df.FlowGraph([df.pyflow(pair)(failing("left"), failing("right"))]) as graph:
        assert [error.node for error in graph.stream([0], on_error="return")] == ["left"]


def test_sources_that_end_apart_do_so_again(path):
    frames = [at(time) for time in range(0, 3000, 10)]
    with fusing(lambda port: df.nearest(port, 2, default=None)) as graph:
        for side in ([at(9)], map(at, itertools.count(0, 7))):
            live = list(graph.stream(frames, side, record=path))
            assert list(graph.replay(path)) == live and len(live) == 300


def test_speed_scales_the_recorded_pace(path):
    with chain(lambda _: time.monotonic()) as graph:
        with graph.stream(record=path) as stream:
            stream.send(0)
            time.sleep(0.01)
            stream.send(1)
        began = time.monotonic()
        assert list(graph.replay(path, speed=0.1))[1] - began >= 0.1
        slow = graph.replay(path, speed=1e-9)
        assert slow.receive(PATIENCE) and not slow.close()
        for wrong in (0, -1, "1", float("nan")):
            with pytest.raises(df.GraphError, match="speed must be"):
                graph.replay(path, speed=wrong)


def test_asyncio_records_and_replays_on_a_graph_that_has_not_started(path):
    async def record():
        async with chain(abs) as graph, graph.stream(record=path) as stream:
            await stream.asend(-1)
            await stream.asend(-2, time=7)

    async def replay():
        async with chain(lambda n: (n, df.current_info().start_time)) as graph:
            return [result async for result in graph.replay(path)]

    asyncio.run(record())
    assert asyncio.run(replay()) == [(-1, 0), (-2, 7)]


def test_a_graph_that_does_not_fit_the_recording_is_refused(path):
    gate = Gate()
    with chain(gate, depth=1, on_full="drop_newest") as graph, graph.stream(record=path) as stream:
        collections.deque(map(stream.send, range(3)))
        gate.open()
    with chain(same) as graph, pytest.raises(df.GraphError, match="what node 'gate' dropped"):
        graph.replay(path)
    with fusing(df.during) as graph, pytest.raises(df.GraphError, match="but the graph takes 2"):
        graph.replay(path)


def test_choices_that_a_replay_could_not_repeat_are_refused_before_the_file_is_touched(path):
    nested = df.FlowGraph([df.pyflow(chain(same, on_full="drop_oldest"))(df.FlowData())])
    for graph, reason in [
        (fusing(lambda port: df.latest(port, shared=True)), "shared=True"),
        (nested, "is a graph in which 'same' drops"),
        (chain(same, workers=0), "workers=0"),
    ]:
        with graph, pytest.raises(df.GraphError, match=reason):
            graph.stream(record=path)
    assert not path.exists()
