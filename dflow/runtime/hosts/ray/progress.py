"""A file through which the graph reaches an actor that cannot answer, being dead or busy.

Several calls travel in one of Ray's, and Ray cannot say which was running when the actor died. Nor
does it pass word to a running call. So the actor maps a file among Ray's own files on its machine,
where a task can get at it. It holds the count of calls begun, a notice of cancellation, and the log
records and warnings that have yet to go with a reply.
"""

import contextlib
import mmap
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from dflow.transport.shared._memory import committed_file
from dflow.transport.workers._link import NOTICE_BYTES, Notice

Address = tuple[str, str]  # a Ray node's id, and a path there

_SIZE = 8  # of the count, which the notice follows
_REPORTS = _SIZE + NOTICE_BYTES  # where those begin


class Progress:
    """The actor's side. Where that file cannot be made, `address` is None."""

    def __init__(self) -> None:
        import ray

        self.address: Address | None = None
        self.number = 0  # of Ray's call in progress, as the graph counts them
        self.report_bytes = 0
        try:
            folder = ray._private.worker.global_worker.node.get_session_dir_path()
            descriptor, path = tempfile.mkstemp(prefix="dflow-progress-", dir=folder)
            self._map(descriptor)
            self.address = ray.get_runtime_context().get_node_id(), path
        except (AttributeError, OSError):
            self._map(committed_file("dflow-progress", 0))

    def _map(self, descriptor: int) -> None:
        os.write(descriptor, bytes(_REPORTS))
        self._descriptor = descriptor
        self._count = memoryview(mmap.mmap(descriptor, _SIZE)).cast("q")
        self.notice = Notice(descriptor, _SIZE)

    def running(self) -> int:
        return self.number

    def begin_call(self) -> None:
        self._count[0] += 1

    def add_report(self, data: bytes) -> None:
        offset, self.report_bytes = _REPORTS + self.report_bytes, self.report_bytes + len(data)
        os.pwrite(self._descriptor, data, offset)

    def take_reports(self) -> bytes:
        size, self.report_bytes = self.report_bytes, 0
        if not size:
            return b""
        data = os.pread(self._descriptor, size, _REPORTS)
        os.ftruncate(self._descriptor, _REPORTS)
        return data

    def close(self) -> None:
        if self.address is not None:
            _collect(self.address[1])


def request(ray: Any, address: Address) -> Any:
    """A reference to a dead actor's count and reports, which are 0 and none if the file is gone."""
    return _start_there(ray, address, _collect)


def salvage(ray: Any, address: Address, deliver: Callable[[bytes], None]) -> None:
    """Give a dead actor's reports to `deliver`: at once, or from another machine, if they come."""

    def on_done(future: Any) -> None:
        if future.exception() is None:
            deliver(future.result()[1])

    if address[0] == ray.get_runtime_context().get_node_id():
        deliver(_collect(address[1])[1])
    else:
        request(ray, address).future().add_done_callback(on_done)


def cancel(ray: Any, address: Address, number: int) -> None:
    """Post the number of one of Ray's calls on the actor's notice. Does not wait."""
    if address[0] == ray.get_runtime_context().get_node_id():
        _post(address[1], number)
    else:
        _start_there(ray, address, _post, number)


def _start_there(ray: Any, address: Address, function: Any, *args: object) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(address[0], soft=False)
    task = ray.remote(function).options(num_cpus=0, max_retries=0, scheduling_strategy=there)
    return task.remote(address[1], *args)


def _post(path: str, number: int) -> None:
    with contextlib.suppress(OSError), open(path, "r+b") as file:
        Notice(file.fileno(), _SIZE).post(number)


def _collect(path: str) -> tuple[int, bytes]:
    try:
        with open(path, "rb") as file:
            os.unlink(path)
            data = file.read()
    except OSError:
        return 0, b""
    return int.from_bytes(data[:_SIZE], sys.byteorder), data[_REPORTS:]
