import itertools
import threading

import pytest
from support.graphs import Gate, chain, counts, same, until, warm

import dflow as df


def fussy(value):
    return df.SKIP if value == 1 else 12 // (value - 2)


def test_it_is_lazy_and_pulls_in_the_calling_thread():
    pulls = []

    def inputs():
        for value in itertools.count():
            pulls.append(threading.current_thread())
            yield value

    with chain(same) as graph:
        results = graph.map(inputs())
        assert pulls == []
        assert list(itertools.islice(results, 1000)) == list(range(1000))
    assert set(pulls) == {threading.current_thread()}


def test_it_yields_what_is_ready_before_it_pulls_again():
    events = []

    def inputs():
        for value in range(3):
            events.append(f"pull {value}")
            yield value

    with chain(same, same, workers=0) as graph:
        for result in graph.map(inputs()):
            events.append(f"got {result}")
    assert events == ["pull 0", "got 0", "pull 1", "got 1", "pull 2", "got 2"]


@pytest.mark.parametrize(("read_ahead", "most"), [(1, 1), (3, 3), (None, 6)])
def test_it_reads_no_further_ahead_than_asked_or_than_fills_the_queues(read_ahead, most):
    gate, pulled, results = Gate(), [], []
    inputs = (pulled.append(value) or value for value in range(50))
    with chain(gate, depth=4) as graph:
        thread = threading.Thread(
            target=lambda: results.extend(graph.map(inputs, read_ahead=read_ahead))
        )
        thread.start()
        gate.wait_until_entered()
        until(lambda: len(pulled) >= most)
        graph.explain()
        assert len(pulled) == most
        gate.open()
        thread.join()
    assert results == list(range(50))


def test_several_iterables_end_with_the_shortest():
    with df.FlowGraph([df.pyflow(pow)(df.FlowData(), df.FlowData())]) as graph:
        assert list(graph.map(range(4), itertools.repeat(2))) == [0, 1, 4, 9]


@pytest.mark.parametrize("workers", [None, 0])
def test_on_error(workers, caplog):
    with chain(fussy, same, workers=workers) as graph:
        results = graph.map(range(5))
        assert next(results) == -6
        with pytest.raises(df.NodeError):
            next(results)
        assert list(results) == []
        first, skipped, failed, *rest = graph.map(range(5), on_error="return")
        assert (first, skipped.reason, failed.node, rest) == (-6, "skipped", "fussy", [12, 6])
        assert not caplog.records
        assert list(graph.map(range(5), on_error="skip")) == [-6, 12, 6]
        assert "ZeroDivisionError" in caplog.text
        with pytest.raises(df.GraphError, match="did you mean 'return'"):
            graph.map([], on_error="returns")


def test_an_error_that_overtakes_a_result_keeps_its_place():
    gate, results = Gate(), []
    with chain(fussy, gate) as graph:
        thread = threading.Thread(
            target=lambda: results.extend(graph.map([0, 2, 3], on_error="return"))
        )
        thread.start()
        until(lambda: graph.stats().failed == 1)
        assert results == []
        gate.open()
        thread.join()
    assert [type(result) for result in results] == [int, df.NodeError, int]


def test_results_before_an_error_of_the_input_are_not_lost():
    def inputs():
        yield from range(20)
        raise OSError("the disk went away")

    got = []
    with chain(same, run_on="thread") as graph, pytest.raises(OSError, match="disk"):
        for result in graph.map(inputs()):
            got.append(result)
    assert got == list(range(20))


@pytest.mark.parametrize("abandon", ["close", "drop"])
def test_abandoning_it_cancels_its_work(abandon):
    first, second = Gate(closed_to=[0]), Gate(closed_to=[1])

    def inputs():
        yield from range(10)
        first.open()

    with chain(first, second) as graph:
        results = graph.map(inputs())
        assert next(results) == 0
        second.wait_until_entered()
        if abandon == "close":
            results.close()
        else:
            del results
        second.open()
        assert graph(99) == 99
    assert second.seen == [0, 1, 99]
    assert counts(graph) == {"fed": 11, "delivered": 2, "cancelled": 9}


def test_two_maps_and_calls_interleave():
    with chain(str) as graph:
        warm(graph)
        pairs = zip(graph.map(range(500)), graph.map(range(500, 1000)), strict=True)
        assert [graph(a + b) for a, b in pairs] == [f"{i}{i + 500}" for i in range(500)]


def test_an_unread_map_does_not_keep_close_waiting():
    def forever(value):
        yield from itertools.count()

    with chain(forever) as graph:
        results = graph.map([0])
        assert next(results) == 0
    with pytest.raises(df.GraphClosed):
        for expected, result in enumerate(results, 1):
            assert result == expected
    assert counts(graph) == {"fed": 1, "cancelled": 1}


def test_the_progress_bar_counts_every_input(capsys):
    with chain(fussy) as graph:
        assert list(graph.map([0, 1, 3, 1], progress=True)) == [-6, 12]
    assert "4/4" in capsys.readouterr().err
