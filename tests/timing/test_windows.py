"""Time windows, and the times of sample windows."""

import numpy as np
import pytest
from support.sensors import SEG, at

import dflow as df


def spans(windows, messages):
    def span(values):
        info = df.current_info()
        return info.start_time, info.end_time, list(values)

    with df.FlowGraph([df.pyflow(span)(windows)]) as graph:
        return list(graph.stream(messages))


def test_every_frame_of_a_video_with_jitter_is_in_one_window():
    jitter = np.random.default_rng(0).integers(0, 3000, 300)
    times = [round(n * 1e6 / 29.97) + int(jitter[n]) for n in range(300)]
    found = spans(df.time_window(df.FlowData(), 1_000_000), map(at, times))
    assert [time for _, _, values in found for time in values] == times
    assert all(start <= values[0] and values[-1] < end for start, end, values in found)


def test_a_long_gap_and_the_last_time_there_is_cost_nothing():
    last = 2**64 - 1
    found = spans(df.time_window(df.FlowData(), 4, 2), [at(0), at(last)])
    assert found == [(0, 4, [0]), (last - 3, last, [last]), (last - 1, last, [last])]


@pytest.mark.parametrize("flagged", [1, 2])
def test_seg_sends_what_is_left_and_starts_the_count_again(flagged):
    messages = [at(100), at(104), at(3), at(12), at(13)]
    messages[flagged].set_flow_flags(SEG)
    found = spans(df.time_window(df.FlowData(), 10), messages)
    assert found == [(100, 110, [100, 104]), (3, 13, [3, 12]), (13, 23, [13])]


def test_values_without_times_meet_the_limit():
    with df.FlowGraph([df.time_window(df.FlowData(), 10)]) as graph:
        error, full = graph.map(range(65537), on_error="return")
        assert "give each message its time" in str(error) and len(full) == 65536
    with pytest.raises(df.GraphError, match="limit of 1024 hops"):
        df.time_window(df.FlowData(), 1025, 1)


def test_a_sample_window_spans_its_samples_from_the_chunk_that_brought_the_first():
    chunks = [at(1000, np.arange(3)), at(1500, np.arange(3, 8))]
    assert spans(df.window(df.FlowData(), 4, 3, tail="keep", rate=62.5), chunks) == [
        (1000, 1250, [0, 1, 2, 3]),
        (1500, 1750, [3, 4, 5, 6]),
        (1688, 1812, [6, 7]),
    ]


def test_chunks_without_times_are_counted_from_zero_in_each_segment():
    chunks = [np.arange(3), at(0, np.arange(1), SEG), np.arange(2)]
    found = spans(df.window(df.FlowData(), 2, rate=10), chunks)
    assert [(start, end) for start, end, _ in found] == [(0, 20), (20, 40), (0, 20)]


@pytest.mark.parametrize("rate", [0, -1, float("nan"), "1"])
def test_a_rate_must_be_a_positive_number(rate):
    with pytest.raises(df.GraphError, match="rate"):
        df.window(df.FlowData(), 2, rate=rate)
