"""Small graphs, and nodes that a test can hold still."""

import concurrent.futures
import gc
import os
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
from pathlib import Path

import dflow as df

PATIENCE = 30  # seconds after which a wait counts as a hang
ROOT = Path(__file__).parents[2]
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def same(value):
    return value


def chain(*functions, workers=None, by_value=False, **options):
    """A graph of one input, `graph.source`, that goes through each function in turn."""
    port = source = df.FlowData()
    for function in functions:
        port = df.pyflow(function, **options)(port)
    graph = df.FlowGraph([port], workers=workers, by_value=by_value)
    graph.source = source
    return graph


class Gate:
    """A node that passes its values on, once the test has opened it. `seen` lists them."""

    __name__ = "gate"

    def __init__(self, *, closed_to=None):
        self.seen = []
        self._closed_to = closed_to
        self._entered = threading.Semaphore(0)
        self._open = threading.Event()

    def __call__(self, value):
        self.seen.append(value)
        if self._closed_to is None or value in self._closed_to:
            self._entered.release()
            assert self._open.wait(PATIENCE)
        return value

    def wait_until_entered(self, times=1):
        for _ in range(times):
            assert self._entered.acquire(timeout=PATIENCE)

    def open(self):
        self._open.set()


def in_thread(function, *args):
    """A future for the call, which a thread of its own makes."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    name = f"client {getattr(function, '__name__', '')}"
    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def until(condition):
    """Wait for a state that no event announces, such as a counter's value."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def free_the_dropped():
    """Free-threaded Python frees what a sleeping thread made only when it wakes, or collects."""
    if FREE_THREADED:
        gc.collect()


def until_freed(condition):
    until(lambda: free_the_dropped() or condition())


def counts(graph):
    """The transaction counters that are not zero, checked to add up."""
    stats = vars(graph.stats())
    found = {name: count for name, count in stats.items() if count and name != "nodes"}
    assert sum(found.values()) == 2 * stats["fed"]
    return found


def warm(graph, value=0):
    """Call it until its nodes have been measured to be short."""
    for _ in range(200):
        graph(value)


def dflow_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("dflow")]


def python(source, *args, **options):
    """Start a script in a fresh interpreter that finds this dflow and these helpers."""
    paths = [str(Path(df.__file__).parents[1]), str(ROOT / "tests")]
    return subprocess.Popen(
        [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, args)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    """(exit status, output, error output)"""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return process.returncode, output, errors
