"""The scheduler's overhead, and how well it overlaps work."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

import dflow as df
from bench._threads import stream, threaded
from bench.harness import Side, compare, p50, timed

Sides = Iterator[tuple[Side, Side]]

MESSAGE = np.zeros(16, np.float32)
THREADS = "threads + queue.Queue(64)"


def stage(value: Any) -> Any:
    return value


def chain(*functions: Callable[[Any], Any], **options: Any) -> tuple[df.FlowData, df.FlowGraph]:
    port = source = df.FlowData()
    for function in functions:
        port = df.pyflow(function, **options)(port)
    return source, df.FlowGraph([port])


def three_stages() -> tuple[df.FlowData, df.FlowGraph]:
    return chain(stage, stage, stage, depth=64)


def mapped(graph: df.FlowGraph, item: Any, count: int) -> Side:
    return timed(lambda: deque(graph.map(repeat(item, count)), 0), per=count)


@compare("3 trivial stages through `map`", peer=THREADS, speedup=20)
def map_throughput() -> Sides:
    with three_stages()[1] as graph, threaded([stage] * 3) as (first, last):
        theirs = timed(lambda: stream(first.put, last.get, MESSAGE, 10_000), per=10_000)
        yield mapped(graph, MESSAGE, 200_000), theirs


@compare("The same, one thread in `feed` and another in `fetch`", peer=THREADS, speedup=8)
def feed_and_fetch() -> Sides:
    source, graph = three_stages()
    with graph, threaded([stage] * 3) as (first, last):
        graph.start()
        yield (
            timed(lambda: stream(graph.feed, graph.fetch, {source: MESSAGE}, 80_000), per=80_000),
            timed(lambda: stream(first.put, last.get, MESSAGE, 10_000), per=10_000),
        )


@compare("The same, round trip of `graph(x)`, p50", peer=THREADS, speedup=50)
def round_trip() -> Sides:
    with three_stages()[1] as graph, threaded([stage] * 3) as (first, last):

        def theirs() -> Any:
            first.put(MESSAGE)
            return last.get()

        yield p50(lambda: graph(MESSAGE), calls=20_000), p50(theirs, calls=1000)


@compare("3 trivial stages through `map`", peer="plain function calls", within=4)
def map_against_calls() -> Sides:
    def plainly() -> None:
        deque((stage(stage(stage(item))) for item in repeat(MESSAGE, 500_000)), 0)

    with three_stages()[1] as graph:
        yield mapped(graph, MESSAGE, 200_000), timed(plainly, per=500_000)


@compare("The same, round trip of `graph(x)`, p50", peer="plain function calls", within=8)
def round_trip_against_calls() -> Sides:
    with three_stages()[1] as graph:
        yield (
            p50(lambda: graph(MESSAGE), calls=20_000),
            p50(lambda: stage(stage(stage(MESSAGE))), calls=20_000),
        )


def sleeper(seconds: float) -> Callable[[Any], Any]:
    def sleep(value: Any) -> Any:
        time.sleep(seconds)
        return value

    return sleep


@compare("Two stages of 5 ms that release the GIL", peer="the two in turn", speedup=1.8, rounds=5)
def overlap() -> Sides:
    work = sleeper(0.005)
    with chain(work, work)[1] as graph:
        yield mapped(graph, 0, 60), timed(lambda: work(work(0)), repeat=20)


@compare("Eight replicas of a 10 ms sleep", peer="one replica", speedup=7, rounds=5)
def replicas() -> Sides:
    work = sleeper(0.01)
    with chain(work, replicas=8)[1] as eight, chain(work)[1] as one:
        yield mapped(eight, 0, 240), mapped(one, 0, 20)


@compare("A 1080p frame through three nodes", peer="64 bytes", within=1.5)
def large_frames() -> Sides:
    frame = np.zeros((1080, 1920, 3), np.uint8)
    with three_stages()[1] as graph:
        yield mapped(graph, frame, 100_000), mapped(graph, MESSAGE, 100_000)
