"""A process node has several calls in flight, and nobody can tell but by its speed."""

import collections
import functools
import gc
import itertools
import os
import random
import threading
import time

import pytest
from support.callers import WAYS, Client, graph_from, handling, signal_main_thread
from support.placed import eventually, fragile, graph_of, hung_pid, is_gone, kill

import dflow as df
from dflow.runtime.hosts.process import WorkerSupervisor


@pytest.fixture
def flights(monkeypatch):
    """How many calls each flight has sent."""
    sizes, send = [], WorkerSupervisor.send

    def counting(*args):
        flight = send(*args)
        sizes.append(len(flight))
        return flight

    monkeypatch.setattr(WorkerSupervisor, "send", counting)
    return sizes


def warm(graph, flights):
    """Until quick messages go many at a time."""
    flights.clear()
    eventually(lambda: list(graph.map([None] * 1000)) and max(flights[-4:], default=0) > 8)


def recording(path, function=fragile):
    """`function`, which first notes each value but None in `path`."""
    opened = functools.cache(lambda: os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT))

    def node(value):
        if value is not None:
            os.write(opened(), f"{value}\n".encode())
        return function(value)

    return node


def runs(path):
    return collections.Counter(path.read_text().splitlines())


@pytest.mark.parametrize("replicas", [1, 2])
def test_every_way_in_gets_its_own_results_and_the_counts_add_up(flights, replicas):
    def picky(value):
        if value is not None and value % 97 == 0:
            raise ValueError(value)
        return df.SKIP if value is not None and value % 89 == 0 else value

    def expected(value):
        return f"ValueError({value})" if value % 97 == 0 else value if value % 89 else "skipped"

    with graph_of(picky, run_on="process", replicas=replicas) as graph:
        warm(graph, flights)
        before = graph.stats().nodes["picky"]
        inputs = [range(n * 1000, n * 1000 + 120) for n in range(len(WAYS))]
        clients = [Client(way, graph, each) for way, each in zip(WAYS, inputs, strict=True)]
        for client, values in zip(clients, inputs, strict=True):
            wanted = [result for result in map(expected, values) if result != "skipped"]
            assert [result for result in client.result() if result != "skipped"] == wanted
        after = graph.stats().nodes["picky"]
    values = list(itertools.chain(*inputs))
    assert after.calls - before.calls == len(values)
    assert after.failed == sum(value % 97 == 0 for value in values)


def test_each_call_sees_its_own_inputs_header_and_stream(flights):
    def look(left, right):
        return left - right, df.current_info().transaction_id, df.current_stream()

    left, right = df.FlowData(), df.FlowData()
    ports = df.pyflow(look, run_on="process", num_returns=3)(left, right)
    with df.FlowGraph(list(ports)) as graph:

        def through_a_stream():
            flights.clear()
            with graph.stream(range(0, 1000, 2), range(500), name="s") as stream:
                differences, ids, names = zip(*stream, strict=True)
                assert stream.stats().nodes["look"].calls == 500
            assert differences == tuple(range(500)) and set(names) == {"s"}
            assert ids == tuple(range(ids[0], ids[0] + 500))
            return max(flights, default=0) > 1

        eventually(through_a_stream)


@pytest.mark.parametrize("max_restarts", [0, 3])
def test_a_crash_fails_only_the_message_in_hand(flights, tmp_path, max_restarts):
    node, values = recording(tmp_path / "log"), [*range(40), "crash", *range(40, 300)]
    with graph_of(node, run_on="process", replicas=2, max_restarts=max_restarts) as graph:
        warm(graph, flights)
        results = list(graph.map(values, on_error="return"))
    assert "SIGKILL" in str(results.pop(40)) and results == list(range(300))
    assert runs(tmp_path / "log") == dict.fromkeys(map(str, values), 1)


@pytest.mark.parametrize("replicas", [1, 2])
def test_kills_at_random_moments_run_nothing_twice_and_lose_nothing(flights, tmp_path, replicas):
    kills, chance, done = 6, random.Random(replicas), threading.Event()
    node = recording(tmp_path / "log")

    def use(number, way):
        outcomes = {}
        for start in itertools.count(number * 10**9, 100):
            values = range(start, start + 100)
            outcomes.update(zip(values, way(graph, values), strict=True))
            if done.is_set():
                return outcomes

    def serving():
        """A worker that has opened the log, and so has run a message."""
        for pid in graph.stats().nodes["node"].pids:
            try:
                if str(tmp_path / "log") in map(os.path.realpath, os.scandir(f"/proc/{pid}/fd")):
                    return pid
            except OSError:
                continue

    with graph_of(node, run_on="process", replicas=replicas, max_restarts=None) as graph:
        warm(graph, flights)
        flights.clear()
        clients = [Client(use, number, way) for number, way in enumerate(WAYS)]
        try:
            for _ in range(kills):
                pid = eventually(serving)
                done.wait(chance.uniform(0, 0.02))
                kill(pid)
        finally:
            done.set()
        outcomes = collections.ChainMap(*(client.result() for client in clients))
        stats = graph.stats()
    ran = runs(tmp_path / "log")
    failed = {value for value, result in outcomes.items() if result != value}
    assert max(flights) > 1 and set(ran.values()) == {1}
    assert all(str(value) in ran for value in outcomes.keys() - failed)
    assert all("SIGKILL" in outcomes[value] for value in failed)
    assert stats.failed == len(failed) <= kills and stats.in_flight == 0


def test_a_slow_message_strands_none_before_or_behind_it(flights, tmp_path):
    values = [*range(10), tmp_path / "pid", *range(10, 100)]
    with graph_of(recording(tmp_path / "log"), run_on="process", replicas=2) as graph:
        warm(graph, flights)
        results = graph.map_unordered(values, on_error="return")
        quick = [result for _, result in itertools.islice(results, 100)]
        assert sorted(quick) == list(range(100))
        kill(hung_pid(tmp_path / "pid"))
        assert [index for index, _ in results] == [10]
    assert runs(tmp_path / "log") == dict.fromkeys(map(str, values), 1)


def test_results_before_a_slow_message_come_out_and_cancelling_reaches_it(flights, tmp_path):
    def patient(value):
        if value == "slow":
            (tmp_path / "begun").touch()
            eventually(df.cancelled)
        return value

    with graph_of(recording(tmp_path / "log", patient), run_on="process") as graph:
        warm(graph, flights)
        results, read = graph.map([*range(50), "slow", *range(50, 100)]), []
        reader = Client(read.extend, results)
        eventually(lambda: (tmp_path / "begun").exists() and read == list(range(50)))
        results.close()
        reader.result()
        assert graph("next") == "next"
    assert list(runs(tmp_path / "log")) == [*map(str, range(50)), "slow", "next"]


def test_ctrl_c_in_a_map_leaves_the_worker_in_step(flights):
    def interrupt(*_):
        raise KeyboardInterrupt

    with graph_of(fragile, run_on="process") as graph, handling(interrupt):
        warm(graph, flights)
        for attempt in range(20):
            timer = threading.Timer(attempt / 5000, signal_main_thread)
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                for _ in graph.map(itertools.count()):
                    pass
            timer.join()
            assert list(graph.map(range(300))) == list(range(300))


def test_a_graph_that_is_dropped_with_calls_in_flight_ends(flights):
    for _ in range(3):
        graph = graph_of(fragile, run_on="process")
        warm(graph, flights)
        pid, results = graph("pid"), graph.map(itertools.count())
        assert list(itertools.islice(results, 1000)) == list(range(1000))
        del graph, results
        gc.collect()
        eventually(functools.partial(is_gone, pid))


def test_a_short_burst_of_input_is_answered_before_the_map_waits_for_more():
    def burst():
        time.sleep(0.01)  # the lull before it
        for number in range(10):
            most_held.append(number - len(results))
            yield number

    def is_answered_in_step():
        list(graph.map([None] * 1000, read_ahead=1))  # so that its caller runs its jobs
        most_held.clear(), results.clear()
        for result in graph.map(burst()):
            results.append(result)
        return max(most_held) == 0

    most_held, results = [], []
    with graph_of(fragile, run_on="process") as graph:
        eventually(is_answered_in_step, 20)


def around_a_loop(node):
    last = df.previous(0)
    total = node(lambda value, last: (value + last) % 1000)(node(uneven)(df.FlowData()), last)
    last.connect(total)
    return total


def around_nearest(node):
    main, side = (node(uneven)(df.FlowData()) for _ in range(2))
    return node(lambda *pair: pair)(main, df.nearest(side, 15, default=None))


def around_a_window(node):
    return node(sum)(df.time_window(node(uneven)(df.FlowData()), 20, 10))


def around_gather(node):
    parts = df.pyflow(lambda value: (yield from range(value, value + value % 4)))(df.FlowData())
    return node(sum)(df.gather(node(uneven)(parts)))


def uneven(value):
    if value % 251 == 17:
        time.sleep(0.003)  # so that those behind it are taken back
    return df.SKIP if value % 73 == 7 else value


@pytest.mark.parametrize("shape", [around_a_loop, around_nearest, around_a_window, around_gather])
def test_every_shape_gives_what_it_does_in_this_process_while_a_reader_is_away(shape):
    def graph_with(**options):
        output = shape(functools.partial(df.pyflow, **options))
        return df.FlowGraph([output], independent_calls=True)

    def read(way, count=600):
        def timed():
            return (df.FlowMsg(n, df.FlowInfo(start_time=10 * n)) for n in range(count))

        return way(*(timed() for _ in range(1 + (shape is around_nearest))))

    with graph_with() as graph:
        expected = list(read(graph.map))
    with graph_with(run_on="process") as graph:
        away = read(graph.map, 10**9)
        assert list(itertools.islice(away, 300)) == expected[:300]
        clients = [Client(list, read(way)) for way in (graph.map, graph.map, graph.stream)]
        assert [client.result() for client in clients] == [expected] * 3
        away.close()


def test_results_go_on_through_several_processes_in_order(flights):
    def chain(port):
        for name in "abc":
            port = df.pyflow(lambda text, name=name: f"{text}{name}", run_on="process")(port)
        return port

    with graph_from(chain) as graph:
        warm(graph, flights)
        assert list(graph.map(range(5000))) == [f"{n}abc" for n in range(5000)]


@pytest.mark.parametrize(
    "options",
    [
        {"on_full": "drop_oldest", "depth": 4096},
        {"call_timeout": 60},
        {"retry": 2},
        {"max_age": 600},
        {"batch": df.DynamicBatch(4)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_what_keeps_one_call_in_flight(flights, options):
    with graph_of(lambda value: value, run_on="process", **options) as graph:
        assert list(graph.map(range(1000))) == list(range(1000))
    assert flights == []


def test_the_profiler_sees_each_call_alone(flights):
    with graph_of(fragile, run_on="process") as graph:
        warm(graph, flights)
        flights.clear()
        with df.profile():
            assert list(graph.map(range(300))) == list(range(300))
    assert flights == []
