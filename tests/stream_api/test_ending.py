"""end, close, leaving `with`, and the graph's own close."""

import gc
import itertools
import threading
import traceback
import weakref

import numpy as np
import pytest
from support.callers import Client, Gate, every_shape, fetched, graph_from, shaped
from support.graphs import PATIENCE, chain, counts, dflow_threads, finish, python, same, until
from support.leaks import in_use

import dflow as df


def windows(**options):
    return graph_from(
        lambda port: df.pyflow(np.ndarray.tolist)(df.window(port, 4, tail="keep")), **options
    )


def count(limit):
    yield from itertools.islice(itertools.count(), limit)


@pytest.mark.parametrize("workers", [0, None])
def test_end_flushes_and_then_nothing_goes_in_or_comes_out(workers):
    with windows(workers=workers) as graph:
        stream = graph.stream(name="mic")
        stream.send(np.arange(6))
        stream.end()
        stream.end()
        for kind in (df.GraphError, df.GraphClosed):
            with pytest.raises(kind, match="'mic' has ended"):
                stream.send(np.arange(1))
        assert list(stream) == [[0, 1, 2, 3], [4, 5]]
        with pytest.raises(df.GraphClosed, match="no more results"):
            stream.receive()


def test_a_send_that_waits_goes_before_the_end():
    with Gate() as gate, chain(gate, depth=1) as graph:
        stream = graph.stream()
        stream.send(0)
        stream.send(1)
        sender = Client(stream.send, 2)
        until(lambda: "New input waits" in graph.explain())
        stream.end()
        gate.open()
        sender.result()
        assert list(stream) == [0, 1, 2]


@every_shape
def test_close_cancels_and_wakes_everybody(shape):
    with Gate() as gate, shaped(shape, gate, depth=1) as graph:
        stream = graph.stream()
        reader, sender = Client(list, stream), Client(list, map(stream.send, range(5000)))
        gate.wait_until_entered()
        stream.close()
        assert reader.result() == []
        with pytest.raises(df.GraphClosed, match="has been closed"):
            sender.result()
        gate.open()
        assert graph(1) == 1
        until(lambda: set(counts(stream)) == {"fed", "cancelled"})


@every_shape
def test_leaving_with_finishes_the_work_though_nobody_reads(shape):
    seen = []
    with shaped(shape, lambda x: seen.append(x) or x) as graph:
        with graph.stream(depth=1) as stream:
            for number in range(100):
                stream.send(number)
        assert sorted(seen) == list(range(100))
        assert list(stream) == list(range(100))


def test_an_exception_closes():
    with Gate() as gate, chain(gate) as graph:
        with pytest.raises(KeyError), graph.stream([1, 2]) as stream:
            gate.wait_until_entered()
            raise KeyError
        gate.open()
        assert list(stream) == []
    assert gate.seen == [1]


def test_leaving_with_does_not_wait_for_a_paused_generator_and_loses_none_of_it():
    with chain(count) as graph:
        with graph.stream([5000]) as stream:
            pass
        assert list(stream) == list(range(5000))


def test_a_reader_that_leaves_an_endless_generator_frees_its_instance():
    @df.pyflow
    class Counter:
        def __call__(self, limit):
            yield from count(limit)

    with graph_from(Counter.fnode()) as graph:
        with graph.stream([None]) as stream:
            assert stream.receive() == 0
        assert list(graph.map([2])) == [0, 1]
        with pytest.raises(df.GraphClosed, match="left the `with` block"):
            list(stream)


def test_dropping_a_stream_that_could_not_drain_is_logged(caplog):
    with chain(count) as graph:
        with graph.stream([None], name="endless"):
            pass
        assert "'endless' is dropped with work that could not finish" in caplog.text


def test_a_draining_close_ends_streams_maps_and_the_feed():
    with windows() as graph:
        stream = graph.stream(depth=1)
        stream.send(np.arange(14))
        half_read = graph.map([np.arange(5), np.arange(5)], read_ahead=1)
        assert next(half_read) == [0, 1, 2, 3]
        assert graph.feed({graph.source: np.arange(3)}) == 0
    assert list(stream) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13]]
    assert next(half_read) == [4]
    with pytest.raises(df.GraphClosed):
        next(half_read)
    assert graph.fetch(timeout=0) == ([[0, 1, 2]], 0)


def test_a_draining_close_gives_the_tail_of_the_calls_to_the_next_node():
    seen, source = [], df.FlowData()
    noted = df.pyflow(lambda w: seen.append(len(w)))(df.window(source, 4, tail="keep"))
    with df.FlowGraph([df.gather(noted)]) as graph:
        graph(np.arange(6))
    assert seen == [4, 2]


@pytest.mark.parametrize("batch", [df.CountBatch(4), df.TimeBatch(10)])
def test_cann_s_batches_keep_what_was_fed_and_flush_a_stream(batch):
    with chain(len, batch=batch) as graph:
        graph.feed({graph.source: np.arange(3)})
        stream = graph.stream()
        stream.send(np.arange(3))
    assert list(stream) == [1]
    assert graph.fetch(timeout=0)[0] == []


def test_a_close_that_cancels_is_no_clean_end():
    with windows() as graph:
        stream = graph.stream()
        stream.send(np.arange(6))
        until(lambda: stream.stats().delivered)
        graph.close(drain=False)
        assert stream.receive() == [0, 1, 2, 3]
        with pytest.raises(df.GraphClosed, match="graph was closed before"):
            list(stream)
        for use in (graph.stream, lambda: stream.send(np.arange(1))):
            with pytest.raises(df.GraphClosed, match="graph is closed"):
                use()


def test_a_stream_keeps_its_graph_alive_and_no_longer():
    graph = chain(same)
    stream, watched = graph.stream(iter([1, 2])), weakref.ref(graph)
    del graph
    gc.collect()
    assert list(stream) == [1, 2]
    del stream
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize("kind", ["send", "list", "on_result"])
def test_ten_thousand_idle_streams_need_no_threads_and_leave_nothing(kind):
    def opened(number):
        if kind == "list":
            return graph.stream([number])
        stream = graph.stream(on_result=same if kind == "on_result" else None)
        stream.send(number)
        return stream

    with chain(same, same) as graph:
        graph(0)
        threads, before = len(dflow_threads()), in_use()
        streams = [opened(number) for number in range(10_000)]
        until(lambda: graph.stats().delivered == 10_001)
        until(lambda: len(dflow_threads()) <= threads + 2)
        sessions = [weakref.ref(stream._session) for stream in streams]
        del streams
        until(lambda: not graph._runtime.streams.deliverers)
        until(lambda: gc.collect() >= 0 and not any(session() for session in sessions))
        until(lambda: not in_use() - before)


def test_closing_the_graph_ends_its_streams_threads():
    async def source():
        yield 1

    before = set(threading.enumerate())
    with chain(same) as graph:
        for each in (source(), iter([1]), range(1000)):
            list(graph.stream(each, on_result=same))
    assert set(threading.enumerate()) <= before


def test_a_program_may_exit_or_fork_with_streams_open():
    script = """
        import itertools, os, threading, warnings
        import dflow as df
        warnings.simplefilter("ignore", DeprecationWarning)
        graph = df.FlowGraph([df.pyflow(abs)(df.FlowData())])
        idle, unread = graph.stream(), graph.stream(itertools.count())
        blocked = graph.stream(iter(threading.Event().wait, True))
        busy = graph.stream(itertools.count(), on_result=abs)
        if not os.fork():
            try:
                idle.send(1)
            except df.GraphError as error:
                print("fork" in str(error))
            idle.close(), busy.interrupt(), unread.end()
            os._exit(0)
        os.wait()
    """
    assert finish(python(script)) == (0, "True\n", "")


def test_ctrl_c_reaches_a_reader_and_leaves_the_stream_open():
    def node(value):
        if value == "stop":
            raise KeyboardInterrupt
        return value

    with chain(node, workers=0) as graph, graph.stream(on_error="return") as stream:
        with pytest.raises(KeyboardInterrupt):
            stream.send("stop")
        stream.send(1)
        assert isinstance(stream.receive(PATIENCE), df.NodeError)
        assert stream.receive(PATIENCE) == 1


def raise_plainly():
    raise ValueError("planned")


def raise_in_handling():
    try:
        raise_plainly()
    except ValueError as error:
        raise KeyError("planned") from error


@pytest.mark.parametrize("is_handling", [False, True])
@pytest.mark.parametrize("fail", [raise_plainly, raise_in_handling])
@pytest.mark.parametrize("batch", [None, df.DynamicBatch(2)])
def test_an_unread_error_does_not_keep_the_thread_that_ran_its_node(batch, fail, is_handling):
    def serve():
        stream = graph.stream()
        if is_handling:
            try:
                raise TimeoutError
            except TimeoutError:
                stream.send(1)
        else:
            stream.send(1)
        assert stream.stats().failed == 1
        return weakref.ref(stream)

    with graph_from(df.pyflow(lambda _: fail(), batch=batch), workers=0) as graph:
        assert serve()() is None


def test_an_error_keeps_its_node_s_variables_and_its_own_context():
    def node(value):
        try:
            raise_plainly()
        except ValueError:
            return value[1]

    with chain(node, workers=0) as graph, graph.stream(on_error="return") as stream:
        stream.send([7])
        cause = stream.receive().__cause__
    *_, (frame, _) = traceback.walk_tb(cause.__traceback__)
    assert frame.f_locals == {"value": [7]}
    assert type(cause.__context__) is ValueError


@pytest.mark.parametrize("way", ["graph", "stream", "feed"])
def test_a_drain_waits_for_all_the_windows_of_a_long_input(way):
    with graph_from(lambda port: df.window(port, 4, tail="keep")) as graph:
        stream = graph.stream()
        if way == "feed":
            assert graph.feed({graph.source: np.arange(8002)}) == 0
        else:
            stream.send(np.arange(8002))
        if way == "stream":
            with stream:
                first = [stream.receive()]
    results = (
        fetched(graph, 2001) if way == "feed" else [*(first if way == "stream" else []), *stream]
    )
    assert np.concatenate(results).tolist() == list(range(8002))


def test_the_exit_waits_for_the_threads_of_a_graph_that_was_just_dropped():
    script = """
        import atexit, threading
        atexit.register(lambda: print(threading.active_count()))
        import dflow as df
        from dflow.runtime.services import registry
        registry.LEAVING_SECONDS = 30

        async def source():
            yield 1

        graph = df.FlowGraph([df.pyflow(abs)(df.FlowData())])
        list(graph.stream(source(), on_result=abs))
        del graph
    """
    assert finish(python(script)) == (0, "1\n", "")


def test_a_close_with_a_wrong_timeout_still_stops_the_graph():
    graph = chain(same)
    stream = graph.stream()
    with pytest.raises(ValueError, match="non-negative"):
        graph.close(timeout=-1)
    with pytest.raises(df.GraphClosed):
        stream.send(1)
