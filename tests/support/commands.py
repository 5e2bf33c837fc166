"""What the tests of the `dflow` command share."""

import json
from typing import NamedTuple

from support.graphs import python

GRAPHS = """
import os, time
import numpy as np
import dflow as df

def of(function, inputs="x", **options):
    ports = df.pyflow(function, **options)(*(df.FlowData(name=name) for name in inputs))
    return df.FlowGraph(list(ports) if isinstance(ports, tuple) else [ports])

def words(text):
    for word in text.split():
        if word == "bad":
            raise ValueError("a bad word")
        yield word

def stall(text):
    if text == "stall":
        os.write(1, b"stalled\\n")
        time.sleep(60)
    return text

def same(): return of(lambda x: x)
def inverse(): return of(lambda x: np.float32([1 / float(x), 1]), name="invert", replicas=3)
def subtract(): return of(lambda a, b: a - b, "ab")
def split(): return of(words)
def odd(): return of(lambda x: x if x % 2 else df.SKIP)
def pair(): return of(lambda x: (x, 2 * x), num_returns=2)
def length(): return of(len)
def ones(): return of(lambda n: np.ones(n))
def chatty(): return of(lambda x: print("noise") or x)
def stalling(): return of(stall)
def upper(): return of(lambda text: text.upper(), run_on="process")
def windows(): return df.FlowGraph([df.window(df.FlowData(), 4)])
def broken(): raise RuntimeError("no weights")
number = 7
"""


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str

    def values(self):
        return [json.loads(line) for line in self.output.splitlines()]

    def refused(self, status, *words):
        """Check that it ended with one line of error that has these words."""
        assert (self.status, self.output, self.errors.count("\n")) == (status, "", 1), self
        assert all(word in self.errors for word in words), self.errors


def start(line, **options):
    """`python -m dflow` in a process of its own."""
    return python(
        "import runpy; runpy.run_module('dflow', None, '__main__')", *line.split(), **options
    )
