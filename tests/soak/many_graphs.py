"""Builds, uses and ends small graphs of every kind, and checks that nothing is left of them."""

import gc
import itertools
import logging
import sys

import numpy as np
from support.gauges import Handles, Memory, wait_for_handles, wait_for_no_records
from support.graphs import PATIENCE, same

import dflow as df

# What would come of one object, or a hundred bytes, from each graph of one kind is over this.
ALLOWED = Memory(objects=300, heap=64 << 10, resident=8 << 20)
# Graphs of each kind that come first. Python 3.10 allocates a function's cache at its 1024th call.
WARM_UP = 1024 if sys.version_info < (3, 11) else 30


def endless(value):
    while True:
        yield value


def twice(value):
    yield from (value, value)


def fails(value):
    raise ValueError(value)


def first(*values):
    return values[0]


@df.pyflow
class Tracker:
    @df.method()
    def follow(self, value):
        return value


KINDS = [
    lambda x: df.pyflow(same)(df.pyflow(same)(x)),
    lambda x: df.pyflow(same, run_on="thread")(x),
    lambda x: df.pyflow(first, replicas=2)(x, df.pyflow(same)(x), df.latest(x, df.Tensor([0]))),
    lambda x: df.pyflow(endless, depth=2)(x),
    lambda x: df.gather(df.pyflow(twice)(x)),
    lambda x: df.pyflow(fails)(x),
    lambda x: df.pyflow(same, batch=df.DynamicBatch(2))(x),
    lambda x: df.window(x, 3),
    lambda x: Tracker.fnode().options(per_stream=True).follow(x),
    lambda x: df.ops.cast(x, np.float32),
    lambda x: df.pyflow(lambda queue: queue.get(), stream_input="Queue")(x),
    lambda x: df.pyflow(df.FlowGraph([df.pyflow(same)(df.FlowData())]))(x),
]


def use(number):
    source = df.FlowData()
    graph = df.FlowGraph([KINDS[number % len(KINDS)](source)])
    value = df.Tensor(np.arange(4))
    if number // len(KINDS) % 3 == 0:
        stream = graph.stream(on_error="return")
        stream.send(value)
        assert stream.receive(PATIENCE) is not None
        stream.send(value)
        del stream  # with its work in flight, or unread
    elif number % len(KINDS) < 3:
        assert graph.submit(value, timeout=PATIENCE).exception() is None
    else:
        assert next(graph.map([value], on_error="return")) is not None
    assert graph.feed({source: value}, PATIENCE * 1000) == 0  # left in flight, or unfetched
    ending = number // len(KINDS) % 4
    if ending < 2:  # or else it is just dropped
        graph.close(drain=ending == 0)


def check(count):
    """Half of them are closed, and half dropped."""
    logging.disable()
    numbers, handles = itertools.count(), Handles.now()

    def memory_after(graphs):
        for number in itertools.islice(numbers, graphs):
            use(number)
            if number % 100 == 0:  # an allocator keeps the pages of the most garbage it has had
                gc.collect()
        wait_for_handles(handles, PATIENCE)
        return Memory.now()

    memory_after(len(KINDS))  # for the imports
    gc.freeze()
    before = memory_after(WARM_UP * len(KINDS))
    memory_after(count).check_growth(before, ALLOWED)
    wait_for_no_records(PATIENCE)
