"""`nearest` and `during`: waiting, limits, segments, and every way of calling."""

import asyncio
import itertools
import threading

import numpy as np
import pytest
from support.graphs import PATIENCE, Gate, counts, in_thread, same, until
from support.sensors import EOS, SEG, at, fusing, pair

import dflow as df
from dflow.flow_func import proc_wrapper

MOST = 65536


def near(port, **options):
    return df.nearest(port, 5, **{"default": None} | options)


def send(stream, port, *times):
    for time in times:
        stream.send_to(port, time, time=time)


def test_a_message_waits_until_the_side_has_passed_its_time():
    with fusing(df.during) as graph, graph.stream() as stream:
        stream.send("frame", time=10)
        send(stream, graph.side, 5, 10)
        with pytest.raises(TimeoutError, match=r"waits for input .* to pass the time.*max_wait"):
            stream.receive(timeout=0.01)
        send(stream, graph.side, 11)
        assert stream.receive(PATIENCE) == ("frame", [5, 10])
    assert counts(graph) == {"fed": 1, "delivered": 1}


def test_without_a_default_a_message_that_finds_nothing_is_skipped():
    with fusing(lambda port: df.nearest(port, 1)) as graph:
        with graph.stream(on_error="return") as stream:
            send(stream, graph.side, 0, 20)
            send(stream, graph.main, 10, 19)
        absence, result = stream
        assert (absence.reason, absence.node, result) == ("skipped", "pair", (19, 20))
        assert "no value within its tolerance for 1 message" in graph.explain()


@pytest.mark.parametrize("workers", [0, None])
@pytest.mark.parametrize(
    ("policy", "first", "second"), [(near, 8, 21), (df.during, [8], [21])], ids=["near", "during"]
)
def test_max_wait_bounds_the_wait_for_a_sensor_that_has_died(policy, first, second, workers):
    with fusing(lambda port: policy(port, max_wait=5), workers=workers) as graph:
        stream, other = graph.stream(), graph.stream()
        graph._runtime.set_clock(0)
        send(stream, graph.side, 8)
        send(stream, graph.main, 10)
        graph._runtime.set_clock(4.9)
        send(other, graph.main, 10)
        assert stream.stats().in_flight == 1
        graph._runtime.set_clock(5)
        assert stream.receive(PATIENCE) == (10, first)
        assert other.stats().in_flight == 1
        send(stream, graph.side, 9, 21, 30)
        send(stream, graph.main, 22)
        assert stream.receive(PATIENCE) == (22, second)
        assert stream.stats().nodes["pair"].unmatched == 1


@pytest.mark.parametrize("options", [{}, {"run_on": "thread"}, {"run_on": "process"}])
def test_max_wait_runs_on_the_real_clock_wherever_the_node_is(options):
    with fusing(lambda port: near(port, max_wait=0.01), **options) as graph:
        stream = graph.stream()
        stream.send(1, time=1)
        assert stream.receive(PATIENCE) == (1, None)


def test_a_batch_and_an_async_node_take_side_inputs():
    async def later(main, side):
        return main, side

    batch = {"node": lambda a, b: list(zip(a, b, strict=True)), "batch": df.DynamicBatch(4)}
    for options in ({"node": later}, batch):
        with fusing(df.during, **options) as graph:
            results = graph.stream([at(1), at(3)], [at(time) for time in range(5)])
            assert list(results) == [(1, [0, 1]), (3, [2, 3])]


@pytest.mark.parametrize("flagged", ["last", "first", "empty"])
def test_seg_lets_time_start_again(flagged):
    def two_segments(old, new):
        messages = [at(time, (0, time)) for time in old] + [at(time, (1, time)) for time in new]
        if flagged == "empty":
            messages.insert(len(old), at(0, None, SEG))
        else:
            messages[len(old) - (flagged == "last")].set_flow_flags(SEG)
        return messages

    with fusing(df.during, node=lambda a, b: (a, b) if a else df.SKIP, name="pair") as graph:
        stream = graph.stream(two_segments([50, 60], [2, 55]), two_segments([45, 55, 65], [1, 50]))
        assert list(stream) == [
            ((0, 50), [(0, 45)]),
            ((0, 60), [(0, 55)]),
            ((1, 2), [(1, 1)]),
            ((1, 55), [(1, 50)]),
        ]
        assert (stream.stats().dropped, stream.stats().nodes["pair"].unmatched) == (0, 1)


def test_segments_of_one_input_do_not_part_it_from_the_other():
    with fusing(near) as graph:
        stream = graph.stream([at(10, flags=SEG), at(20, flags=SEG)], [at(9), at(21)])
        assert list(stream) == [(10, 9), (20, 21)]


def test_an_interrupt_empties_the_side_and_lets_time_start_again():
    with fusing(df.during) as graph:
        with graph.stream() as stream:
            send(stream, graph.side, 100)
            send(stream, graph.main, 200)
            stream.interrupt()
            send(stream, graph.side, 1)
            send(stream, graph.main, 300)
        assert list(stream) == [(300, [1])]


def test_a_side_that_is_far_ahead_waits_for_the_main_input_and_loses_nothing():
    with fusing(df.during, node=lambda _, values: len(values)) as graph:
        stream, other = graph.stream(), graph.stream([at(1)], [at(1)])
        send(stream, graph.side, *range(1, MOST + 1))
        with pytest.raises(TimeoutError, match=f"holds {MOST} value.*same clock and unit"):
            stream.send_to(graph.side, 0, time=MOST, timeout=0)
        assert list(other) == [1]
        waiting = in_thread(send, stream, graph.side, MOST + 1)
        send(stream, graph.main, 9, MOST)
        waiting.result(PATIENCE)
        stream.end()
        assert list(stream) == [9, MOST - 9]


def test_the_end_reaches_a_sender_that_waits_for_room_at_a_side():
    with fusing(near) as graph:
        stream = graph.stream()
        send(stream, graph.side, *range(1, MOST + 1))
        waiting = in_thread(send, stream, graph.side, MOST + 1)
        until(lambda: "New input waits" in graph.explain())
        stream.end()
        assert list(stream) == []
        waiting.result(PATIENCE)
        assert stream.stats().nodes["pair"].unmatched >= MOST


@pytest.mark.parametrize("side", [1, 6])
def test_large_side_values_are_bounded_by_max_bytes(side):
    main, *sides = (df.FlowData() for _ in range(7))
    fused = df.pyflow(lambda *values: values)(main, *map(near, sides))
    with df.FlowGraph([fused], max_bytes=10_000) as graph:
        stream = graph.stream()
        for time in range(1, 12):
            stream.send_to(side, np.zeros(1000, np.uint8), time=time)
        with pytest.raises(TimeoutError):
            stream.send_to(side, np.zeros(1000, np.uint8), time=11, timeout=0)


@pytest.mark.parametrize("policy", [near, df.during])
def test_a_main_input_that_is_long_skipped_does_not_hold_the_side_up(policy):
    main, side, last = df.FlowData(), df.FlowData(), 3 * MOST
    gated = df.pyflow(lambda time: time if time == last else df.SKIP)(main)
    with df.FlowGraph([df.pyflow(pair)(gated, policy(side))]) as graph:
        with graph.stream() as stream:
            for time in range(last + 1):
                stream.send_to(side, time, time=time, timeout=PATIENCE)
                if time % 1024 == 0:
                    stream.send(time, time=time)
        newest = list(range(last + 1 - MOST, last + 1))
        assert list(stream) == [(last, last if policy is near else newest)]
        node = stream.stats().nodes["pair"]
        assert node.unmatched + node.dropped == last + 1 - (1 if policy is near else MOST)


@pytest.mark.parametrize("depth", [1, 128])
def test_a_side_made_of_the_main_input_may_skip_nearly_all(depth):
    port = df.FlowData()
    rare = df.pyflow(lambda time: df.SKIP if time % 1000 else time, depth=depth)(port)
    with df.FlowGraph([df.pyflow(pair, depth=depth)(port, df.nearest(rare, 1))]) as graph:
        results = list(graph.map(at(time) for time in range(2000)))
        assert results == [(0, 0), (1, 0), (999, 1000), (1000, 1000), (1001, 1000)]


def test_a_node_that_drops_keeps_the_messages_that_only_wait_for_the_time():
    with fusing(near, depth=1, on_full="drop_oldest") as graph:
        stream = graph.stream()
        send(stream, graph.main, *range(0, 1300, 10))
        assert stream.stats().dropped == 2  # beyond 128, so that a dead sensor stops no camera
        for time in range(20, 1300, 10):
            send(stream, graph.side, time)
            assert stream.receive(PATIENCE) == (time, time)


def test_slow_work_behind_a_timed_input_loses_nothing():
    main, side, gate = df.FlowData(), df.FlowData(), Gate()
    slow = df.pyflow(gate, depth=1)(side)
    with df.FlowGraph([df.pyflow(pair)(main, df.during(df.chunk(slow, 4)))]) as graph:
        stream = graph.stream([at(99)], [at(time) for time in range(6)])
        gate.wait_until_entered()
        gate.open()
        assert list(stream) == [(99, [[0, 1, 2, 3], [4, 5]])]


def test_each_source_keeps_its_own_pace_and_the_stream_ends_with_the_main_one():
    async def endless():
        for time in itertools.count(0, 3):
            yield at(time)

    frames = [at(10), at(20), at(1000)]
    with fusing(near) as graph:
        for side in (endless(), (at(time) for time in itertools.count(0, 3))):
            assert list(graph.stream(iter(frames), side)) == [(10, 9), (20, 21), (1000, 999)]
        assert list(graph.stream(frames, [at(9)])) == [(10, 9), (20, None), (1000, None)]


def test_a_side_source_that_ends_holds_no_later_frame_up_and_one_that_fails_ends_the_stream():
    released = threading.Event()

    def camera():
        yield at(10)
        released.wait(PATIENCE)

    def unplugged():
        raise OSError("no signal")
        yield

    with fusing(near) as graph:
        assert graph.stream(camera(), iter([at(9)])).receive(PATIENCE) == (10, 9)
        with pytest.raises(OSError, match="no signal"):
            list(graph.stream(camera(), unplugged()))
        released.set()


def test_a_timed_input_with_results_of_its_own_is_fed_by_send_to_and_by_no_source():
    main, side = df.FlowData(), df.FlowData()
    with df.FlowGraph([df.pyflow(pair)(main, near(side)), df.pyflow(same)(side)]) as graph:
        with pytest.raises(df.GraphError, match="also gives results of its own"):
            graph.stream([1], [2])
        with graph.stream() as stream:
            send(stream, main, 10)
            send(stream, side, 11)
        assert list(stream) == [((10, 11), df.SKIP), (df.SKIP, 11)]


def test_a_udf_may_lie_behind_a_timed_input():
    class Repeat:
        @proc_wrapper("i0,o0")
        def repeat(self, context, inputs):
            for _ in range(inputs[0].get_start_time() % 3):
                context.set_output(0, inputs[0])
            return 0

    def repeated(port):
        node = df.FlowNode(1, 1)
        node.add_process_point(df.FuncProcessPoint(py_func=Repeat))
        return df.during(node(port))

    with fusing(repeated) as graph:
        stream = graph.stream([at(2), at(5)], [at(time) for time in range(7)])
        assert list(stream) == [(2, [1, 2, 2]), (5, [4, 5, 5])]


def test_asyncio_sends_with_times():
    async def client(graph):
        async with graph.stream() as stream:
            await stream.asend("frame", time=10)
            await stream.asend_to(graph.side, "sample", time=12)
            return await anext(stream)

    with fusing(near) as graph:
        assert asyncio.run(client(graph)) == ("frame", "sample")


def test_the_feed_pairs_by_time_and_eos_ends_the_wait():
    with fusing(df.during) as graph:
        for port, message in [(graph.main, at(7)), (graph.side, at(5, flags=EOS))]:
            assert graph.feed({port: message}, partial_inputs=True) == 0
        assert graph.fetch(timeout=PATIENCE * 1000) == ([(7, [5])], 0)


def test_send_to_feeds_a_latest_input_alone():
    with fusing(df.latest) as graph:
        with graph.stream(on_error="return") as stream:
            stream.send_to(graph.side.name, "setting")
            stream.send_to(graph.main, "first")
            assert stream.receive(PATIENCE) == ("first", "setting")
            stream.send("second", "other")
        assert list(stream) == [("second", "other")]
        assert counts(graph) == {"fed": 2, "delivered": 2}


def test_send_takes_the_main_inputs_together_and_send_to_refuses_one_of_them():
    left, side, right = (df.FlowData() for _ in range(3))
    with df.FlowGraph([df.pyflow(lambda *all: all)(left, near(side), right)]) as graph:
        with graph.stream() as stream:
            with pytest.raises(df.GraphError, match="paired one for one, so none can be fed alone"):
                stream.send_to(left, 1)
            with pytest.raises(df.GraphError, match="is not an input of this graph"):
                stream.send_to(df.FlowData(), 1)
            with pytest.raises(df.GraphError, match=f"or only for {left.name}, {right.name}"):
                stream.send(1)
            stream.send("left", "right", time=4)
            stream.send_to(side, "side", time=5)
        assert list(stream) == [("left", "side", "right")]


@pytest.mark.parametrize("time", [1.5, -1, 2**64, "3"])
def test_a_time_must_be_an_unsigned_integer(time):
    with df.FlowGraph([df.pyflow(same)(df.FlowData())]) as graph, graph.stream() as stream:
        with pytest.raises(df.GraphError, match="time must be an int"):
            stream.send(1, time=time)
        stream.send(1, time=np.uint64(2**64 - 1))
    assert counts(graph) == {"fed": 1, "delivered": 1}


def test_a_side_value_that_its_schema_refuses_raises_at_once():
    main, side = df.FlowData(), df.FlowData(schema=df.TensorDesc(df.DT_FLOAT, [3]))
    with df.FlowGraph([df.pyflow(pair)(main, near(side))]) as graph:
        stream = graph.stream()
        with pytest.raises(df.NodeError, match=side.name):
            stream.send_to(side, np.zeros(2), time=1)


def test_what_cannot_pair_by_time_is_refused_by_name():
    graph = fusing(near)
    with pytest.raises(df.GraphError, match=r"takes df.nearest.*use graph.stream"):
        graph(1, 2)
    with pytest.raises(df.GraphError, match=r"takes df.nearest of successive"):
        graph.map_unordered([1], [2])
    with pytest.raises(df.GraphError, match="in the outer graph"):
        df.pyflow(graph)
    graph.close()
    aligned = fusing(df.during)
    aligned.set_inputs_align_attrs(4, -1)
    with pytest.raises(df.GraphError, match=r"df.during needs its messages in order"):
        aligned.start()
    with pytest.raises(df.GraphError, match="an input that is not `during`"):
        df.FlowGraph([df.pyflow(same)(df.during(df.FlowData()))])
    for wrong in [{"tolerance": 0.5}, {"tolerance": -1}, {"tolerance": 1, "max_wait": -1}]:
        with pytest.raises(df.GraphError, match=list(wrong)[-1]):
            df.nearest(df.FlowData(), **wrong)
