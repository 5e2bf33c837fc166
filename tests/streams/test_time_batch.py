"""TimeBatch: CANN's examples, and a model of its rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.feeds import EOS, SEG, Fetched, feed, fetch_waiting, identity

import dflow as df

BAD = 164000


def batched(batch, messages):
    port = df.FlowData()
    with df.FlowGraph([df.pyflow(identity, batch=batch)(port)], workers=0) as graph:
        graph.start()
        for message in messages:
            feed(graph, port, *message)
        return fetch_waiting(graph)


@pytest.mark.parametrize(
    ("batch", "messages", "result"),
    [
        (
            df.TimeBatch(10),
            [([1, 2], (0, 5)), ([3, 4], (5, 10))],
            Fetched([[1, 2], [3, 4]], 2, (0, 10)),
        ),
        (
            df.TimeBatch(10, 1),
            [([[1], [2]], (0, 4)), ([[3, 4], [5, 6]], (6, 10))],
            Fetched([[1, 3, 4], [2, 5, 6]], 2, (0, 10)),
        ),
        (
            df.TimeBatch(-1, 0),
            [([1], (0, 3)), ([2, 3], (3, 9), SEG)],
            Fetched([1, 2, 3], 2, (0, 9), SEG),
        ),
        (df.TimeBatch(10), [([1], (0, 6)), ([2], (6, 12))], Fetched(None, 2, (6, 12), code=BAD)),
        (
            df.TimeBatch(10, drop_remainder=True),
            [([1], (0, 3), SEG), ([2], (3, 6), EOS)],
            Fetched(None, 2, (3, 6), EOS),
        ),
        (df.TimeBatch(10, 0), [([1], (0, 3)), (None, (0, 0), EOS)], Fetched([1], 2, (0, 3), EOS)),
    ],
)
def test_each_example_gives_its_one_result(batch, messages, result):
    assert batched(batch, messages) == [result]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (([[2]], (5, 4)), "after its end"),
        (([[2]], (1, 4)), "before the previous one's end"),
        (([[2]], (2, 11)), "past the window"),
        ((np.zeros((1, 0), int), (2, 4)), "no elements"),
        (([[2.0]], (2, 4)), "dtype float64"),
        (([2], (2, 4)), "batch_dim is 1"),
        (([[2], [2]], (2, 4)), "shape (2, 1)"),
    ],
)
def test_a_bad_message_is_explained_and_the_stream_goes_on(bad, reason, caplog):
    results = batched(df.TimeBatch(10, 1), [([[1]], (0, 2)), bad, ([[3]], (20, 30))])
    assert [(each.value, each.code) for each in results] == [(None, BAD), ([[3]], 0)]
    assert reason in caplog.text


def modelled(window, axis, drop, messages):
    held = []

    def is_bad(value, start, end):
        if start > end or value.size == 0 or axis >= value.ndim:
            return True
        if held and (start < held[-1][1][1] or (axis != 0 and value.shape != held[0][0].shape)):
            return True
        return window > 0 and end - (held[0][1][0] if held else start) > window

    for number, (value, times, flags) in enumerate(messages, 1):
        header = Fetched(None, number, times, flags)
        if value is None and not held:
            yield header
            continue
        if value is not None and is_bad(value, *times):
            held.clear()
            yield header._replace(code=BAD)
            continue
        held += [] if value is None else [(value, times)]
        header = header._replace(times=(held[0][1][0], held[-1][1][1]))
        is_full = header.times[1] - header.times[0] == window
        if is_full or flags:
            values = [value for value, _ in held]
            held.clear()
            if is_full or window < 0 or not drop:
                joined = np.stack(values) if axis < 0 else np.concatenate(values, axis)
                yield header._replace(value=joined.tolist())
            elif flags & EOS:
                yield header._replace(flags=EOS)


STEP = st.tuples(
    st.sampled_from([1, 1, 1, 1, 2, 0, None]),  # length
    st.sampled_from([0, 0, 0, 1, -1]),  # gap
    st.sampled_from([1, 1, 2, 0, -1]),  # duration
    st.sampled_from([0, 0, 0, 0, EOS, SEG, EOS | SEG]),
)


@given(st.sampled_from([-1, 2, 4]), st.integers(-1, 2), st.booleans(), st.lists(STEP, max_size=30))
def test_it_follows_the_rules_on_any_stream(window, axis, drop, steps):
    now, messages = 100, []
    for length, gap, duration, flags in steps:
        times = now + gap, now + gap + duration
        now = times[1]
        if length is None:
            messages.append((None, times, flags | EOS))
        else:
            messages.append((np.full((length, 2), len(messages)), times, flags))
    results = batched(df.TimeBatch(window, axis, drop), messages)
    assert results == list(modelled(window, axis, drop, messages))


@pytest.mark.parametrize(("drop", "tail"), [(False, [([4], 40, 50)]), (True, [])])
def test_a_map_takes_times_from_messages_and_ends_with_no_empty_call(drop, tail):
    def described(batch):
        return batch.tolist(), df.current_info().start_time, df.current_info().end_time

    node = df.pyflow(described, batch=df.TimeBatch(20, 0, drop))
    messages = [df.FlowMsg(np.array([n]), df.FlowInfo(10 * n, 10 * n + 10)) for n in range(5)]
    with df.FlowGraph([node(df.FlowData())]) as graph:
        assert list(graph.map(messages)) == [([0, 1], 0, 20), ([2, 3], 20, 40), *tail]
