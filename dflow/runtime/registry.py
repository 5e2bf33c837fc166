"""The graphs that are running, so that `finalize` and exit can stop them."""

import atexit
import os
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dflow.runtime.engine import Runtime

GRACE_SECONDS = 2.0  # how long a cancelled node may take to return before it is abandoned

_running: dict["Runtime", None] = {}


def add(runtime: "Runtime") -> None:
    _running[runtime] = None


def discard(runtime: "Runtime") -> None:
    _running.pop(runtime, None)


def close_all() -> None:
    """Cancel every graph's work, and give their running nodes one grace period between them."""
    runtimes = list(_running)
    for runtime in runtimes:
        runtime.cancel()
    deadline = time.monotonic() + GRACE_SECONDS
    for runtime in runtimes:
        runtime.finish(deadline)


atexit.register(close_all)
os.register_at_fork(after_in_child=_running.clear)
