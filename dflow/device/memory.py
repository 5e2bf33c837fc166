"""The device's memory: how much is in use, and the contents of one tensor."""

import threading
from typing import Any

from numpy.typing import NDArray

from dflow.device.errors import OperationError, UnknownError
from dflow.device.faults import Faults


class Memory:
    """Counts bytes as of the end of the queue, which is where a new allocation takes effect."""

    def __init__(self, capacity: int, faults: Faults) -> None:
        self.capacity = capacity
        self.used = 0
        self._faults = faults
        self._lock = threading.RLock()  # a finalizer may release while this thread reserves

    def reserve(self, nbytes: int, what: object) -> None:
        if self._faults.armed and self._faults.due("out_of_memory"):
            raise UnknownError(
                f"out of device memory (injected) for the {nbytes:,} bytes of {what}"
            )
        with self._lock:
            free = self.capacity - self.used
            if nbytes <= free:
                self.used += nbytes
                return
        raise UnknownError(
            f"out of device memory: {what} needs {nbytes:,} bytes, and {free:,} of the device's "
            f"{self.capacity:,} are free; destroy tensors or graphs, or use a larger profile"
        )

    def release(self, nbytes: int) -> None:
        with self._lock:
            self.used -= nbytes


class Reservation:
    """Bytes that count as used until `release`, or until this object is collected."""

    __slots__ = ("_held",)

    def __init__(self, memory: Memory, nbytes: int, what: object) -> None:
        self._held: list[tuple[Memory, int]] = []
        memory.reserve(nbytes, what)
        self._held.append((memory, nbytes))

    def release(self) -> None:
        try:
            memory, nbytes = self._held.pop()  # atomic, so only one caller gives them back
        except IndexError:
            return
        memory.release(nbytes)

    __del__ = release


class Storage:
    """A tensor's contents. Queued work holds this, so it outlives a destroyed tensor.

    Work on the timeline replaces `data` instead of copying into it, except where `pinned`.
    """

    __slots__ = ("borrowers", "data", "failure", "pinned")

    def __init__(self, data: NDArray[Any], *, pinned: bool = False) -> None:
        self.data = data
        self.pinned = pinned
        self.failure: str | None = None  # why the last dispatch that wrote here failed
        self.borrowers: list[int] = []  # the threads that hold an export

    def store(self, data: NDArray[Any]) -> None:
        if self.pinned:
            self.data[...] = data
        else:
            self.data = data
        self.failure = None

    def load(self) -> NDArray[Any]:
        if self.failure is not None:
            raise OperationError(f"the tensor has no valid contents: {self.failure}")
        return self.data
