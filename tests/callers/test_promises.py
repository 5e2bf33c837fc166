"""Each promise on every shape, cold and warmed, with one client and with several.

Promise 10 is also tried on windows and batches, in test_state.py.
"""

import asyncio
import itertools
import signal
import threading
import time
from pathlib import Path

import pytest
from support.callers import (
    SHAPES,
    WAYS,
    Client,
    Gate,
    abandon,
    by_call,
    by_map,
    cold_and_warmed,
    every_shape,
    graph_from,
    handling,
    serve,
    shaped,
    signal_main_thread,
    warm,
    wire,
)
from support.graphs import PATIENCE, counts, dflow_threads, same, until

import dflow as df

CASES = [
    pytest.param(shape, warmed, several, id=f"{shape}-{heat}-{clients}")
    for shape in SHAPES
    for warmed, heat in ((False, "cold"), (True, "warmed"))
    for several, clients in ((False, "one"), (True, "several"))
]
in_this_process = pytest.mark.parametrize(("shape", "warmed", "several"), CASES)
anywhere = pytest.mark.parametrize(
    ("shape", "warmed", "several"), [*CASES, pytest.param("process", False, True, id="process")]
)
EACH = 12


def numbers(client):
    return range(100 * client + 1, 100 * client + 1 + EACH)


def moody(number):
    """Of any twelve numbers in a row, it fails three, skips three and passes six on."""
    if number % 4 == 1:
        raise ValueError(number)
    return df.SKIP if number % 4 == 2 else number


def expected(function):
    def of(number):
        try:
            result = function(number)
        except Exception as error:
            return repr(error)
        return "skipped" if result is df.SKIP else result

    return [[of(number) for number in numbers(client)] for client in range(len(WAYS))]


def settled(graph):
    until(lambda: graph.stats().in_flight == 0)
    return counts(graph)


def since(before, graph):
    changes = {name: count - before.get(name, 0) for name, count in settled(graph).items()}
    return {name: change for name, change in changes.items() if change}


@anywhere
def test_promise_1_every_transaction_ends_and_counts_once(shape, warmed, several):
    gate = Gate(closed_to=[-1])

    def build(port):
        return wire(shape, moody, df.pyflow(gate)(port))

    with graph_from(build) as graph, gate:
        if warmed:
            warm(graph, "gate")
        before = settled(graph)
        serve(graph, numbers, several)
        abandon(graph, -1, gate)
        assert graph.submit(-2).cancel()
        gate.open()
        ends = {"delivered": 36, "failed": 18, "skipped": 18, "cancelled": 2}
        assert since(before, graph) == {"fed": 74, **ends}


@anywhere
def test_promise_2_a_bad_message_fails_alone(shape, warmed, several):
    with shaped(shape, moody, warmed) as graph:
        assert serve(graph, numbers, several) == expected(moody)


@anywhere
def test_promise_3_joins_stay_in_step(shape, warmed, several):
    def other(number):
        return df.SKIP if number % 12 == 3 else -number

    def both(number):
        pair = moody(number), other(number)
        return df.SKIP if df.SKIP in pair else pair

    def build(port):
        branches = wire(shape, moody, port), wire("replicas", other, port, name="other")
        return df.pyflow(lambda *pair: pair, depth=2)(*branches)

    with graph_from(build) as graph:
        if warmed:
            warm(graph, "other")
        assert serve(graph, numbers, several) == expected(both)


@in_this_process
@pytest.mark.parametrize("rest", [1, df.SKIP], ids=["values", "skips"])
def test_promise_4_memory_is_bounded(shape, warmed, several, rest):
    gate, overran = Gate(closed_to=["slow"]), threading.Event()

    def source():
        yield "slow"
        yield from itertools.repeat(1, 1500)
        overran.set()

    with shaped(shape, lambda value: gate(value) and rest, warmed) as graph, gate:
        maps = [graph.map(source()) for _ in range(2 if several else 1)]
        readers = [Client(list, each) for each in maps]
        gate.wait_until_entered()
        assert not overran.wait(0.02)
        gate.open()
        assert {len(reader.result()) for reader in readers} == {1501 if rest == 1 else 0}


@in_this_process
def test_promise_5_values_pass_by_reference_and_may_be_held(shape, warmed, several):
    values = [[bytearray(b"%d" % n) for n in numbers(client)] for client in range(len(WAYS))]
    with shaped(shape, same, warmed, depth=2) as graph:
        held = serve(graph, values.__getitem__, several)
        assert by_map(graph, range(20)) == list(range(20))
    for client, results in enumerate(held):
        assert list(map(id, results)) == list(map(id, values[client]))
        assert list(map(int, results)) == list(numbers(client))


@in_this_process
def test_promise_6_one_instance_runs_one_call_at_a_time_in_order(shape, warmed, several):
    instances = 3 if shape == "replicas" else 1
    free, seen = threading.Semaphore(instances), []

    def node(number):
        if number:
            assert free.acquire(blocking=False)
            seen.append(number)
            time.sleep(0)  # lets go of the GIL
            free.release()
        return number

    with shaped(shape, node, warmed) as graph:
        assert serve(graph, numbers, several) == expected(same)
    for client in range(len(WAYS)):
        own = [number for number in seen if number in numbers(client)]
        assert (own if instances == 1 else sorted(own)) == list(numbers(client))


@in_this_process
def test_promise_7_timeouts_and_ctrl_c_work(shape, warmed, several):
    released = []

    def node(value):
        if value == "ctrl-c":
            signal_main_thread()
        if isinstance(value, str):
            until(lambda: released)
        return value

    with shaped(shape, node, warmed) as graph:
        others = Client(serve, graph, numbers) if several else None
        try:
            with handling(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
                graph("ctrl-c")
            for timed in (
                lambda: graph("slow", timeout=0.002),
                lambda: graph.submit("slow", timeout=0.002).result(),
                lambda: asyncio.run(graph.acall("slow", timeout=0.002)),
            ):
                with pytest.raises(TimeoutError):
                    timed()
        finally:
            released.append(True)
        assert others is None or others.result() == expected(same)
        assert graph(1) == 1
        assert "failed" not in settled(graph)


@every_shape
@pytest.mark.parametrize("several", [False, True], ids=["one", "several"])
def test_promise_8_it_is_a_good_guest(shape, several, tmp_path, monkeypatch):
    def handlers():
        return [signal.getsignal(number) for number in signal.valid_signals()]

    def activity():
        own = set(dflow_threads()) - threads
        return [Path(f"/proc/self/task/{each.native_id}/status").read_text() for each in own]

    def is_still():
        def look():
            lines = "".join(activity()).splitlines()
            return [line for line in lines if "ctxt_switches" in line or line.startswith("State")]

        before = look()
        time.sleep(0.06)
        return before == look() and not any("running" in line for line in before)

    monkeypatch.chdir(tmp_path)
    before, threads = handlers(), set(dflow_threads())
    with shaped(shape, same, True) as graph:
        serve(graph, numbers, several)
        half_read = graph.map(range(10**6))
        assert next(half_read) == 0
        until(is_still)
        assert handlers() == before
    assert (activity(), list(tmp_path.iterdir())) == ([], [])


def slow_map(graph, gate):
    reader = Client(by_map, graph, ["hold", 0, 0])
    gate.wait_until_entered()
    return reader


def slow_feed(graph, gate):
    assert graph.feed({graph.source: "hold"}) == 0
    gate.wait_until_entered()


def stuck_call(graph, gate):
    abandon(graph, "hold", gate)


def unread_map(graph, gate):
    results = graph.map(range(10**6))
    assert next(results) == 0
    return results


def unfetched_feed(graph, gate):
    while graph.feed({graph.source: 0}, 10) == 0:
        pass


def departed_map(graph, gate):
    results = graph.map(["hold", *range(500)])
    Client(list, results)
    gate.wait_until_entered()
    results.close()


@every_shape
@cold_and_warmed
@pytest.mark.parametrize(
    "stranger", [slow_map, slow_feed, stuck_call, unread_map, unfetched_feed, departed_map]
)
def test_promise_9_nobody_waits_for_a_stranger(shape, warmed, stranger):
    gate = Gate(closed_to=["hold"])
    options = {"independent_calls": "generator" in shape}  # or a paused one keeps its instance
    replicas = 4 if shape == "nested" else 2  # whatever is inside one occupies an instance
    with shaped(shape, gate, warmed, options, replicas=replicas, depth=4) as graph, gate:
        kept = stranger(graph, gate)
        assert Client(serve, graph, numbers, False).result() == expected(same)
        assert serve(graph, numbers) == expected(same)
        gate.open()
        if isinstance(kept, Client):
            assert kept.result() == ["hold", 0, 0]


@anywhere
def test_promise_10_each_client_gets_what_it_would_have_got_alone(shape, warmed, several):
    def build(port):
        parts = df.pyflow(lambda number: (yield from [number] * (number % 3)), replicas=2)(port)
        if "generator" in shape:  # it has a gather, which takes all of a transaction
            texts = wire(shape, lambda items: list(map(str, items)), df.gather(parts))
        else:
            texts = df.gather(wire(shape, str, parts))
        return df.pyflow(lambda *pair: pair)(port, texts)

    with graph_from(build) as graph:
        if warmed:
            warm(graph, value=2)
        assert serve(graph, numbers, several) == expected(lambda n: (n, [str(n)] * (n % 3)))


@in_this_process
def test_promise_12_what_it_reports_is_true(shape, warmed, several):
    gate = Gate(closed_to=[-4])

    def node():
        return graph.stats().nodes["node"]

    with shaped(shape, lambda number: moody(gate(number)), warmed, replicas=1) as graph, gate:
        before = node()
        serve(graph, numbers, several)
        settled(graph)
        assert (node().failed, node().dropped, node().queued) == (18, 0, 0)
        assert shape == "batch" or node().calls - before.calls == 72
        assert "idle" in graph.explain() and "is running" not in graph.explain()

        held = graph.submit(-4)
        gate.wait_until_entered()
        waiting = [Client(way, graph, [0]) for way in (by_map, by_call, by_map)[: 1 + 2 * several]]
        until(lambda: node().queued == len(waiting))
        text = graph.explain()
        assert f"{len(waiting) + 1} transaction(s) in flight" in text
        assert "'node' is running" in text and "stuck" not in text
        gate.open()
        assert held.result(PATIENCE) == -4
        assert [client.result() for client in waiting] == [[0]] * len(waiting)
