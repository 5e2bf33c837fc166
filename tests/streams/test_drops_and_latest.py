"""Live sources: queues that drop, and inputs that never wait."""

import numpy as np
import pytest
from support.feeds import WAIT, WAIT_MS, Gate, identity, until

import dflow as df
from dflow.errors import QUEUE_FULL

pair = df.pyflow(lambda *values: values, name="pair")


def hold_first(graph, port, gate, count):
    """Feed `count` numbers, the rest only once the gate holds the first."""
    for number in range(count):
        assert graph.feed({port: number}, WAIT_MS) == 0
        gate.wait_until_entered()


@pytest.mark.parametrize(("on_full", "kept"), [("drop_oldest", 99), ("drop_newest", 1)])
def test_a_held_node_drops_while_its_sibling_sees_everything(on_full, kept):
    port, gate = df.FlowData(), Gate()
    slow = df.pyflow(gate, name="slow", depth=1, on_full=on_full)(port)
    with df.FlowGraph([slow, df.pyflow(identity)(port)]) as graph:
        hold_first(graph, port, gate, 100)
        assert [graph.fetch([1], WAIT_MS)[0][0] for _ in range(100)] == list(range(100))
        gate.open()
        assert [graph.fetch([0], WAIT_MS)[0][0] for _ in range(2)] == gate.seen == [0, kept]
        assert graph.stats().nodes["slow"].dropped == 98
        assert "'slow' has dropped 98" in graph.explain()


def test_a_join_drops_whole_sets():
    port, gate = df.FlowData(), Gate()
    joined = df.pyflow(gate, name="slow", depth=1, on_full="drop_oldest")
    with df.FlowGraph([joined(port, df.pyflow(float)(port))]) as graph:
        hold_first(graph, port, gate, 20)
        until(lambda: graph.stats().dropped == 18)
        gate.open()
    assert gate.seen == [(0, 0.0), (19, 19.0)]


def test_drop_newest_rejects_overload_at_once():
    gate = Gate()
    with df.FlowGraph([df.pyflow(gate, depth=1, on_full="drop_newest")(df.FlowData())]) as graph:
        running = graph.submit(0)
        gate.wait_until_entered()
        waiting = graph.submit(1)
        with pytest.raises(df.NoResult, match="dropped"):
            graph(2)
        gate.open()
        assert (running.result(WAIT), waiting.result(WAIT)) == (0, 1)


def test_a_lossy_batch_node_drops_batches_and_leaves_no_gaps_in_them():
    port, gate = df.FlowData(), Gate()
    slow = df.pyflow(gate, name="slow", depth=1, on_full="drop_oldest", batch=df.CountBatch(2))
    with df.FlowGraph([slow(port)]) as graph:
        for number in range(10):
            graph.feed({port: number})
            if number:
                gate.wait_until_entered()
        until(lambda: graph.stats().nodes["slow"].dropped == 3)
        gate.open()
    assert np.array(gate.seen).tolist() == [[0, 1], [8, 9]]


def test_queue_attributes_set_the_depth():
    port, gate = df.FlowData(), Gate()
    output = df.pyflow(gate)(port)
    output.node.set_attr("_flow_attr_depth", 3)
    output.node.set_attr("anything_else", "is accepted")
    with df.FlowGraph([output]) as graph:
        hold_first(graph, port, gate, 4)
        assert graph.feed({port: 4}, 0) == graph.feed({port: 4}, 5) == QUEUE_FULL
        gate.open()


@pytest.mark.parametrize(("enabled", "seen"), [(True, [0, 8, 9]), (False, list(range(10)))])
def test_overwrite_replaces_the_oldest_unless_the_attributes_are_off(enabled, seen):
    port, gate = df.FlowData(), Gate()
    output = df.pyflow(gate)(port)
    output.node.set_attr("_flow_attr", enabled)
    output.node.set_attr("_flow_attr_depth", 2)
    output.node.set_attr("_flow_attr_enqueue_policy", "OVERWRITE")
    with df.FlowGraph([output]) as graph:
        hold_first(graph, port, gate, 10)
        gate.open()
    assert gate.seen == seen


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("_flow_attr", 1),
        ("_flow_attr_depth", 0),
        ("_flow_attr_depth", "3"),
        ("_flow_attr_enqueue_policy", "LIFO"),
    ],
)
def test_a_wrong_queue_attribute_fails_the_build(key, value):
    output = df.pyflow(identity)(df.FlowData())
    output.node.set_attr(key, value)
    with pytest.raises(df.GraphError, match=f"'identity': {key} must"):
        df.FlowGraph([output]).start()


@pytest.mark.parametrize("otherwise", [lambda: df.SKIP, lambda: 1 / 0])
def test_latest_pairs_each_frame_with_the_newest_result(otherwise):
    frames = df.FlowData()
    results = df.pyflow(lambda n: n if n in (0, 3) else otherwise(), name="detect")(frames)

    @df.pyflow
    def after_its_result(frame):
        def is_done(detect):
            return detect.calls == frame + 1 and "'detect' is running" not in graph.explain()

        until(lambda: is_done(graph.stats().nodes["detect"]))
        return frame

    with df.FlowGraph([pair(after_its_result(frames), df.latest(results))]) as graph:
        assert [graph(n) for n in range(6)] == list(zip(range(6), [0, 0, 0, 3, 3, 3], strict=True))
        assert graph.stats().delivered == 6


@df.pyflow
def once(value):
    yield value


@pytest.mark.parametrize(
    "behind",
    [
        lambda slow, frames: slow(frames),
        lambda slow, frames: slow(df.pyflow(identity)(frames)),
        lambda slow, frames: slow(df.gather(frames)),
        lambda slow, frames: slow(df.window(frames, 1)),
        lambda slow, frames: slow(frames, df.gather(once(frames))),
    ],
)
def test_work_behind_latest_delays_nothing_however_far_it_lags(behind):
    frames, gate = df.FlowData(), Gate()
    newest = df.latest(behind(df.pyflow(gate, depth=2), frames), "none yet")
    with df.FlowGraph([pair(frames, newest)]) as graph:
        results = list(graph.map(np.zeros((2000, 1))))
        assert [result for _, result in results] == ["none yet"] * 2000
        gate.open()


def test_a_map_flushes_its_window_while_work_behind_latest_is_running():
    chunks, gate = df.FlowData(), Gate()
    lengths = df.pyflow(lambda window, _: len(window))
    with df.FlowGraph(
        [lengths(df.window(chunks, 2, tail="keep"), df.latest(df.pyflow(gate)(chunks)))]
    ) as graph:
        assert list(graph.map(np.zeros((3, 1)))) == [2, 1]
        assert not graph.stats().nodes["Gate"].failed
        gate.open()


def test_windows_behind_latest_are_dropped_whole():
    chunks, gate = df.FlowData(), Gate()
    windows = df.window(chunks, 3)
    windows.node.options(depth=1)
    newest = df.latest(df.pyflow(gate, name="slow", depth=1)(windows))
    with df.FlowGraph([pair(chunks, newest)]) as graph:
        for number in range(60):
            graph.feed({chunks: np.array([number])})
        gate.open()
        until(lambda: gate.seen and gate.seen[-1][-1] == 59)
    assert all(window.tolist() == [*range(window[0], window[0] + 3)] for window in gate.seen)


def test_a_setting_fed_with_a_frame_or_before_it_applies_to_it():
    frames, gain = df.FlowData(), df.FlowData()
    with df.FlowGraph([pair(frames, df.latest(gain, 1))]) as graph:
        graph.feed({frames: "a"}, partial_inputs=True)
        graph.feed({gain: 2}, partial_inputs=True)
        graph.feed({frames: "b"}, partial_inputs=True)
        graph.feed({frames: "c", gain: 3})
        assert [graph.fetch()[0][0] for _ in range(3)] == [("a", 1), ("b", 2), ("c", 3)]
        assert graph("d", 4) == ("d", 4)


def test_the_newest_array_is_read_only_since_it_is_used_again():
    frames = df.FlowData()
    flags = df.pyflow(lambda _, newest: newest.flags.writeable)
    with df.FlowGraph([flags(frames, df.latest(df.pyflow(np.ones)(frames), np.ones(1)))]) as graph:
        assert not any(graph.map([1] * 50))


def test_latest_cannot_be_all_of_a_nodes_inputs_nor_an_output():
    newest = df.latest(df.FlowData())
    with pytest.raises(df.GraphError, match=r"'pair'.*not `latest`"):
        df.FlowGraph([pair(newest)])
    with pytest.raises(df.GraphError, match="pass it through a node"):
        df.FlowGraph([newest])
    with pytest.raises(df.GraphError, match="result of latest"):
        df.gather(newest)


def test_a_latest_input_takes_no_batch():
    node = df.pyflow(pair, batch=df.CountBatch(2))
    with df.FlowGraph([node(df.FlowData(), df.latest(df.FlowData()))], workers=0) as graph:
        [(batch, newest)] = graph.map([1, 2], "ab")
    assert (batch.tolist(), newest) == ([1, 2], "b")
