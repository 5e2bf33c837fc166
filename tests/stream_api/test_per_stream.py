"""Classes that have an object for each stream."""

import itertools
import threading

import pytest
from support.callers import Client, Gate, graph_from
from support.graphs import PATIENCE, free_the_dropped, same, until

import dflow as df

placements = pytest.mark.parametrize(
    "options",
    [{}, {"replicas": 3}, {"run_on": "thread"}, {"run_on": "thread", "replicas": 3}],
    ids=["pool", "replicas", "thread", "threads"],
)


class Log(list):
    def of(self, event):
        free_the_dropped()
        return sorted(str(name) for kind, name, _ in self if kind == event)


@df.pyflow(per_stream=True)
class Total:
    def __init__(self, log, step=same):
        self.log, self.step, self.name = log, step, df.current_stream()
        self.total, self.busy = 0, threading.Lock()
        self.note("made")

    def note(self, event):
        self.log.append((event, self.name, threading.get_ident()))

    def __call__(self, value):
        assert self.busy.acquire(blocking=False)
        try:
            self.note("called")
            self.total += self.step(value)
            return self.total
        finally:
            self.busy.release()

    def __del__(self):
        self.note("gone")


def totals(log, step=same, graph=None, **options):
    return graph_from(Total.fnode(log, step).options(**options), **graph or {})


@placements
def test_each_stream_has_an_object_from_its_first_message_to_its_last(options):
    log = Log()
    with totals(log, **options) as graph:
        silent = graph.stream()
        assert log == []
        streams = [graph.stream(iter(range(200)), name=name) for name in "abcde"]
        for stream in streams:
            assert list(stream) == list(itertools.accumulate(range(200)))
            assert stream.name in log.of("gone")
        silent.end()
        assert list(silent) == []
        assert log.of("made") == log.of("gone") == list("abcde")
        assert graph.stats().nodes.popitem()[1].calls == 1000
    if "run_on" in options:
        assert len({(name, thread) for _, name, thread in log}) == 5


@placements
def test_a_map_the_feed_and_the_calls_are_streams_too(options):
    log = Log()
    with totals(log, **options) as graph:
        assert list(graph.map([1, 2])) == list(graph.map([1, 2])) == [1, 3]
        assert len(log.of("gone")) == 2
        assert [graph(1), graph.submit(2).result()] == [1, 3]
        graph.feed({graph.source: 5})
        assert graph.fetch() == ([5], 0)
    assert len(log.of("made")) == len(log.of("gone")) == 4


@placements
@pytest.mark.parametrize("way", ["close", "drop", "graph"])
def test_a_cancelled_stream_s_object_goes_after_its_running_call(options, way):
    log = Log()
    with Gate() as gate, totals(log, gate, **options) as graph:
        stream = graph.stream([1, 2])
        gate.wait_until_entered()
        if way == "close":
            stream.close()
        elif way == "drop":
            del stream
        else:
            closer = Client(graph.close, False)
            until(lambda: graph._runtime.closed and graph.stats().cancelled)
        assert log.of("gone") == []
        gate.open()
        until(lambda: log.of("gone"))
        if way == "graph":
            closer.result()
    assert [event for event, _, _ in log] == ["made", "called", "gone"]
    assert "run_on" not in options or len({thread for _, _, thread in log}) == 1


def test_without_threads_it_goes_as_the_stream_closes():
    log = Log()
    with totals(log, graph={"workers": 0}) as graph:
        stream = graph.stream(name="a")
        stream.send(1)
        stream.close()
        assert log.of("gone") == ["a"]


@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_streams_spread_over_the_replicas_and_a_stuck_one_keeps_only_its_own(run_on):
    with Gate(closed_to={0}) as gate, totals(Log(), gate, replicas=3, run_on=run_on) as graph:
        stuck = [graph.stream([0, 0]) for _ in range(2)]
        gate.wait_until_entered(2)
        for _ in range(5):
            assert list(graph.stream([1, 2])) == [1, 3]
        gate.open()
        assert [list(stream) for stream in stuck] == [[0, 0]] * 2


@placements
def test_methods_share_the_object_and_its_generators_share_their_instance(options):
    gone = []

    @df.pyflow(per_stream=True)
    class Talker:
        said = 0

        @df.method()
        def words(self, count):
            for _ in range(count):
                yield df.current_stream()

        @df.method()
        def number(self, word):
            self.said += 1
            return word, self.said

        def __del__(self):
            gone.append(self.said)

    node = Talker.fnode().options(**options)
    with df.FlowGraph([node.number(node.words(df.FlowData()))]) as graph:
        streams = [graph.stream([1000, 1000], name=name) for name in range(5)]
        for stream in reversed(streams):
            assert list(stream) == [(stream.name, said) for said in range(1, 2001)]
        free_the_dropped()
        assert gone == [2000] * 5


def test_a_constructor_that_raises_fails_its_message_and_is_tried_again():
    attempts = itertools.count()

    @df.pyflow(per_stream=True)
    class Flaky:
        def __init__(self):
            1 / next(attempts)

        def __call__(self, value):
            return value

    with graph_from(Flaky.fnode()) as graph:
        error, result = graph.stream([1, 2], on_error="return")
    assert (type(error.__cause__), result) == (ZeroDivisionError, 2)


def test_behind_latest_and_in_a_nested_graph_objects_are_apart_and_freed():
    log, source = Log(), df.FlowData()
    inner = df.pyflow(totals(log))(source)
    aside = df.latest(Total.fnode(log)(source))
    with df.FlowGraph([df.pyflow(lambda total, _: total)(inner, aside)]) as graph:
        a, b = graph.stream(name="a"), graph.stream(name="b")
        for stream, value, total in ((a, 1, 1), (b, 10, 10), (a, 2, 3)):
            stream.send(value)
            assert stream.receive(PATIENCE) == total
        until(lambda: len(log.of("made")) == 4)
        a.end()
        until(lambda: log.of("gone") == ["a", "a"])
    assert log.of("gone") == ["a", "a", "b", "b"]


def test_it_is_traced_like_any_node():
    with df.profile() as recording, totals(Log()) as graph:
        assert list(graph.stream([1, 2])) == [1, 3]
    assert "Total" in str(recording.summary())


def test_what_cannot_have_objects_is_refused_by_name():
    def generator(value):
        yield value

    @df.pyflow(per_stream=True)
    class Reader:
        @df.method(stream_input="Queue")
        def read(self, queue):
            return queue.get()

    wrong = {
        "for a pyflow class": df.pyflow(same, per_stream=True),
        "takes no batch": Total.fnode([]).options(batch=df.DynamicBatch(2)),
        "it takes no batch": Total.fnode([]).options(batch=df.CountBatch(2)),
        "cannot reach a stream input": Reader.fnode(),
    }
    for message, node in wrong.items():
        with pytest.raises(df.GraphError, match=f"per_stream.*{message}"):
            graph_from(node)
    with pytest.raises(TypeError, match="per_stream must be a bool"):
        df.pyflow(per_stream=1)
    several = graph_from(lambda port: df.pyflow(generator)(Total.fnode([])(port)))
    with pytest.raises(df.GraphError, match="keeps data between transactions"):
        df.pyflow(several)
