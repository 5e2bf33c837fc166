"""What a graph keeps for the streams that work in the background."""

import time
from typing import Protocol

from dflow._core.system import Deadline
from dflow.runtime.services.couriers import Couriers
from dflow.runtime.services.loop import OwnLoop
from dflow.runtime.services.threads import Threads

SOURCE_SECONDS = 0.25  # how long closing waits for sources that are in the middle of a read


class Background(Protocol):
    """What pulls a stream's sources, or what calls its `on_result`."""

    def finish(self, deadline: Deadline) -> bool:
        """The graph has drained: do what is left. False if time ran out."""

    def cancel(self) -> None:
        """The graph is closing. Waits for nothing."""


class StreamServices:
    def __init__(self, threads: Threads) -> None:
        self.couriers = Couriers(threads)
        self.loop = OwnLoop(threads)
        self.source_threads = Threads()  # a source may block for ever
        self.working: dict[Background, None] = {}  # each removes itself
        self._is_cancelled = False

    def add(self, part: Background) -> None:
        self.working[part] = None
        if self._is_cancelled:
            part.cancel()

    def finish(self, deadline: Deadline) -> bool:
        return all(each.finish(deadline) for each in self.working.copy())

    def cancel(self) -> None:
        self._is_cancelled = True
        for each in self.working.copy():
            each.cancel()

    def stop(self, deadline: float) -> None:
        self.couriers.stop()
        self.loop.stop()
        self.source_threads.join(min(deadline, time.monotonic() + SOURCE_SECONDS))
