import contextlib
import threading

import numpy as np
import pytest
from support.ailments import Flaky, failure_of, graph_of_class, node_stats
from support.callers import SHAPES, shaped
from support.graphs import PATIENCE, chain, counts, in_thread, until

import dflow as df

AT_ONCE = df.Retry(3, delay=0)
MUCH_LATER = df.Retry(2, delay=1000)


def stop_the_clock(graph):
    graph.start()
    graph._runtime.set_clock(0)
    return graph._runtime.set_clock


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "nested"])
def test_several_clients_get_every_result_in_order(shape):
    with shaped(shape, Flaky(lambda value: value % 3), retry=df.Retry(9, delay=1e-4)) as graph:
        inputs = [list(range(start, start + 60)) for start in (0, 100, 200, 300)]
        maps = [in_thread(lambda each=each: list(graph.map(each))) for each in inputs[:2]]
        stream = in_thread(lambda: list(graph.stream(inputs[2])))
        futures = [graph.submit(value) for value in inputs[3]]
        results = [each.result(PATIENCE) for each in (*maps, stream)]
        assert [*results, [future.result(PATIENCE) for future in futures]] == inputs
    assert counts(graph) == {"fed": 240, "delivered": 240}
    assert (node_stats(graph).messages, node_stats(graph).failed) == (240, 0)
    assert node_stats(graph).retried > 0


@pytest.mark.parametrize("workers", [None, 1, 0])
def test_the_last_attempt_fails_the_message(workers):
    with chain(Flaky(lambda value: value), retry=AT_ONCE, workers=workers) as graph:
        assert graph(2) == 2
        assert str(failure_of(graph, 3)) == "attempt 3"
    stats = node_stats(graph)
    assert (stats.calls, stats.messages, stats.retried, stats.failed) == (6, 2, 4, 1)


def test_a_number_stands_for_the_default_policy():
    assert df.pyflow(abs)(df.FlowData()).node.options(retry=4)._options.retry == df.Retry(
        4, on=Exception, delay=0.1, backoff=2
    )


def test_other_exceptions_are_not_retried():
    with chain(Flaky(lambda _: 1), retry=df.Retry(5, on=(KeyError, TimeoutError))) as graph:
        assert str(failure_of(graph, 0)) == "attempt 1"


def test_the_waits_grow():
    flaky = Flaky(lambda _: 3)
    with chain(flaky, retry=df.Retry(4, delay=10, backoff=3)) as graph:
        set_clock, future = stop_the_clock(graph), graph.submit(7)
        for attempt, moment in enumerate([10, 40, 130], 1):
            until(lambda attempt=attempt: node_stats(graph).retried == attempt)
            set_clock(moment - 0.01)
            assert "1 failed message(s) that wait for another attempt" in graph.explain()
            assert len(flaky.seen) == attempt
            set_clock(moment + 0.001 * attempt)
        assert future.result(PATIENCE) == 7


def test_the_replica_is_free_meanwhile_and_the_order_is_kept():
    flaky = Flaky(lambda value: value == 0)
    with chain(flaky, retry=MUCH_LATER) as graph:
        set_clock, stream = stop_the_clock(graph), graph.stream(range(5))
        until(lambda: len(flaky.seen) == 5)
        assert graph(9) == 9
        with pytest.raises(TimeoutError):
            stream.receive(timeout=0)
        set_clock(1001)
        assert list(stream) == [0, 1, 2, 3, 4]
        assert stream.stats().nodes["node"].retried == 1


@pytest.mark.parametrize("per_stream", [False, True])
def test_an_object_sees_each_stream_in_order(per_stream):
    flaky = Flaky(lambda value: value == 0)

    class Node:
        def __call__(self, value):
            return flaky(value)

    with graph_of_class(Node, retry=MUCH_LATER, per_stream=per_stream) as graph:
        set_clock, stream = stop_the_clock(graph), graph.stream(range(3))
        until(lambda: node_stats(graph).queued == 3 and node_stats(graph).retried)
        assert list(graph.map([8, 9])) == [8, 9]
        set_clock(1001)
        assert list(stream) == [0, 1, 2]
    assert flaky.seen == [0, 8, 9, 0, 1, 2]


def test_a_generator_is_repeated_only_until_it_has_yielded():
    before, after = Flaky(lambda _: 2), Flaky(lambda value: value == 1)

    def generate(value):
        yield before(value)
        yield after(value)

    with chain(generate, retry=AT_ONCE) as graph:
        first, second, third, error = graph.map([0, 1], on_error="return")
    assert (first, second, third, str(error.__cause__)) == (0, 0, 1, "attempt 1")


def test_only_the_rows_that_fail_alone_are_repeated():
    flaky = Flaky(lambda value: 3 * (value == 1))
    batch = df.DynamicBatch(3, max_wait_ms=50, isolate_errors=True)
    with chain(lambda rows: [*map(flaky, rows)], batch=batch, retry=df.Retry(5, delay=0)) as graph:
        assert list(graph.map(range(3))) == [0, 1, 2]
    assert flaky.seen.count(2) == 1


def test_a_row_that_is_retried_is_not_counted_as_failed_for_its_stream():
    flaky = Flaky(lambda value: 2 * (value == 1))
    batch = df.DynamicBatch(2, max_wait_ms=10_000, isolate_errors=True)
    options = {"batch": batch, "retry": df.Retry(3, ConnectionError, delay=0)}
    with chain(lambda rows: [1 / flaky(row) for row in rows], **options) as graph:
        stream = graph.stream([1, 0], on_error="return")
        assert next(iter(stream)) == 1
        assert stream.stats().nodes["<lambda>"].failed == node_stats(graph).failed == 1
        stream.close()


def test_few_messages_wait_however_many_fail():
    with chain(Flaky(lambda _: 1), retry=MUCH_LATER, depth=4) as graph:
        stream, sent = graph.stream(), 0
        with pytest.raises(TimeoutError):
            while sent < 100:
                stream.send(sent, timeout=0.2)
                sent += 1
        assert sent <= 8
        stream.close()


def test_cancelling_ends_the_wait_and_a_drain_does_not():
    with chain(Flaky(lambda _: 1), retry=MUCH_LATER) as graph:
        set_clock = stop_the_clock(graph)
        unwanted, wanted = graph.submit(0), graph.submit(1)
        until(lambda: node_stats(graph).retried == 2)
        assert unwanted.cancel()
        closing = in_thread(graph.close)
        until(lambda: graph._runtime.closed)
        set_clock(1001)
        closing.result(PATIENCE)
    assert wanted.result() == 1
    assert counts(graph) == {"fed": 2, "delivered": 1, "cancelled": 1}


def test_a_timer_comes_while_the_pool_is_busy():
    source, entered, retried = df.FlowData(), threading.Event(), threading.Event()
    flaky = Flaky(lambda _: 1)

    def ask(value):
        assert entered.wait(PATIENCE)
        flaky(value)
        retried.set()

    def wait(_):
        entered.set()
        return retried.wait(PATIENCE)

    asked = df.pyflow(ask, run_on="thread", retry=df.Retry(2, delay=0.001))(source)
    with df.FlowGraph([asked, df.pyflow(wait)(source)]) as graph:
        assert graph.submit(0).result(PATIENCE) == (None, True)


def test_by_value_gives_each_attempt_any_value_as_it_was_sent():
    flaky = Flaky(lambda _: 2)

    def append(items):
        items.append(1)
        flaky(0)
        return items

    with chain(append, retry=AT_ONCE, by_value=True) as graph:
        assert graph([]) == [1]


def test_a_native_node_is_retried_with_its_message():
    with df.FlowGraph([df.ops.cast(df.FlowData(), np.int32, retry=AT_ONCE)]) as graph:
        assert graph(np.ones(2, np.float32)).tolist() == [1, 1]
        failure_of(graph, "text")
    assert node_stats(graph).calls == 4


def test_a_fed_message_is_logged_only_when_it_fails_for_good(caplog):
    with chain(Flaky(lambda value: value), retry=AT_ONCE) as graph:
        assert graph.feed({graph.source: 2}) == 0
        assert graph.fetch() == ([2], 0)
    assert not caplog.records


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: df.Retry(0), "attempts"),
        (lambda: df.Retry(2, on=KeyboardInterrupt), "subclass of Exception"),
        (lambda: df.Retry(2, on=[KeyError]), "tuple"),
        (lambda: df.Retry(2, delay=-1), "delay must be from 0"),
        (lambda: df.Retry(2, delay=float("nan")), "delay"),
        (lambda: df.Retry(2, backoff=0.5), "backoff must be from 1"),
        (lambda: df.pyflow(abs, retry=True), "retry"),
        (lambda: df.pyflow(abs, retry=0), "retry"),
        (lambda: df.pyflow(abs, call_timeout=0), "call_timeout must be above 0"),
        (lambda: df.pyflow(abs, call_timeout="1"), "call_timeout must be a number"),
        (lambda: df.pyflow(abs, max_age=float("inf")), "max_age"),
        (lambda: df.pyflow(abs, max_restarts=-1), "max_restarts"),
        (lambda: chain(abs, call_timeout=1, workers=0), "call_timeout needs a thread"),
        (lambda: chain(chain(abs), retry=2), "a graph cannot have retry"),
        (lambda: chain(chain(abs), call_timeout=2), "a graph cannot have call_timeout"),
        (lambda: chain(abs, stream_input="Queue", max_age=1), "max_age is about"),
        (lambda: chain(abs, stream_input="Queue", max_restarts=None), "max_restarts=None"),
    ],
)
def test_wrong_settings_are_refused_by_name(make, words):
    with pytest.raises(df.GraphError, match=words):
        make()


def test_very_many_attempts_do_not_overflow():
    with chain(Flaky(lambda _: 1500), retry=df.Retry(2000, delay=0, backoff=10)) as graph:
        assert graph(1) == 1


@pytest.mark.parametrize("options", [{}, {"call_timeout": 9}, {"by_value": True}])
@pytest.mark.parametrize("make", [np.ones, lambda size: df.Tensor(np.ones(size))])
def test_each_attempt_gets_the_array_as_it_came(make, options):
    flaky = Flaky(lambda _: 2)

    def double(value):
        array = np.asarray(value)
        array *= 2
        return flaky(0) + array[0]

    with chain(double, retry=AT_ONCE, **options) as graph:
        assert graph(make(1)) == 2


def test_a_message_that_has_been_started_does_not_grow_too_old():
    with chain(Flaky(lambda _: 1), retry=MUCH_LATER, max_age=5) as graph:
        set_clock, future = stop_the_clock(graph), graph.submit(7)
        until(lambda: node_stats(graph).retried)
        set_clock(1001)
        assert future.result(PATIENCE) == 7


@pytest.mark.filterwarnings("ignore:.*unequal rates")
def test_a_retry_keeps_its_place_among_rival_generators():
    """The map that is left unread would take the only instance that the retry could have."""
    source, opened, flaky = df.FlowData(), set(), Flaky(lambda value: value == "first")

    def left(value):
        opened.add(value)
        until(lambda: "third" in opened)
        flaky(value)
        yield from range(5000)

    rival = df.pyflow(lambda _: (yield from range(5000)), replicas=4)(source)
    retrying = df.pyflow(left, name="node", replicas=3, retry=MUCH_LATER)(source)
    with df.FlowGraph([df.pyflow(lambda a, b: a)(retrying, rival)]) as graph:
        set_clock = stop_the_clock(graph)
        whole = in_thread(lambda: len(list(graph.map(["first", "second", "third"]))))
        until(lambda: node_stats(graph).retried)
        with contextlib.closing(graph.map(["other"])) as other:
            reading = in_thread(next, other)
            until(lambda: graph.stats().fed == 4 and node_stats(graph).state == "idle")
            set_clock(1001)
            assert (whole.result(PATIENCE), reading.result(PATIENCE)) == (15_000, 0)
