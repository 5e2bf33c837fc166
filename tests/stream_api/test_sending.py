"""send and receive: order, errors, room and counts."""

import itertools
import logging

import pytest
from support.callers import Client, Gate, every_shape, graph_from, shaped
from support.graphs import PATIENCE, chain, counts, same, until

import dflow as df


def moody(number):
    if number == 1:
        raise ValueError(number)
    return df.SKIP if number == 2 else number


def fill(stream, values):
    """Send until it has stayed full for a moment. Gives how many it took."""
    for sent, value in enumerate(values):
        try:
            stream.send(value, timeout=0.05)
        except TimeoutError:
            return sent
    raise AssertionError("it never filled")


@every_shape
def test_one_thread_sends_and_another_reads(shape):
    with shaped(shape, lambda x: -x) as graph, graph.stream(depth=3) as stream:
        reader = Client(list, stream)
        for number in range(1000):
            stream.send(number)
        stream.end()
        assert reader.result() == [-number for number in range(1000)]
        assert counts(stream) == {"fed": 1000, "delivered": 1000}


def test_several_senders_and_readers_lose_nothing():
    def send(first):
        for number in range(first, first + 500):
            stream.send(number)

    with chain(same, same, depth=2) as graph, graph.stream(depth=2) as stream:
        readers = [Client(list, stream) for _ in range(3)]
        for sender in [Client(send, first) for first in (0, 500, 1000)]:
            sender.result()
        stream.end()
        assert sorted(x for reader in readers for x in reader.result()) == list(range(1500))


@pytest.mark.parametrize("workers", [0, None])
def test_an_error_is_raised_in_its_place_and_the_stream_goes_on(workers):
    with chain(moody, workers=workers) as graph, graph.stream() as stream:
        for number in range(4):
            stream.send(number)
        assert stream.receive() == 0
        with pytest.raises(df.NodeError, match="ValueError") as caught:
            stream.receive()
        assert caught.value.index == 1
        assert stream.receive() == 3
        assert counts(stream) == {"fed": 4, "delivered": 2, "skipped": 1, "failed": 1}


def test_on_error_returns_or_skips(caplog):
    with chain(moody) as graph:
        returned = list(graph.stream(range(4), on_error="return"))
        assert [type(result) for result in returned] == [int, df.NodeError, df.NoResult, int]
        assert not caplog.records
        assert list(graph.stream(range(4), on_error="skip")) == [0, 3]
        assert "ValueError" in caplog.text


def test_several_inputs_and_outputs():
    a, b = df.FlowData(), df.FlowData()
    with df.FlowGraph([df.pyflow(max)(a, b), df.pyflow(min)(a, b)]) as graph:
        with graph.stream(depth=1) as stream:
            stream.send(1, 2)
            stream.send(4, 3)
            with pytest.raises(df.GraphError, match="takes 2 input"):
                stream.send(1)
        assert list(stream) == [(2, 1), (4, 3)]


def test_a_receive_that_times_out_loses_nothing():
    with Gate() as gate, chain(gate) as graph, graph.stream() as stream:
        stream.send(1)
        gate.wait_until_entered()
        for timeout in (0, 0.01):
            with pytest.raises(TimeoutError, match="'gate' is running"):
                stream.receive(timeout)
        gate.open()
        assert stream.receive(PATIENCE) == 1


@every_shape
def test_an_unread_stream_has_depth_results_and_holds_up_only_itself(shape):
    with shaped(shape, same, depth=4) as graph, graph.stream(name="idle", depth=5) as stream:
        sent = fill(stream, range(5000))
        until(lambda: stream.stats().delivered == 5)
        assert "Stream 'idle' waits for its 5 unread" in graph.explain()
        assert list(graph.stream(range(300))) == list(range(300))
        assert graph(7) == 7
        assert stream.stats().delivered == 5
        stream.end()
        assert list(stream) == list(range(sent))


def test_errors_that_nobody_reads_are_bounded_too():
    with chain(lambda x: 1 / 0) as graph, graph.stream(depth=1, on_error="return") as stream:
        sent = fill(stream, range(5000))
        stream.end()
        assert len(list(stream)) == sent


def test_drop_oldest_keeps_the_newest_and_counts_the_rest():
    with chain(same) as graph, graph.stream(depth=2, on_full="drop_oldest") as stream:
        for number in range(2000):
            stream.send(number)
    assert list(stream) == [1998, 1999]
    assert counts(stream) == counts(graph) == {"fed": 2000, "delivered": 2, "dropped": 1998}
    assert stream.stats().nodes["same"].dropped == 1998


def test_drop_oldest_counts_results_and_not_absences():
    def twice(number):
        yield from () if number else (1, 2)

    with chain(twice) as graph:
        with graph.stream(depth=1, on_full="drop_oldest", on_error="return") as stream:
            for number in range(5):
                stream.send(number)
        assert [result for result in stream if not isinstance(result, df.NoResult)] == [2]


def test_a_timer_s_batch_behind_unfinished_inputs_does_not_jam_a_shallow_stream():
    batch = df.CountBatch(3, timeout=1)
    with chain(len, batch=batch) as graph:
        assert sum(graph.stream(iter(range(3000)), depth=1)) == 3000


def test_a_function_s_paused_generator_shares_its_instance_and_a_class_s_does_not():
    def count(start):
        yield from itertools.count(start)

    @df.pyflow
    class Counter:
        def __call__(self, start):
            yield from itertools.count(start)

    with chain(count) as graph:
        half_read = graph.map([0])
        assert next(half_read) == 0
        first, second = graph.stream([10]), graph.stream([20])
        assert [first.receive(), second.receive(), first.receive()] == [10, 20, 11]
    with graph_from(Counter.fnode()) as graph:
        first = graph.stream([10])
        assert first.receive() == 10
        second = graph.stream([20])
        with pytest.raises(df.GraphError, match=r"no progress(?s:.*)paused generators"):
            second.receive()
        first.close()
        assert second.receive() == 20


def test_a_sender_that_only_its_own_reading_could_help_is_told_so(caplog):
    def send_all():
        for number in range(10):
            stream.send(number)
        stream.end()

    with chain(same, depth=1) as graph, graph.stream(depth=1) as stream:
        sender = Client(send_all)
        until(lambda: caplog.text)
        assert caplog.records[0].levelno == logging.WARNING
        assert "nobody else reads it" in caplog.text
        assert list(stream) == list(range(10))
        sender.result()


def test_each_stream_has_its_own_counts_for_each_node():
    def check(values):
        if -1 in values:
            raise ValueError
        return values

    batch = df.DynamicBatch(8, isolate_errors=True)
    with Gate(closed_to={0}) as gate:
        source = df.FlowData()
        first = df.pyflow(gate, depth=2, on_full="drop_oldest")(source)
        with df.FlowGraph([df.pyflow(check, batch=batch)(first)]) as graph:
            a, b = graph.stream(on_error="return"), graph.stream()
            a.send(0)
            gate.wait_until_entered()
            for value in (5, 6, 7, -1):
                a.send(value)
            b.send(1)
            assert (a.stats().nodes["gate"].queued, b.stats().nodes["gate"].queued) == (2, 1)
            gate.open()
    assert counts(a) == {"fed": 5, "delivered": 2, "dropped": 2, "failed": 1}
    assert counts(b) == {"fed": 1, "delivered": 1}
    of_a, of_b, of_all = (each.stats().nodes for each in (a, b, graph))
    assert [nodes["gate"].calls for nodes in (of_a, of_b, of_all)] == [3, 1, 4]
    assert [nodes["gate"].dropped for nodes in (of_a, of_b, of_all)] == [2, 0, 2]
    assert [nodes["check"].failed for nodes in (of_a, of_b, of_all)] == [1, 0, 1]
    assert [nodes["gate"].max_queued for nodes in (of_a, of_b)] == [2, 1]
    shares = of_a["check"].busy_seconds + of_b["check"].busy_seconds
    assert shares == pytest.approx(of_all["check"].busy_seconds, abs=1e-7)
    assert len(list(a)) == 5


def test_calls_that_run_on_through_a_chain_are_counted_for_their_stream():
    with chain(same, same, same) as graph, graph.stream(range(3000)) as stream:
        assert len(list(stream)) == 3000
        assert [node.calls for node in stream.stats().nodes.values()] == [3000] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_error": "rase"}, "on_error cannot be 'rase'.*'raise'"),
        ({"on_full": "drop_newest"}, "on_full cannot be 'drop_newest'"),
        ({"depth": 0}, "depth must be at least 1"),
        ({"depth": 1.5}, "depth must be an int"),
        ({"name": object()}, "name must be a str or an int"),
        ({"on_result": []}, "on_result must be callable"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with chain(same) as graph, pytest.raises(df.GraphError, match=message):
        graph.stream(**options)


def test_a_node_may_not_wait_for_a_stream_of_its_own_graph():
    with chain(lambda x: stream.send(x)) as graph, graph.stream() as stream:
        stream.send(1)
        with pytest.raises(df.NodeError, match="calls the graph that it is part of"):
            stream.receive()


def test_without_threads_only_send_and_receive_are_offered():
    with chain(same, workers=0) as graph:
        for arguments, options in (([[1]], {}), ([], {"on_result": print})):
            with pytest.raises(df.GraphError, match="workers=0"):
                graph.stream(*arguments, **options)


def test_a_graph_with_a_stream_input_serves_one_stream_after_another():
    def total(queue):
        so_far = 0
        while True:
            so_far += queue.get()
            yield so_far

    with chain(total, stream_input="Queue") as graph:
        first = graph.stream()
        with pytest.raises(df.GraphError, match="one stream at a time"):
            graph.stream()
        first.send(1)
        first.send(2)
        assert [first.receive(), first.receive()] == [1, 3]
        first.interrupt()
        first.send(5)
        first.end()
        assert list(first) == [5]
        assert list(graph.stream([7, 1])) == [7, 8]
