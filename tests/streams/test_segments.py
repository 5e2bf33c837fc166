"""EOS and SEG end a segment even if their message is skipped, dropped, failed or absorbed."""

import logging
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.feeds import EOS, SEG, Fetched, Gate, feed, fetch, identity

import dflow as df

PASS, SLOW, SKIP, FAIL = range(4)
CHUNKS = st.lists(
    st.tuples(st.sampled_from([PASS, PASS, SLOW, SKIP, FAIL]), st.sampled_from([0, 0, SEG, EOS])),
    max_size=25,
)
WORKERS = st.sampled_from([None, 0, 1])


@pytest.fixture(autouse=True)
def planned_errors_are_not_logged(monkeypatch):
    monkeypatch.setattr(logging.getLogger("dflow"), "disabled", True)


def act(chunk):
    """A sample's value says what becomes of the chunk that it begins."""
    fate = chunk[0] % 4
    if fate == SLOW:
        time.sleep(0.0003)
    if fate == FAIL:
        raise ValueError("planned")
    return df.SKIP if fate == SKIP else chunk


def yielding(chunk):
    if (result := act(chunk)) is not df.SKIP:
        yield result


def joined(port, depth, *, lead):
    branches = df.pyflow(act, depth=depth)(port), df.pyflow(identity, depth=depth)(port)
    return df.pyflow(lambda a, b: a, depth=depth)(*(branches if lead else branches[::-1]))


BETWEEN = {
    "function": lambda port, depth: df.pyflow(act, depth=depth)(port),
    "replicas": lambda port, depth: df.pyflow(act, depth=depth, replicas=3)(port),
    "generator": lambda port, depth: joined(df.pyflow(yielding)(port), depth, lead=False),
    "batch": lambda port, depth: df.pyflow(
        lambda rows: [act(row) for row in rows],
        depth=depth,
        batch=df.DynamicBatch(3, isolate_errors=True),
    )(port),
    "join": lambda port, depth: joined(port, depth, lead=True),
    "partner": lambda port, depth: joined(port, depth, lead=False),
}


def segments_of(chunks):
    segments = [[]]
    for number, (fate, flags) in enumerate(chunks):
        segments[-1].append(4 * number + fate)
        if flags:
            segments.append([])
    return segments


def cut(samples, size):
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def survivors(samples):
    return [sample for sample in samples if sample % 4 in (PASS, SLOW)]


def mapped(port, chunks, workers):
    inputs = [
        df.FlowMsg(np.array([4 * number + fate]), df.FlowInfo(flow_flags=flags))
        for number, (fate, flags) in enumerate(chunks)
    ]
    with df.FlowGraph([port], workers=workers) as graph:
        results = list(graph.map(inputs, on_error="skip"))
        assert graph.stats().in_flight == 0
    return results


@pytest.mark.parametrize("between", BETWEEN)
@given(chunks=CHUNKS, depth=st.sampled_from([1, 8]), workers=WORKERS)
def test_no_window_spans_a_boundary_whatever_became_of_its_message(between, chunks, depth, workers):
    windows = df.window(BETWEEN[between](df.FlowData(), depth), 3, tail="keep")
    expected = [each for segment in segments_of(chunks) for each in cut(survivors(segment), 3)]
    assert [each.tolist() for each in mapped(windows, chunks, workers)] == expected


@pytest.mark.parametrize("between", ["function", "partner"])
@given(chunks=CHUNKS, workers=WORKERS)
def test_a_boundary_passes_from_one_window_to_the_next(between, chunks, workers):
    firsts = df.pyflow(lambda pair: pair[:1])(df.window(df.FlowData(), 2))
    windows = df.window(BETWEEN[between](firsts, 2), 3, tail="keep")
    expected = [each for part in segments_of(chunks) for each in cut(survivors(part[:-1:2]), 3)]
    assert [each.tolist() for each in mapped(windows, chunks, workers)] == expected


@given(chunks=CHUNKS, workers=WORKERS)
def test_a_tail_is_gathered_with_the_transaction_that_ended_its_segment(chunks, workers):
    chunks = [(SKIP if fate == FAIL else fate, flags) for fate, flags in [*chunks, (SKIP, SEG)]]
    lists = df.gather(df.window(df.pyflow(act)(df.FlowData()), 100, tail="keep"))
    segments = map(survivors, segments_of(chunks))
    expected = [cut(next(segments), 100) if flags else [] for _, flags in chunks]
    assert [[w.tolist() for w in each] for each in mapped(lists, chunks, workers)] == expected


def test_a_skipped_eos_closes_a_time_batch_without_another_feed():
    port = df.FlowData()
    voiced = df.pyflow(lambda chunk: chunk if chunk.numpy().any() else df.SKIP)(port)
    with df.FlowGraph([df.pyflow(identity, batch=df.TimeBatch(-1, 0))(voiced)]) as graph:
        feed(graph, port, [1], (0, 1))
        feed(graph, port, [2], (1, 2))
        feed(graph, port, [0], (2, 3), EOS)
        assert fetch(graph) == Fetched([1, 2], 2, (0, 2), EOS)


def test_a_dropped_seg_keeps_its_place():
    gate, port = Gate(), df.FlowData()
    lossy = df.pyflow(gate, depth=1, on_full="drop_oldest")(port)
    with df.FlowGraph([df.window(lossy, 2, tail="keep")]) as graph:
        feed(graph, port, [1])
        gate.wait_until_entered()
        feed(graph, port, [2], flags=SEG)
        feed(graph, port, [3, 4])
        gate.open()
        assert [fetch(graph), fetch(graph)] == [Fetched([1], 1, flags=SEG), Fetched([3, 4], 3)]


def test_a_bad_chunk_still_ends_its_segment():
    port = df.FlowData()
    with df.FlowGraph([df.window(port, 2, tail="keep")]) as graph:
        feed(graph, port, [1])
        feed(graph, port, [0.5], flags=SEG)
        feed(graph, port, [3, 4])
        assert [fetch(graph) for _ in range(3)] == [
            Fetched([1], 1),
            Fetched(None, 2, flags=SEG, code=164000),
            Fetched([3, 4], 3),
        ]
