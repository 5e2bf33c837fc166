"""Each policy gives what a plain function over sorted lists does, in any order of arrival."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import sensors
from support.graphs import counts
from support.sensors import fated, fusing, in_time

import dflow as df

SHAPES = {
    "callers run it": {"workers": 0, "before": df.pyflow(fated)},
    "replicas": {"before": df.pyflow(fated, replicas=3, depth=2), "replicas": 2},
    "generators": {"before": df.pyflow(lambda value: (yield fated(value)))},
    "lossy": {"before": df.pyflow(fated), "on_full": "drop_oldest"},
}


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "dflow")  # the failures of a side input are logged


@st.composite
def messages(draw):
    """Some (time, value). Times repeat, and a value that is kept may go back in time."""
    steps = st.tuples(st.integers(-1, 6), st.sampled_from(["keep"] * 4 + ["skip", "fail"]))
    made, time = [], 5
    for number, (step, fate) in enumerate(draw(st.lists(steps, max_size=12))):
        time += max(step, 0)
        kept = in_time(made)
        if step < 0 and kept:
            made.append((kept[-1][0] - 1, ("keep", number)))
        else:
            made.append((time, (fate, number)))
    return made


@st.composite
def streams(draw):
    """The two inputs of each of a few streams, and an order in which all of that arrives."""
    inputs = draw(st.lists(st.tuples(messages(), messages()), min_size=1, max_size=3))
    turns = [(s, port) for s, two in enumerate(inputs) for port in (0, 1) for _ in two[port]]
    return inputs, draw(st.permutations(turns))


def run(graph, inputs, order):
    opened = [graph.stream(on_error="skip") for _ in inputs]
    pending = [[iter(each) for each in two] for two in inputs]
    for number, port in order:
        time, value = next(pending[number][port])
        opened[number].send_to(port, value, time=time)
    for stream in opened:
        stream.end()
    return [(list(stream), stream.stats()) for stream in opened]


def went_back(messages):
    return sum(value[0] == "keep" for _, value in messages) - len(in_time(messages))


def check_counts(stats, main, side, used):
    assert (stats.fed, stats.dropped) == (len(main), went_back(main))
    assert stats.failed == sum(value[0] == "fail" for _, value in main)
    assert stats.nodes["pair"].dropped == went_back(main) + went_back(side)
    assert stats.nodes["pair"].unmatched == len(in_time(side)) - len(used)


@pytest.mark.parametrize("shape", SHAPES)
@given(streams(), st.integers(0, 5))
def test_nearest(shape, case, tolerance):
    with fusing(lambda port: df.nearest(port, tolerance, default=None), **SHAPES[shape]) as graph:
        for (main, side), (results, stats) in zip(case[0], run(graph, *case), strict=True):
            assert results == sensors.nearest(in_time(main), in_time(side), tolerance)
            check_counts(stats, main, side, {value for _, value in results} - {None})
        assert "in_flight" not in counts(graph)


@pytest.mark.parametrize("shape", SHAPES)
@given(streams())
def test_during(shape, case):
    with fusing(df.during, **SHAPES[shape]) as graph:
        for (main, side), (results, stats) in zip(case[0], run(graph, *case), strict=True):
            assert results == sensors.during(in_time(main), in_time(side))
            check_counts(stats, main, side, [each for _, values in results for each in values])


@given(streams(), st.integers(1, 8), st.integers(1, 8), st.sampled_from([0, None]))
def test_time_window(case, length, hop, workers):
    def spanned(values):
        info = df.current_info()
        assert info.end_time == info.start_time + length
        return info.start_time, values

    windows = df.time_window(df.pyflow(fated)(df.FlowData()), length, hop)
    with df.FlowGraph([df.pyflow(spanned)(windows)], workers=workers) as graph:
        inputs, order = case[0], [turn for turn in case[1] if turn[1] == 0]
        for (main, _), (results, stats) in zip(inputs, run(graph, inputs, order), strict=True):
            assert results == sensors.time_windows(in_time(main), length, hop)
            assert stats.nodes["time_window"].dropped == went_back(main)


@pytest.mark.parametrize("is_cycle", [True, False])
@pytest.mark.parametrize("options", [{}, {"replicas": 3, "depth": 1}])
@given(streams())
def test_previous(is_cycle, options, case):
    """The first input decides the fate of the main message, and the second that of what follows."""
    first, second, loop = df.FlowData(), df.FlowData(), df.previous("initial")
    seen = df.pyflow(sensors.pair, **options)(df.pyflow(fated, **options)(first), loop)
    if is_cycle:
        loop.connect(df.pyflow(lambda _, value: fated(value), **options)(seen, second))
    else:
        loop.connect(df.pyflow(fated, **options)(second))
    with df.FlowGraph([seen]) as graph:
        rows = [[(a[1], b[1]) for a, b in zip(*two, strict=False)] for two in case[0]]
        opened = [graph.stream(*zip(*own, strict=True), on_error="skip") for own in rows if own]
        for own, stream in zip(filter(None, rows), opened, strict=True):
            expected, last = [], "initial"
            for main, other in own:
                expected += [(main, last)] * (main[0] == "keep")
                if other[0] == "keep" and (main[0] == "keep" or not is_cycle):
                    last = other
            assert list(stream) == expected
