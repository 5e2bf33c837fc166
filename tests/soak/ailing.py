"""A round in which nodes hang, fail, crash and cannot start, and their workers are stopped.

Any message may then fail, so what is held is that each ends once, in order, with its own value;
that the counts say so; and that the graph gets well by itself.
"""

import asyncio
import contextlib
import faulthandler
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import wait
from pathlib import Path
from unittest import mock

from support.ailments import note, notes, wait_for_file
from support.graphs import counts, in_thread, until

import dflow as df
from dflow.runtime.hosts.remote import restarts

LIMIT = 0.05
HANGS, CRASHES, FAILS = 7, 11, 13  # the inputs that do so, of each hundred
LOGGED = "restarts:", "cannot restart", "abandons a thread", "call_timeout", "it is not running"


class Ailing:
    """Its folder has the log of its objects, and the files that end a hang or begin an outage."""

    def __init__(self, folder, is_remote):
        if (folder / "unplugged").exists():
            raise OSError("planned outage")
        self._folder, self._is_remote = folder, is_remote
        note(folder / "objects", "made", os.getpid())

    def __call__(self, value):
        if value % 100 == HANGS:
            wait_for_file(self._folder / "over")
        if value % 100 == CRASHES and self._is_remote:
            os.kill(os.getpid(), signal.SIGKILL)
        if value % 100 == FAILS or random.random() < 0.1:
            raise ConnectionError("planned")
        return value

    @df.teardown
    def end(self):
        note(self._folder / "objects", "ended", os.getpid())


class Batched(Ailing):
    def __call__(self, values):
        return [*map(super().__call__, values)]


class Yielding(Ailing):
    def __call__(self, value):
        yield super().__call__(value)


class Awaiting(Ailing):
    async def __call__(self, value):
        await asyncio.sleep(1000 if value % 100 == HANGS else random.choice([0, 0, 0.001]))
        return super().__call__(value)


def _wire(port, rng, folder, is_remote):
    cls = rng.choice([Ailing, Batched, Yielding, *[Awaiting] * (not is_remote)])
    places = ["process"] if is_remote else ["pool"] if cls is Awaiting else ["pool", "thread"]
    node = df.pyflow(cls).fnode(folder, is_remote)
    node.options(
        run_on=rng.choice(places),
        replicas=rng.choice([1, 2]),
        depth=rng.choice([1, 4, 128]),
        call_timeout=4 * LIMIT if is_remote else LIMIT,
        max_restarts=None,
        retry=rng.choice([None, df.Retry(3, ConnectionError, 0.001), df.Retry(2, delay=0)]),
        max_age=rng.choice([None, None, 2 * LIMIT]),
        batch=df.DynamicBatch(4, isolate_errors=rng.random() < 0.5) if cls is Batched else None,
        per_stream=cls is not Batched and rng.random() < 0.3,
    )
    if cls is not Yielding:
        return node(port)
    return df.pyflow(lambda items: items[0] if items else df.SKIP)(df.gather(node(port)))


def _visit(graph, door, inputs):
    """Counts how the inputs ended."""
    if door == "submit":
        futures = [graph.submit(value) for value in inputs]
        outcomes = [future.exception() or future.result() for future in futures]
    elif door == "acall":

        async def call_all():
            calls = [graph.acall(value, timeout=4 * LIMIT) for value in inputs]
            return await asyncio.gather(*calls, return_exceptions=True)

        outcomes = asyncio.run(call_all())
    else:
        outcomes = list(getattr(graph, door)(inputs, on_error="return"))
    tally = Counter()
    for value, outcome in zip(inputs, outcomes, strict=True):
        if isinstance(outcome, df.NoResult):
            tally["absent"] += 1
        elif isinstance(outcome, df.NodeError):
            tally["failed"] += 1
        elif door == "acall" and isinstance(outcome, TimeoutError):
            tally["late"] += 1
        else:
            assert outcome == value and value % 100 != FAILS, (value, outcome)
            tally["delivered"] += 1
    return tally


def _make_trouble(graph, rng, folder):
    time.sleep(rng.random() * LIMIT)
    for pid in [pid for node in graph.stats().nodes.values() for pid in node.pids][:1]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
    if rng.random() < 0.5:
        (folder / "unplugged").touch()
    time.sleep(rng.random() * 4 * LIMIT)
    (folder / "unplugged").unlink(missing_ok=True)
    (folder / "over").touch()


def _serves_again(graph):
    """Also finds a worker that was stopped while it was idle."""
    results = list(graph.map([0] * 8, on_error="return"))
    stats = graph.stats()
    return 0 in results and stats.healthy and not stats.in_flight


@mock.patch.object(restarts, "SLOW_START_SECONDS", 1)  # a worker may be stopped as it starts
def play(seed, with_process, patience):
    rng, threads = random.Random(seed), set(threading.enumerate())
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), df.FlowData()
        for is_remote in rng.sample([with_process, False], 2):
            port = _wire(port, rng, folder, is_remote)
        with df.FlowGraph([port], independent_calls=rng.random() < 0.5) as graph:
            graph.start()
            trouble = in_thread(_make_trouble, graph, random.Random(rng.random()), folder)
            clients = []
            for first in range(0, 400, 100):
                inputs = rng.sample(range(first, first + 30), rng.randint(1, 12))
                door = rng.choice(["map", "stream", "submit", "acall"])
                clients.append(in_thread(_visit, graph, door, inputs))
            if wait(clients, patience).not_done:
                faulthandler.dump_traceback(2)
                raise AssertionError(f"it hangs. {graph.explain()}")
            seen = sum((client.result() for client in clients), Counter())
            trouble.result(patience)
            until(lambda: not graph.stats().in_flight)
            _audit(graph, seen)
            until(lambda: _serves_again(graph))
            replaced = sum(node.restarts for node in graph.stats().nodes.values())
            try:
                graph.close()
            except df.NodeError as error:  # a worker that is still stopped cannot be torn down
                assert with_process and isinstance(error.__cause__, TimeoutError), error
        for thread in set(threading.enumerate()) - threads:
            thread.join(patience)
        ours = Counter(what for what, pid in notes(folder / "objects") if int(pid) == os.getpid())
        assert ours["made"] == ours["ended"], ours
    return Counter(ailing=1, restarts=replaced)


def _audit(graph, seen):
    """A call that timed out may have ended in any way, or never have been admitted."""
    told = Counter(counts(graph))
    told["absent"] = told["dropped"] + told["skipped"]
    for end in "delivered", "failed", "absent":
        assert seen[end] <= told[end] <= seen[end] + seen["late"], (seen, told)
    assert told["cancelled"] <= seen["late"] and told["fed"] <= seen.total(), (seen, told)
    stats = graph.stats()
    assert stats.latency.count == stats.delivered
    assert sum(node.failed for node in stats.nodes.values()) >= stats.failed
