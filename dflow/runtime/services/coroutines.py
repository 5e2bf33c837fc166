"""Runs the jobs of a graph's async nodes on its event loop."""

import asyncio
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextvars import Context
from types import FrameType

from dflow._core.engine import Doorbell, Scheduler, Stage
from dflow._core.engine.outcomes import overrun
from dflow._core.runners import Driver, Station
from dflow.errors import logger
from dflow.runtime.services.loop import OwnLoop


class Coroutines:
    """The core's `Station`, and what that needs of asyncio."""

    loop: asyncio.AbstractEventLoop
    new_driver = Driver
    overrun = staticmethod(overrun)

    def __init__(self, own_loop: OwnLoop) -> None:
        self.doorbell = Doorbell()
        self._own_loop = own_loop
        self._station: Station | None = None
        self._abandoned: set[asyncio.Task[None]] = set()  # the loop refers to them only weakly

    def start(self, scheduler: Scheduler, limits: Mapping[Stage, float | None]) -> None:
        """`limits` has each async stage, and its `call_timeout`. Does not wait."""
        station = self._station = Station(scheduler, self.doorbell, dict(limits), self)
        self._own_loop.at_end(self._close)
        Context().run(self._own_loop.run, self._open(station))

    def abort(self, stage: Stage, instance: int, is_forsaken: Callable[[], bool]) -> None:
        """From any thread. The station asks for itself, when it comes to that."""
        if (station := self._station) is not None:
            self._own_loop.call_soon(station.abort, stage, instance)

    async def _open(self, station: Station) -> None:
        self.loop = asyncio.get_running_loop()
        self.loop.add_reader(station.open(), station.answer)

    def _close(self) -> None:
        station, self._station = self._station, None
        assert station is not None
        station.close()

    def spawn(self, driver: Driver) -> "asyncio.Task[None]":
        task = asyncio.Task(_run(driver), loop=self.loop)  # a task factory might start it at once
        task.add_done_callback(driver.ended)
        return task

    def abandon(self, node: str, task: "asyncio.Task[None]", coroutine: object) -> None:
        self._abandoned.add(task)
        task.add_done_callback(self._abandoned.discard)
        stack = traceback.StackSummary.extract((f, f.f_lineno) for f in _frames(coroutine))
        logger().warning(
            "node %r abandons a call that has overrun, and goes on though it was cancelled:\n%s",
            node,
            "".join(stack.format()).rstrip(),
        )


async def _run(driver: Driver) -> None:
    """Libraries look into a task's coroutine, and expect one of Python's own."""
    await driver


def _frames(coroutine: object) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)
