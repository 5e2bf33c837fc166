"""What a graph keeps for the streams that work in the background."""

import time
from typing import TYPE_CHECKING, Protocol

from dflow._core.system import Deadline
from dflow.errors import logger
from dflow.runtime.services.couriers import Couriers
from dflow.runtime.services.loop import OwnLoop
from dflow.runtime.services.threads import Threads

if TYPE_CHECKING:
    from concurrent.futures import Future

SOURCE_SECONDS = 0.25  # how long closing waits for sources that are in the middle of a read
RECORDING_SECONDS = 30  # and for a disk to take the rest of a recording
SLICE_SECONDS = 0.05
LOOKS = 3  # in a row, since the streams are not all looked at in one instant


class Background(Protocol):
    def cancel(self) -> None:
        """The graph is closing. Waits for nothing."""


class Deliverer(Background, Protocol):
    """What calls a stream's `on_result`."""

    name: str | int
    has_list: bool  # its stream's sources are in memory, and so come to an end
    done: "Future[None]"

    def can_be_waited_for(self) -> bool:
        """By this thread, which is closing the graph."""

    def needs_a_reader(self) -> bool:
        """Whether only the reading of another stream could give it more to do."""


class Recorder(Protocol):
    def wait(self, timeout: float | None) -> None:
        """Record no more, and wait until the file is complete."""


class StreamServices:
    def __init__(self, threads: Threads, loop: OwnLoop) -> None:
        self.couriers = Couriers(threads)
        self.threads, self.loop = threads, loop
        self.source_threads = Threads()  # a source may block for ever
        self.pumps: dict[Background, None] = {}  # each adds and removes itself
        self.deliverers: dict[Deliverer, None] = {}  # likewise
        self.recorders: dict[Recorder, None] = {}  # likewise
        self.some_await_the_start = False
        self.is_cancelled = False  # whoever adds itself must then look at this

    def finish_lists(self, deadline: Deadline) -> bool:
        """Before input is refused, which would cut them at random. False if time ran out."""
        return self._wait([each for each in self.deliverers.copy() if each.has_list], deadline)

    def finish(self, deadline: Deadline) -> bool:
        """The graph has drained: do what is left. False if time ran out."""
        for pump in self.pumps.copy():
            pump.cancel()
        if not self._wait(list(self.deliverers.copy()), deadline):
            return False
        for each in self.deliverers.copy():
            if each.can_be_waited_for():
                logger().warning(
                    "the rest of stream %r is cancelled, since it waits for an instance that "
                    "another stream's unread generator keeps",
                    each.name,
                )
        return True

    def _wait(self, deliverers: list[Deliverer], deadline: Deadline) -> bool:
        looks = 0
        while deliverers := [each for each in deliverers if each.can_be_waited_for()]:
            from concurrent.futures import wait

            looks = looks + 1 if all(each.needs_a_reader() for each in deliverers) else 0
            if looks == LOOKS:
                break
            if not deadline.left():
                return False
            wait([each.done for each in deliverers], min(SLICE_SECONDS, deadline.left()))
        return True

    def cancel(self) -> None:
        self.is_cancelled = True
        for each in (*self.pumps.copy(), *self.deliverers.copy()):
            each.cancel()

    def stop(self, deadline: float) -> None:
        self.couriers.stop()
        for recorder in self.recorders.copy():
            recorder.wait(RECORDING_SECONDS if deadline else 0)
        self.source_threads.join(min(deadline, time.monotonic() + SOURCE_SECONDS))
