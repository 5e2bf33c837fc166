"""Several clients use one graph at once. The others must finish while some of them are stuck."""

import faulthandler
import random
import threading
import time
from collections import Counter
from concurrent.futures import wait

from support.clients import ENDS, Client, Feeder
from support.graphs import PATIENCE, in_thread, until_freed
from support.stream_clients import Streamer
from support.troublemakers import (
    CallHanger,
    FeedHanger,
    HalfReader,
    LateFetcher,
    MapHanger,
    StreamHanger,
    StuckCallback,
    StuckSource,
    UnreadStream,
)

HANGERS = {"map": MapHanger, "feed": FeedHanger, "stream": StreamHanger}
MAP_HANGS = [("map", "waits"), ("map", "waits"), ("map", "cancels")]
STREAM_HANGS = [("stream", "waits"), ("stream", "cancels")] * 2
CALL_HANGS = [("call", "waits"), ("call", "waits"), ("call", "times out")]
CALL_HANGS += [(d, t) for d in ("submit", "acall") for t in ("waits", "cancels", "times out")]


class Party:
    """Draws the clients, and gives the subject the replicas that they need. Build it afterwards.

    It has as many of the `stallers`, and the `hanger`, as the graph can bear. `streams` is the
    chance that a visitor uses `graph.stream()`.
    """

    def __init__(
        self, subject, rng, *, stallers=0, hanger=False, feeds=True, streams=0.4, patience=PATIENCE
    ):
        self.subject, self.patience = subject, patience
        self.clients, self.stallers, self.hanger, self.feeder = [], [], None, None
        self._rng, self._over = rng, threading.Event()
        self._may_feed, self._may_call = feeds, subject.takes_calls
        self._visits = [], []  # while the trouble begins, and once it is there

        hanger = hanger and subject.workers not in (0, 1)  # a hung node keeps its thread
        if not subject.has_stream_input and subject.spare_instances(stallers + hanger):
            if hanger:
                self._add_hanger()
            for _ in range(stallers):
                self._add_staller()
        for number in range(rng.randint(2, 4)):
            kind = Streamer if rng.random() < streams else Client
            self._add_visitor(kind, leaves=number > 0 and rng.random() < 0.4)
        if self._may_feed and rng.random() < 0.5:
            feeder = self._join(self._new(Feeder))
            # A stream input serves the feed only once the maps have ended.
            for visits in self._visits[subject.has_stream_input :]:
                visits.append((feeder, ["feed"]))

    def _new(self, kind, **options):
        owner, rng = len(self.clients) + 1, random.Random(self._rng.random())
        return kind(self.subject, owner, rng, **options)

    def _join(self, client):
        self.clients.append(client)
        if isinstance(client, Feeder):
            self.feeder, self._may_feed = client, False
        return client

    def _add_hanger(self):
        ways = MAP_HANGS + STREAM_HANGS
        ways += [("feed", "waits")] * self._may_feed + CALL_HANGS * self._may_call
        door, then = self._rng.choice(ways)
        hanger = self._new(HANGERS.get(door, CallHanger))
        if not hanger.prepare(door, then):
            return
        self.hanger = self._join(hanger)
        is_pending = door in ("submit", "acall") and then == "waits"
        holds_up_calls = is_pending and not self.subject.independent_calls
        if holds_up_calls or (self.subject.stateful and isinstance(hanger, CallHanger)):
            self._may_call = False

    def _add_staller(self):
        kinds = [HalfReader, UnreadStream] * 2 + [LateFetcher] * 2 * self._may_feed
        if self.subject.workers != 0:
            kinds += [StuckCallback, StuckSource]
        self.stallers.append(self._join(self._new(self._rng.choice(kinds))))
        self.stallers[-1].prepare(self._over)

    def _add_visitor(self, kind, leaves):
        client = self._join(self._new(kind, leaves=leaves))
        calls = kind is Client and self._may_call
        calls = calls and (not self.subject.stateful or self._rng.random() < 0.6)
        if calls and self.subject.stateful:  # all calls share their windows
            self._may_call = False
        for visits in self._visits:
            visits.append((client, [self._rng.choice(client.doors(calls=calls))]))

    def play(self):
        """Returns once all have finished, but for the threads that fetch."""
        if self.feeder:
            with self.feeder.until_closed():
                self.subject.graph.start()  # fetch would not
        troublemakers = [self.hanger, *self.stallers] if self.hanger else self.stallers
        running, beginning = [], []
        try:
            for client in troublemakers:
                running.append(in_thread(client.run))
                beginning.append(in_thread(client.get_stuck))
                if client is self.hanger and client.hang.comes_first:
                    self.wait(beginning, running)
            self._visit(self._visits[0], running)
            self.wait(beginning, running)
            if troublemakers:
                _let_queues_fill()
            self._visit(self._visits[1], running)
        finally:
            self.end_trouble()
        self.wait(running)

    def _visit(self, visits, running):
        tasks = []
        for client, doors in visits:
            tasks.append(in_thread(client.visit, doors))
            if self.subject.has_stream_input:  # it serves one stream at a time
                self.wait(tasks)
        self.wait(tasks, running)

    def end_trouble(self):
        self._over.set()
        if self.hanger:
            self.hanger.hang.release()

    def wait(self, tasks, others=()):
        """For the tasks. It raises as soon as one of them or of the `others` does."""
        deadline = time.monotonic() + self.patience
        pending = {*tasks, *others, *(self.feeder.fetching if self.feeder else ())}
        while not pending.isdisjoint(tasks):
            done, pending = wait(pending, deadline - time.monotonic(), "FIRST_COMPLETED")
            if not done:
                self._fail_as_hung()
            for task in done:
                task.result()

    def wait_until_empty(self):
        if self.subject.workers == 0:  # nobody is left to run anything
            return
        deadline = time.monotonic() + self.patience
        while self.subject.graph.stats().in_flight:
            if time.monotonic() > deadline:
                self._fail_as_hung()
            time.sleep(0.0005)
        until_freed(lambda: not any(self.subject.objects()))  # only calls and the feed have no end

    def _fail_as_hung(self):
        faulthandler.dump_traceback(2)
        raise AssertionError(f"it hangs, with {self}. {self.subject.graph.explain()}")

    def __str__(self):
        parts = [type(staller).__name__ for staller in self.stallers]
        if self.hanger:
            parts.append(f"a hung {self.hanger.door} that {self.hanger.then}")
        parts += [f"visits {[doors[0] for _, doors in visits]}" for visits in self._visits]
        return ", ".join(parts)

    def audit(self, before=None):
        """Hold the graph's counts against what its clients have seen. Gives the counts."""
        if self.feeder:
            self.wait(self.feeder.fetching)
            self.feeder.judge_fetched()
        stats = self.subject.graph.stats()
        counts = Counter({name: getattr(stats, name) for name in ("fed", *ENDS)})
        counts.subtract(before)
        for client in self.clients:
            client.audit()
        seen = sum((client.tally for client in self.clients), Counter())
        self.subject.check_objects()
        assert not self.subject.complaints, self.subject.complaints
        assert stats.in_flight == 0 and sum(counts[end] for end in ENDS) == counts["fed"], stats
        assert seen["fed"] <= counts["fed"] <= seen["offered"], (seen, counts)
        assert all(seen[end] <= counts[end] for end in ENDS), (seen, counts)
        for name, node in stats.nodes.items():
            assert seen[name, "dropped"] <= node.dropped, (seen, stats)
            assert seen[name, "failed"] <= node.failed, (seen, stats)
        assert self.subject.lossy or counts["dropped"] <= seen["dropped"] + seen["may drop"], stats
        return counts

    def play_and_close(self):
        self.subject.build()
        with self.subject.graph:
            self.play()
            self.wait_until_empty()
        self.audit()
        until_freed(lambda: not self.subject.objects())


def _let_queues_fill():
    """Wait a little for the process to go idle. No verdict depends on whether it has."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.001)
        if time.process_time() - before < 0.0003:
            return


def party_with(trouble, draw_subject, rng, **options):
    """A party on the first subject drawn that can bear the trouble: "stall", "hang" or "leave"."""
    while True:
        stallers = {"stall": rng.randint(1, 2), "hang": rng.choice([0, 0, 1]), "leave": 0}[trouble]
        party = Party(draw_subject(), rng, stallers=stallers, hanger=trouble == "hang", **options)
        leavers = [client for client in party.clients if client.leaves]
        if {"stall": party.stallers, "hang": party.hanger, "leave": leavers}[trouble]:
            return party
