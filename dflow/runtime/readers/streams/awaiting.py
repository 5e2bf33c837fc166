"""How asyncio tasks send to a stream, read it and drain it."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from dflow._core.readers import NOTHING, Channel, Sending
from dflow._core.system import Deadline
from dflow.errors import GraphError
from dflow.runtime.readers.streams.channels import LateChannel
from dflow.runtime.readers.tasks import time_out, waker_of

PATIENT_SECONDS = 2.0  # after which a sender that only its own reading could help is told so
IN_A_ROW = 32  # calls that need not wait, after which other tasks get a turn all the same


class Bell:
    """A channel's one listener, which wakes every task that waits."""

    def __init__(self) -> None:
        self.wakes: dict[Callable[[], object], None] = {}

    def __call__(self) -> None:
        for wake in self.wakes.copy():
            wake()


class Tasks:
    def __init__(self, opening: LateChannel) -> None:
        if opening.graph.plan.workers == 0:
            raise GraphError(
                "an event loop needs a thread to run the nodes, but workers=0; leave it unset"
            )
        self._opening, self._bell = opening, Bell()
        self._sent = self._read = 0  # since that last had to wait

    async def opened(self, timeout: float | None = None) -> Channel:
        if self._opening.channel is None and self._opening.error is None:
            woken, wake = _signal()
            self._opening.then(wake)
            if not await _within(woken, timeout):
                raise TimeoutError(f"no room within {timeout} s. {self._opening.graph.explain()}")
        return self._opening.get()

    async def send(self, inputs: tuple[object, ...], timeout: float | None) -> None:
        deadline = None if timeout is None else Deadline(timeout)
        channel = self._opening.channel or await self.opened(timeout)
        woken, wake = _signal()
        is_taken: Sending | bool | None = channel.offer(inputs, wake)
        if isinstance(is_taken, Sending):
            sending, self._sent = is_taken, 0
            try:
                if deadline is not None:
                    await _within(woken, deadline.left())
                else:
                    await _patiently(woken, partial(channel.lose_patience, _this_task()))
            finally:
                is_taken = sending.withdraw()
        if is_taken is None:
            raise TimeoutError(
                f"stream {channel.name!r} had no room within {timeout} s. "
                + self._opening.graph.explain()
            )
        if not is_taken:
            raise channel.refusal()
        await self._after_sending()

    async def pass_on(self, inputs: tuple[object, ...]) -> bool:
        """As `send`, for a source: it keeps its place if cancelled. False if it is not taken."""
        woken, wake = _signal()
        is_taken = self._opening.get().offer(inputs, wake)
        if isinstance(is_taken, Sending):
            await woken
            return bool(is_taken.withdraw())
        await self._after_sending()
        return is_taken

    async def _after_sending(self) -> None:
        self._sent += 1
        if self._sent >= IN_A_ROW:
            self._sent = 0
            await asyncio.sleep(0)

    async def next(self) -> Any:
        """The next result, or ENDED. No result is lost if it is cancelled."""
        channel = self._opening.channel or await self.opened()
        self._read += 1
        if self._read >= IN_A_ROW:
            self._read = 0
            await asyncio.sleep(0)
        task = _this_task()
        result = channel.take(task, None)
        if result is NOTHING:
            self._read = 0
            result = await self._until(channel.take, task, NOTHING)
        return result

    async def drain(self) -> bool:
        channel = self._opening.channel or await self.opened()
        return bool(await self._until(channel.begin_drain, _this_task(), None))

    async def _until(self, look: Callable[[int, Bell], Any], task: int, not_yet: object) -> Any:
        while True:
            woken, wake = _signal()
            self._bell.wakes[wake] = None
            try:
                if (found := look(task, self._bell)) is not not_yet:
                    return found
                await woken
            finally:
                del self._bell.wakes[wake]


def _this_task() -> int:
    return id(asyncio.current_task())


def _signal() -> "tuple[asyncio.Future[bool], Callable[[], object]]":
    """A future, and the function with which any thread can end it."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    return woken, partial(waker_of(loop).wake, woken)


async def _within(woken: "asyncio.Future[bool]", timeout: float | None) -> bool:
    if timeout is None:
        return await woken
    timer = woken.get_loop().call_later(timeout, time_out, woken)
    try:
        return await woken
    finally:
        timer.cancel()


async def _patiently(woken: "asyncio.Future[bool]", lose_patience: Callable[[], object]) -> None:
    later = partial(woken.get_loop().call_later, PATIENT_SECONDS)
    timer: asyncio.TimerHandle

    def again() -> None:
        nonlocal timer
        timer = later(again)
        lose_patience()

    timer = later(again)
    try:
        await woken
    finally:
        timer.cancel()
