"""A count of the calls that an actor has begun, which can still be read when it has died.

Several calls travel in one of Ray's, and Ray cannot say which was running. So the count is kept in
a mapped file among Ray's own files on the actor's machine, where a task can look for it.
"""

import contextlib
import mmap
import os
import sys
import tempfile
from typing import Any

Address = tuple[str, str]  # a Ray node's id, and a path there

_SIZE = 8


class Progress:
    """The actor's side. Without a file to keep the count in, `address` is None."""

    def __init__(self) -> None:
        import ray

        self.address: Address | None = None
        self._count = memoryview(bytearray(_SIZE)).cast("q")
        with contextlib.suppress(AttributeError, OSError):
            folder = ray._private.worker.global_worker.node.get_session_dir_path()
            descriptor, path = tempfile.mkstemp(prefix="dflow-progress-", dir=folder)
            with open(descriptor, "r+b", buffering=0) as file:
                file.write(bytes(_SIZE))
                self._count = memoryview(mmap.mmap(descriptor, _SIZE)).cast("q")
            self.address = ray.get_runtime_context().get_node_id(), path

    def begin_call(self) -> None:
        self._count[0] += 1

    def close(self) -> None:
        if self.address is not None:
            _collect(self.address[1])


def request(ray: Any, address: Address) -> Any:
    """A reference to a dead actor's count, or to None if the file is gone."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(address[0], soft=False)
    task = ray.remote(_collect).options(num_cpus=0, max_retries=0, scheduling_strategy=there)
    return task.remote(address[1])


def _collect(path: str) -> int | None:
    try:
        with open(path, "rb") as file:
            os.unlink(path)
            return int.from_bytes(file.read(), sys.byteorder)
    except OSError:
        return None
