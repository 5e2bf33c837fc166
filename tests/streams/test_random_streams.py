"""Graphs that mix every kind of stage end, keep their order and account for every input.

They do so for each of several clients, whatever the others do.
"""

import logging
import random
import time
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.feeds import EOS, SEG
from support.graphs import until
from support.parties import party_with
from support.program_subjects import Program
from support.stream_clients import in_time
from support.stream_programs import ERROR, SKIP, build, draw_program, expect, input_of

import dflow as df

PATIENCE = 10


@pytest.fixture(autouse=True)
def planned_errors_are_not_logged(monkeypatch):
    monkeypatch.setattr(logging.getLogger("dflow"), "disabled", True)


def through_map(graph, inputs):
    return [r for r in graph.map(inputs, on_error="return") if not isinstance(r, Exception)]


def through_stream(graph, inputs, workers):
    """With `workers=0` it can have no source."""
    results = []
    if workers == 0:
        stream = graph.stream(on_error="skip", depth=1, name="1/")
        for value in inputs:
            while not in_time(stream.send, value, timeout=0):
                in_time(lambda timeout: results.append(stream.receive(timeout)), timeout=0.001)
        stream.end()
    else:
        stream = graph.stream(inputs, on_error="skip", depth=1, name="1/")
    results += stream
    # A call behind `latest` may outlast the stream, and end between the two looks.
    until(lambda: without_times(stream.stats()) == without_times(graph.stats()))
    return results


def without_times(stats):
    nodes = {name: replace(node, busy_seconds=0) for name, node in stats.nodes.items()}
    return replace(stats, nodes=nodes)


def through_submit(graph, inputs):
    futures = [graph.submit(value, timeout=PATIENCE) for value in inputs]
    for future in futures:
        assert isinstance(future.exception(), df.NodeError | df.NoResult | None)
    return [future.result() for future in futures if future.exception() is None]


def through_feed(graph, port, inputs):
    results, fed, deadline = [], 0, time.monotonic() + PATIENCE
    while True:
        while fed < len(inputs) and graph.feed({port: inputs[fed]}, timeout=0) == 0:
            fed += 1
        is_over = fed == len(inputs) and graph.stats().in_flight == 0
        values, code = graph.fetch(timeout=0 if is_over else 1)
        results += values
        if is_over and code == df.errors.QUEUE_EMPTY:
            return results
        assert time.monotonic() < deadline, graph.explain()


def run(program, count, workers, max_bytes, door, flags=()):
    operations, facts = program
    values = list(map(input_of, range(count)))
    inputs = [
        df.FlowMsg(value, df.FlowInfo(n, n + 1, flags[n % len(flags)] if flags else 0))
        for n, value in enumerate(values)
    ]
    complaints = []
    ports = build(operations, complaints)
    with df.FlowGraph([ports[-1]], workers=workers, max_bytes=max_bytes) as graph:
        graph.start()
        if door == "submit" and facts[-1].scope != 0:
            door = "map"
        if door == "feed":
            results = through_feed(graph, ports[0], inputs)
        elif door == "stream":
            results = through_stream(graph, inputs, workers)
        else:
            results = (through_map if door == "map" else through_submit)(graph, inputs)
        stats = graph.stats()
    assert not complaints
    assert (stats.fed, stats.in_flight, stats.cancelled) == (count, 0, 0)
    assert stats.delivered + stats.skipped + stats.dropped + stats.failed == count
    if facts[-1].lossy or flags:
        return
    entries = expect(operations, values, door in ("map", "stream"))[-1]
    wanted = [entry.result.tolist() for entry in entries if not isinstance(entry.result, str)]
    assert [result.tolist() for result in results] == wanted
    failed = {entry.transaction for entry in entries if entry.result is ERROR}
    ended = {entry.transaction for entry in entries if entry.result is not SKIP}
    fates = Counter("failed" if n in failed else n in ended for n in range(count))
    assert (stats.failed, stats.delivered, stats.dropped) == (fates["failed"], fates[True], 0)


def programs(lossy):
    return st.randoms(use_true_random=True).map(lambda rng: draw_program(rng, lossy))


SETTINGS = {
    "count": st.sampled_from([1, 3, 8, 25]),
    "workers": st.sampled_from([None, 0, 1, 2]),
    "max_bytes": st.sampled_from([None, None, 1, 100]),
}


@pytest.mark.parametrize("door", ["map", "stream", "submit", "feed"])
@given(program=programs(lossy=False), **SETTINGS)
def test_a_lossless_graph_gives_what_plain_python_would(program, count, workers, max_bytes, door):
    run(program, count, workers, max_bytes, door)


@pytest.mark.parametrize("door", ["map", "stream", "submit", "feed"])
@given(program=programs(lossy=True), **SETTINGS)
def test_a_graph_that_drops_ends_and_its_joins_stay_in_step(
    program, count, workers, max_bytes, door
):
    run(program, count, workers, max_bytes, door)


@pytest.mark.parametrize("door", ["map", "stream", "feed"])
@given(
    program=programs(lossy=True),
    flags=st.lists(st.sampled_from([0, EOS, SEG]), min_size=1, max_size=4),
    **SETTINGS,
)
def test_so_does_one_whose_stream_has_segments(program, flags, count, workers, max_bytes, door):
    run(program, count, workers, max_bytes, door, flags)


@pytest.mark.parametrize("independent_calls", [False, True])
@pytest.mark.parametrize("trouble", ["stall", "leave", "hang"])
@settings(phases=[Phase.generate], max_examples=settings().max_examples // 2)
@given(seed=st.integers(0, 2**32))
def test_each_client_gets_what_it_would_have_got_alone(seed, trouble, independent_calls):
    rng = random.Random(f"{seed} {trouble} {independent_calls}")

    def draw_subject():
        return Program(
            draw_program(rng, lossy=rng.random() < 0.3, gathered=rng.random() < 0.5),
            workers=rng.choice([None, None, 0, 1, 2]),
            independent_calls=independent_calls,
            flags=rng.choices([0, EOS, SEG], k=4) if rng.random() < 0.15 else [0],
            max_bytes=rng.choice([None, None, None, 1, 100, 1000]),
        )

    party_with(trouble, draw_subject, rng, streams=rng.choice([0.4, 0.4, 1])).play_and_close()
