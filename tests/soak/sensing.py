"""Rounds of random graphs that pair by time and have loops, each recorded and then replayed.

A graph that leaves nothing to chance must also give the same in another order of arrival.
"""

import asyncio
import contextlib
import itertools
import random
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

from support.graphs import in_thread
from support.sensors import EOS, SEG, at

import dflow as df
from dflow.errors import StreamEnded

INPUTS = 3  # the first is the main one


def dawdle():
    if random.random() < 0.1:
        time.sleep(random.random() / 2000)


def digest(*values):
    """Any change in what a node is given, or in its time, changes all that follows."""
    dawdle()
    return zlib.crc32(repr((values, df.current_info().start_time)).encode())


def fated(*values):
    if (number := digest(*values)) % 13 == 0:
        raise ValueError("planned")
    return df.SKIP if number % 7 == 0 else number


async def awaited(*values):
    await asyncio.sleep(0)
    return fated(*values)


def split(value):
    for part in range(digest(value) % 3):
        yield fated(value, part)


def batched(values):
    dawdle()
    return [value // 2 for value in values]


class Total:
    total = 0

    @df.method()
    def add(self, value):
        self.total = digest(self.total, value)
        return self.total


class Builder:
    """Only `by_chance` does it drop and choose. With `keeps_state` it has objects and loops."""

    def __init__(self, rng, by_chance, keeps_state):
        self.rng, self.by_chance, self.keeps_state = rng, by_chance, keeps_state
        self.names = map("n{}".format, itertools.count())
        self.inputs = [df.FlowData() for _ in range(INPUTS)]
        self.unused = self.inputs[1:]
        port = self.join(self.chain(self.inputs[0]), 0)
        while self.unused:
            port = self.join(self.chain(port), 0)
        self.graph = df.FlowGraph([port], workers=rng.choice([None, None, 1, 2]))

    def node(self, function, **options):
        rng = self.rng
        options["depth"] = rng.choice([1, 2, 8])
        if not self.by_chance:
            options["on_full"] = "block"
        elif rng.random() < 0.3:
            options["on_full"] = rng.choice(["drop_oldest", "drop_newest"])
        elif rng.random() < 0.1:
            options["max_age"] = 0.002
        return df.pyflow(function, name=next(self.names), **options)

    def chain(self, port, one_for_one=False):
        rng = self.rng
        kinds = ["plain", "replicas", "async", "retry", "batch", "diamond"]
        kinds += ["object"] * self.keeps_state
        kinds += [] if one_for_one else ["split", "gather", "chunk", "span"]
        for kind in rng.choices(kinds, k=rng.randrange(3)):
            if kind in ("split", "gather"):
                port = self.node(split)(port)
                port = self.node(digest)(df.gather(port)) if kind == "gather" else port
            elif kind in ("chunk", "span"):
                lists = df.chunk(port, 2) if kind == "chunk" else df.time_window(port, 9, 6)
                port = self.node(digest)(lists)
            elif kind == "batch":
                port = self.node(batched, batch=df.DynamicBatch(4, rng.choice([0, 1])))(port)
            elif kind == "object":
                port = self.node(Total, per_stream=True).fnode().add(port)
            elif kind == "diamond":
                port = self.node(digest)(self.node(fated)(port), self.node(digest)(port))
            else:
                options = {"replicas": {"replicas": 3}, "retry": {"retry": df.Retry(2, delay=1e-4)}}
                function = awaited if kind == "async" else fated
                port = self.node(function, **options.get(kind, {}))(port)
        return port

    def join(self, main, level):
        rng, sides = self.rng, []
        for _ in range(rng.randint(1, 2)):
            port = self.unused.pop() if self.unused else rng.choice(self.inputs[1:])
            is_latest = self.by_chance and rng.random() < 0.4
            port = self.chain(port)
            if level == 0 and rng.random() < 0.2:
                port = self.join(port, 1)
            wait = rng.choice([None, 0, 0.001]) if self.by_chance else None
            near = df.nearest(port, 6, default=rng.choice([0, df.SKIP, 0]), max_wait=wait)
            timed = rng.choice([near, df.during(port, max_wait=wait)])
            sides.append(df.latest(port) if is_latest else timed)
        if self.by_chance and rng.random() < 0.3:
            sides.append(df.latest(self.join(main, 1) if level == 0 else self.chain(main)))
        loops = [df.previous(0) for _ in range(rng.randrange(3) * self.keeps_state)]
        port = self.node(fated)(main, *sides, *loops)
        for loop in loops:
            loop.connect(self.chain(rng.choice([port, port, main]), one_for_one=True))
        return port


def draw_messages(rng, by_chance):
    """For each input, with jitter, steps back, and now and then a fresh start."""
    inputs = [[] for _ in range(INPUTS)]
    for _ in range(rng.choice([1, 1, 2])):
        for messages in inputs:
            now = 20
            for _ in range(rng.randrange(25)):
                now += rng.randrange(8)
                back = 9 * (rng.random() < 0.05)
                ends = by_chance and rng.random() < 0.05
                messages.append(at(now - back, rng.randrange(99), EOS * ends))
            messages.append(at(300, 0, SEG))
    return inputs


def shuffled(rng, inputs):
    turns = [port for port, messages in enumerate(inputs) for _ in messages]
    rng.shuffle(turns)
    pending = [iter(messages) for messages in inputs]
    return [(port, next(pending[port])) for port in turns]


def read(stream):
    results = []
    with contextlib.suppress(df.GraphClosed):
        for result in stream:
            dawdle()
            results.append(result.node if isinstance(result, Exception) else result)
    return results


def run(stream, sends, interrupts, patience):
    results = in_thread(read, stream)
    with contextlib.suppress(StreamEnded, df.GraphClosed):
        for number, (port, message) in enumerate(sends):
            dawdle()
            if number in interrupts:
                stream.interrupt()
            stream.send_to(port, message, timeout=patience)
    stream.end()
    return results.result(patience)


def play(seed, patience):
    """Gives counts of what it did."""
    rng = random.Random(seed)
    by_chance = rng.random() < 0.7
    interrupts = rng.sample(range(60), rng.choice([0, 0, 6])) if by_chance else []
    graph, desk = (Builder(random.Random(seed), by_chance, not interrupts).graph for _ in range(2))
    inputs = draw_messages(rng, by_chance)
    ending = rng.choice(["end", "end", "end", "close", "graph"])
    options = {"on_error": rng.choice(["skip", "return"]), "depth": rng.choice([1, 64])}
    options["on_full"] = "drop_oldest" if by_chance and rng.random() < 0.3 else "block"
    with tempfile.TemporaryDirectory() as folder, graph, desk:
        paths = [Path(folder, f"{number}.mcap") for number in range(2)]
        streams = [graph.stream(record=path, **options) for path in paths]
        runs = [in_thread(run, s, shuffled(rng, inputs), interrupts, patience) for s in streams]
        if ending != "end":
            time.sleep(rng.random() / 50)
            streams[0].close() if ending == "close" else graph.close(drain=False)
        lives = [each.result(patience) for each in runs]
        graph.close()
        replays = [in_thread(read, desk.replay(path)) for path in paths]
        for live, replay in zip(lives, replays, strict=True):
            again = replay.result(patience)
            assert live == (again if ending == "end" else again[: len(live)]), (live, again)
        assert by_chance or ending != "end" or lives[0] == lives[1], lives
    return Counter(replayed=sum(map(len, lives)))
