"""The graphs that are running, so that `finalize` and exit can stop them."""

import atexit
import os
import time
from typing import Protocol

GRACE_SECONDS = 2.0  # how long a cancelled node may take to return before it is abandoned


class Stoppable(Protocol):
    def cancel(self) -> None: ...
    def finish(self, deadline: float) -> None: ...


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


atexit.register(close_all)
os.register_at_fork(after_in_child=_running.clear)
