"""Nodes that fail, hang or cannot start, when a test wants them to."""

import os
import time
from collections import Counter

import pytest

import dflow as df


def failure_of(call, *args, **options):
    """The cause of the NodeError that the call must raise."""
    with pytest.raises(df.NodeError) as caught:
        call(*args, **options)
    return caught.value.__cause__


def node_stats(graph):
    """Those of its only node, or else of the one called "node"."""
    nodes = graph.stats().nodes
    return nodes["node"] if len(nodes) > 1 else next(iter(nodes.values()))


def graph_of_class(cls, *args, graph=None, **options):
    return df.FlowGraph([df.pyflow(cls, **options).fnode(*args)(df.FlowData())], **graph or {})


class Flaky:
    """Passes each value on, once it has failed as often as `failures(value)` says."""

    __name__ = "node"

    def __init__(self, failures):
        self.seen, self._attempts, self._failures = [], Counter(), failures

    def __call__(self, value):
        self.seen.append(value)
        self._attempts[value] += 1
        if self._attempts[value] <= self._failures(value):
            raise ConnectionError(f"attempt {self._attempts[value]}")
        return value


def wait_for_file(path):
    """For a node, which may be in another process."""
    while not os.path.exists(path):
        time.sleep(0.002)


def note(path, *words):
    with open(path, "a") as file:
        print(*words, file=file)


def notes(path):
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []
