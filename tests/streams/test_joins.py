"""Joins stay in step through skips, errors, generators and gathers."""

import itertools
import threading

import numpy as np
import pytest
from support.feeds import WAIT, WAIT_MS, Gate, identity, udf, until

import dflow as df

pair = df.pyflow(lambda *values: values, name="pair")
evens = df.pyflow(lambda n: df.SKIP if n % 2 else n, name="evens")
workers = pytest.mark.parametrize("workers", [None, 0, 1])


@df.pyflow
def count(limit):
    yield from range(limit)


@workers
def test_a_skip_on_one_branch_shifts_nothing_and_ends_its_transaction(workers):
    port = df.FlowData()
    with df.FlowGraph([pair(df.pyflow(identity)(port), evens(port))], workers=workers) as graph:
        for number in range(6):
            assert graph.feed({port: number}) == 0
        assert [graph.fetch(timeout=WAIT_MS) for _ in range(3)] == [
            ([(n, n)], 0) for n in (0, 2, 4)
        ]
        until(lambda: graph.stats().in_flight == 0)
        assert (graph.stats().delivered, graph.stats().skipped) == (3, 3)
        with pytest.raises(df.NoResult) as absence:
            graph(5)
        assert (absence.value.node, absence.value.reason) == ("evens", "skipped")


@workers
def test_crops_are_classified_in_batches_and_gathered_with_their_frame(workers):
    @df.pyflow(depth=2)
    def crops(frame):
        yield from (np.array([frame, crop]) for crop in range(frame))

    frames = df.FlowData()
    classify = df.pyflow(lambda rows: rows.sum(axis=1), depth=2, batch=df.DynamicBatch(8))
    joined = df.pyflow(pair, depth=2)(frames, df.gather(classify(crops(frames))))
    expected = [(frame, list(range(frame, 2 * frame))) for frame in (0, 1, 50, 3)]
    with df.FlowGraph([joined], workers=workers) as graph:
        assert list(graph.map([0, 1, 50, 3])) == expected
        assert [graph(frame) for frame in (0, 1, 50, 3)] == expected


def test_a_failed_item_fails_its_list_and_a_skipped_one_is_left_out():
    inverse = df.pyflow(lambda n: 1 / (n - 4), name="inverse")
    with df.FlowGraph([df.gather(inverse(evens(count(df.FlowData()))))]) as graph:
        before, error, after = graph.map([3, 7, 1], on_error="return")
    assert (before, error.node, after) == ([-0.25, -0.5], "inverse", [-0.25])
    assert isinstance(error.__cause__, ZeroDivisionError)


def test_a_dropped_item_drops_its_list():
    gate = Gate()
    held = df.pyflow(gate, name="held", depth=1, on_full="drop_newest")
    with df.FlowGraph([df.gather(held(count(df.FlowData())))]) as graph:
        future = graph.submit(5)
        until(lambda: graph.stats().nodes["held"].dropped)
        gate.open()
        assert (future.exception(WAIT).node, future.exception().reason) == ("held", "dropped")
        assert graph(1) == [0]


def test_gather_collects_through_several_generators_and_a_udf():
    def twice(context, messages):
        return context.set_multi_outputs(0, messages * 2, None)

    with df.FlowGraph([df.gather(udf(twice)(count(count(df.FlowData()))))]) as graph:
        assert [graph(limit) for limit in (3, 0, 1)] == [[0, 0, 0, 0, 1, 1], [], []]


def test_the_ports_of_one_generator_pair_item_by_item():
    @df.pyflow(num_returns=2)
    def both(limit):
        for number in range(limit):
            yield number, df.SKIP if number == 1 else -number

    left, right = both(df.FlowData())
    with df.FlowGraph([pair(left, right)]) as graph:
        assert list(graph.map([3, 0, 1])) == [(0, 0), (2, -2), (0, 0)]


def test_choice_output_pairs_by_arrival_with_a_warning_and_a_stall_raises():
    port = df.FlowData()
    chosen = df.pyflow(identity, choice_output=lambda n: n % 2 == 0)(port)
    with pytest.warns(UserWarning, match=r"'pair'.*df\.gather.*df\.latest"):
        graph = df.FlowGraph([pair(port, chosen)])
    with graph:
        results = graph.map(range(6))
        assert list(itertools.islice(results, 3)) == [(0, 0), (1, 2), (2, 4)]
        with pytest.raises(df.GraphError, match=r"(?s)no progress.*'pair' holds 3"):
            next(results)


def test_joining_a_gather_that_a_flush_could_feed_is_warned_of():
    port = df.FlowData()
    batches = df.pyflow(identity, name="stacked", batch=df.CountBatch(2))(count(port))
    with pytest.warns(UserWarning, match=r"'pair'.*'stacked'.*DynamicBatch"):
        df.FlowGraph([pair(port, df.gather(batches))])


@pytest.mark.parametrize("workers", [None, 0])
def test_a_udf_may_fill_one_port_before_the_other_and_still_be_joined(workers):
    def port_by_port(context, messages):
        for port, number in itertools.product(range(2), range(20)):
            context.set_output(port, np.array(number))

    ports = udf(port_by_port, "i0,o0,o1")(df.FlowData())
    equal = df.pyflow(lambda a, b: a.tolist() == b.tolist(), depth=2)(*ports)
    with df.FlowGraph([equal], workers=workers) as graph:
        assert list(graph.map(range(3))) == [True] * 60


def endless_graph(made, replicas, nested):
    def million(start):
        for number in range(start, start + 10**6):
            made.append(None)
            yield number

    port = df.FlowData()
    if not nested:
        return df.pyflow(million, replicas=replicas, depth=4)(port)
    inner = df.FlowGraph([df.pyflow(million, depth=4)(port)])
    return df.pyflow(inner, replicas=replicas, depth=4)(df.FlowData())


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("replicas", [1, 3])
def test_a_generator_of_a_million_items_runs_only_a_little_ahead(replicas, nested):
    made, gate = [], Gate()
    numbers = df.pyflow(gate, depth=4)(endless_graph(made, replicas, nested))
    with df.FlowGraph([numbers]) as graph:
        results = graph.map([0, 10**6, 2 * 10**6])
        opener = threading.Thread(
            target=lambda: (until(lambda: "waits for room" in graph.explain()), gate.open())
        )
        opener.start()
        for expected, number in zip(range(3000), results, strict=False):
            assert number == expected
            assert len(made) - number < 1000
        opener.join()
        results.close()


def test_unfetched_results_pause_a_generator():
    made = []
    numbers = endless_graph(made, 1, nested=False)
    with df.FlowGraph([numbers]) as graph:
        graph.feed({graph._inputs[0]: 0})
        until(lambda: "paused until its results are read" in graph.explain())
        assert len(made) < 300
        assert [graph.fetch()[0][0] for _ in range(1000)] == list(range(1000))


def test_gather_after_a_stream_input_is_refused():
    pulled = df.pyflow(lambda queue: queue.get(), name="pull", stream_input="Queue")
    with pytest.raises(df.GraphError, match=r"'gather'.*'pull'"):
        df.FlowGraph([df.gather(pulled(df.FlowData()))])
