"""Signals, timeouts and other threads get their turn, and cost no other caller anything."""

import functools
import operator
import signal
import sys
import threading

import pytest
from support.callers import (
    SHAPES,
    SIGNAL,
    Client,
    Gate,
    by_map,
    cold_and_warmed,
    graph_from,
    handling,
    shaped,
    signal_main_thread,
    warm,
)
from support.graphs import PATIENCE, counts, finish, python, until

import dflow as df


class Shutdown(Exception):
    pass


def leave(name, number, frame):
    sys.exit(name)


class Stop:
    def __call__(self, number, frame):
        signal.signal(number, signal.SIG_IGN)
        raise Shutdown


HANDLERS = [
    pytest.param(signal.default_int_handler, KeyboardInterrupt, id="ctrl-c"),
    pytest.param(functools.partial(leave, "name"), SystemExit, id="partial"),
    pytest.param(Stop(), Shutdown, id="object"),
]
every_handler = pytest.mark.parametrize(("handler", "raised"), HANDLERS)


@every_handler
@pytest.mark.parametrize(
    ("shape", "workers"),
    [(shape, None) for shape in SHAPES] + [(shape, 0) for shape in SHAPES if shape != "thread"],
)
def test_a_signal_in_the_middle_of_a_node_reaches_the_caller(shape, workers, handler, raised):
    arrived = []

    def node(value):
        if value == "signal":
            signal_main_thread()
            until(lambda: arrived)
        return value

    with shaped(shape, node, True, {"workers": workers}) as graph:
        for use in graph, lambda value: list(graph.map([1, value, 2], on_error="skip")):
            arrived.clear()
            with handling(handler), pytest.raises(raised):
                use("signal")
            arrived.append(True)
            assert graph(3) == 3
            until(lambda: not graph._runtime.snapshot().running_nodes())
        assert "failed" not in counts(graph)


@pytest.mark.parametrize("raised", [SystemExit, Shutdown])
@pytest.mark.parametrize("shape", SHAPES)
def test_what_a_node_raises_itself_stays_its_message_s_error(shape, raised):
    def node(value):
        if value == "bad":
            raise raised
        return value

    with shaped(shape, node, True) as graph, handling(Stop()):
        assert by_map(graph, ["bad"]) == [repr(raised())]
        assert graph(1) == 1


@every_handler
@pytest.mark.parametrize("isolate_errors", [False, True])
@cold_and_warmed
def test_a_signal_in_a_shared_batch_fails_no_other_caller(handler, raised, isolate_errors, warmed):
    arrived, others = [], []

    def node(values):
        if "signal" in values and not arrived:
            signal_main_thread()
            until(lambda: arrived)
        return values

    def source():
        yield "mine"
        others.extend(Client(lambda: [graph.submit(1), graph.submit(2)]).result())
        yield "signal"

    batch = df.DynamicBatch(4, max_wait_ms=1000, isolate_errors=isolate_errors)
    with graph_from(df.pyflow(node, batch=batch)) as graph:
        graph.start()
        graph._runtime.set_clock(0)
        if warmed:
            warm(graph, "node")
        with handling(handler), pytest.raises(raised):
            list(graph.map(source(), on_error="skip"))
        arrived.append(True)
        graph._runtime.set_clock(2)
        assert [future.result(PATIENCE) for future in others] == [1, 2]


@every_handler
def test_a_signal_in_a_map_s_input_does_not_wait_for_earlier_results(handler, raised):
    gate, results = Gate(), []

    def source():
        yield 1
        signal.raise_signal(SIGNAL)

    with graph_from(df.pyflow(gate)) as graph, gate:
        with handling(handler), pytest.raises(raised):
            results.extend(graph.map(source(), on_error="return"))
        assert (results, counts(graph).get("failed")) == ([], None)
        until(lambda: counts(graph).get("cancelled") == 1 or gate.seen)


@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_a_signal_while_the_graph_starts_is_not_blamed_on_a_node(run_on):
    arrived = []

    @df.pyflow(run_on=run_on)
    class Slow:
        def __init__(self):
            signal_main_thread()
            until(lambda: arrived)

        def __call__(self, value):
            return value

    def stop(number, frame):
        arrived.append(True)
        raise Shutdown

    with graph_from(Slow.fnode()) as graph, handling(stop), pytest.raises(Shutdown):
        graph.start()
    until(lambda: not any("Slow" in thread.name for thread in threading.enumerate()))


def test_an_endless_c_iterator_into_a_dropping_node_gives_results_and_heeds_signals():
    status, output, errors = finish(
        python("""
            import collections, itertools, signal, threading, time
            import dflow as df
            from support.graphs import chain

            def slow(value):
                time.sleep(0.001)
                return value

            signal.signal(signal.SIGALRM, signal.default_int_handler)
            for on_full in "drop_oldest", "drop_newest":
                with chain(slow, depth=1, on_full=on_full) as graph:
                    results = graph.map(itertools.cycle([7]))
                    print(*itertools.islice(results, 3), end=" ")
                    try:
                        signal.setitimer(signal.ITIMER_REAL, 0.02)
                        collections.deque(results, 0)
                    except KeyboardInterrupt:
                        print("interrupted")
        """)
    )
    assert (status, output, errors) == (0, "7 7 7 interrupted\n" * 2, "")


@pytest.mark.parametrize("run_on", ["pool", "thread"])
def test_a_c_callable_as_a_node_lets_other_threads_run_between_calls(run_on):
    gate, total, work = Gate(), 2000, functools.partial(sum, range(200_000))
    node = df.pyflow(operator.methodcaller("__call__"), name="node", depth=total, run_on=run_on)
    with graph_from(node) as graph, gate:
        graph.submit(functools.partial(gate, 0))
        gate.wait_until_entered()
        results = graph.map([work] * total)
        reader = threading.Thread(target=list, args=(results,), daemon=True)
        reader.start()
        until(lambda: graph.stats().nodes["node"].queued == total)
        gate.open()
        until(lambda: graph.stats().nodes["node"].calls > 3)
        assert graph.stats().nodes["node"].queued > total / 2
        results.close()
        reader.join(PATIENCE)
