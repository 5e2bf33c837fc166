"""The graphs that are running, so that `finalize` and exit can stop them."""

import atexit
import os
import time
from typing import Protocol

from dflow.runtime.services.threads import join_all

GRACE_SECONDS = 2.0  # how long a cancelled node may take to return before it is abandoned
LEAVING_SECONDS = 0.25  # how long the exit waits for the threads of graphs that were dropped


class Stoppable(Protocol):
    def cancel(self) -> None: ...
    def finish(self, deadline: float) -> object: ...


_running: dict[Stoppable, None] = {}


def add(graph: Stoppable) -> None:
    _running[graph] = None


def discard(graph: Stoppable) -> None:
    _running.pop(graph, None)


def close_all() -> None:
    """Cancel every graph's work, and give their running nodes one grace period between them."""
    graphs = list(_running)
    for graph in graphs:
        graph.cancel()
    deadline = time.monotonic() + GRACE_SECONDS
    for graph in graphs:
        graph.finish(deadline)


def _at_exit() -> None:
    """A thread that the exit freezes as it ends may hold a lock of `threading` for ever."""
    close_all()
    join_all(time.monotonic() + LEAVING_SECONDS)


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_running.clear)
