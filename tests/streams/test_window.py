"""Windows are counted in samples, whatever the chunks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.feeds import EOS, SEG, Fetched, feed, fetch_waiting

import dflow as df


def modelled(samples, size, hop, tail):
    start = covered = 0
    while start + size <= len(samples):
        yield samples[start : start + size].tolist()
        start, covered = start + hop, start + size
    if tail != "drop" and len(samples) > max(start, covered):
        rest = samples[start:]
        blank = np.zeros((size - len(rest) if tail == "pad" else 0, *rest.shape[1:]), rest.dtype)
        yield np.concatenate([rest, blank]).tolist()


def windowing(*settings, workers=0, **named):
    port = df.FlowData()
    return df.FlowGraph([df.window(port, *settings, **named)], workers=workers), port


@pytest.mark.parametrize("chunk", [160, 1000])
@pytest.mark.parametrize(("tail", "last"), [("drop", 0), ("keep", 512), ("pad", 576)])
def test_a_ramp_gives_the_same_windows_in_any_chunks(chunk, tail, last):
    ramp = np.arange(2048, dtype=np.float32)
    expected = [list(range(start, start + 576)) for start in (0, 512, 1024)]
    expected += [([*range(1536, 2048)] + [0] * 64)[:last]] if last else []
    with windowing(576, 512, tail=tail, workers=None)[0] as graph:
        windows = list(graph.map(ramp[i : i + chunk] for i in range(0, 2048, chunk)))
    assert [window.tolist() for window in windows] == expected
    assert {window.dtype for window in windows} == {ramp.dtype}


@given(
    size=st.integers(1, 6),
    hop=st.integers(1, 8),
    tail=st.sampled_from(["drop", "pad", "keep"]),
    channels=st.sampled_from([(), (2,)]),
    segments=st.lists(st.lists(st.sampled_from([0, 1, 2, 3, 7, 40]), min_size=1), max_size=3),
    flag=st.sampled_from([EOS, SEG]),
)
def test_each_segment_starts_afresh_and_is_cut_as_slicing_would(
    size, hop, tail, channels, segments, flag
):
    expected, messages = [], []
    for lengths in segments:
        samples = np.arange(1, 1 + sum(lengths) * 2).reshape(-1, 2)[:, :: -1 if channels else 2]
        samples = samples.reshape(-1, *channels)
        expected += modelled(samples, size, hop, tail)
        *chunks, last = np.split(samples, np.cumsum(lengths)[:-1])
        messages += [*chunks, df.FlowMsg(last, df.FlowInfo(flow_flags=flag))]
    with windowing(size, hop, tail=tail)[0] as graph:
        assert [window.tolist() for window in graph.map(messages)] == expected


def test_a_window_has_the_header_of_the_chunk_that_completed_it_and_the_last_its_flag():
    graph, port = windowing(2, tail="keep")
    with graph:
        feed(graph, port, [1], (0, 1))
        feed(graph, port, [2, 3, 4, 5], (1, 5), SEG)
        feed(graph, port, [6], (5, 6))
        feed(graph, port, None, flags=EOS)
        assert fetch_waiting(graph) == [
            Fetched([1, 2], 2, (1, 5)),
            Fetched([3, 4], 2, (1, 5)),
            Fetched([5], 2, (1, 5), SEG),
            Fetched([6], 3, (5, 6)),
            Fetched(None, 4, flags=EOS),
        ]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [([2.0], "dtype float64"), ([[2]], "shape (1, 1)"), (2, "a scalar"), (["a"], "dtype")],
)
def test_a_bad_chunk_fails_alone(bad, reason, caplog):
    graph, port = windowing(2)
    with graph:
        for chunk in ([1], bad, [3]):
            feed(graph, port, chunk)
        assert fetch_waiting(graph) == [Fetched(None, 2, code=164000), Fetched([1, 3], 3)]
    assert reason in caplog.text


def test_a_producer_may_reuse_its_chunk_once_it_is_cut():
    def reused():
        chunk = np.empty(1)
        for chunk[0] in range(4):
            yield chunk

    with windowing(2)[0] as graph:
        assert [window.tolist() for window in graph.map(reused())] == [[0, 1], [2, 3]]


def test_a_huge_chunk_is_cut_only_as_fast_as_its_windows_are_read():
    with windowing(2, 1, workers=None)[0] as graph:
        windows = graph.map([np.zeros(10**6, np.int8)])
        next(windows)
        assert graph.stats().nodes["window"].copied_bytes < 5000
        windows.close()
        assert [window.tolist() for window in graph.map([np.arange(3)])] == [[0, 1], [1, 2]]


def test_branches_of_one_window_pair_window_by_window():
    windows = df.window(df.FlowData(), 2, tail="keep")
    loud = df.pyflow(lambda w: w.sum() if w.sum() != 5 else df.SKIP)(windows)
    with df.FlowGraph([df.pyflow(lambda w, s: (w.tolist(), s))(windows, loud)]) as graph:
        assert list(graph.map([np.arange(7)])) == [([0, 1], 1), ([4, 5], 9), ([6], 6)]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"size": 0}, "size"),
        ({"size": 2.5}, "size"),
        ({"size": 2, "hop": 0}, "hop"),
        ({"size": 2, "tail": "padded"}, "did you mean 'pad'"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings, named):
    with pytest.raises(df.GraphError, match=f"'window'.*{named}"):
        df.window(df.FlowData(), **settings)


def test_a_window_takes_no_replicas():
    windows = df.window(df.FlowData(), 2)
    windows.node.options(replicas=2)
    with pytest.raises(df.GraphError, match=r"'window'.*replicas"):
        df.FlowGraph([windows])
