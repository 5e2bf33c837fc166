"""How asyncio tasks send to a stream, read it and drain it."""

import asyncio
import itertools
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from dflow._core.readers import NOTHING, Channel, Route, Sending
from dflow._core.system import Deadline
from dflow.errors import GraphError
from dflow.runtime.readers.streams.channels import LateChannel
from dflow.runtime.readers.tasks import waker_of

PATIENT_SECONDS = 2.0  # after which a sender that only its own reading could help is told so
IN_A_ROW = 32  # calls that need not wait, after which other tasks get a turn all the same

_numbers: "weakref.WeakKeyDictionary[asyncio.Task[Any], int]" = weakref.WeakKeyDictionary()
_unused_numbers = itertools.count(1)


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
        self._last_reader: Callable[[], asyncio.Task[Any] | None] = lambda: None  # held weakly
        self._its_number = self._last_sender = 0

    async def opened(self, timeout: float | None = None) -> Channel:
        if self._opening.channel is None and self._opening.error is None:
            woken, wake = _signal()
            self._opening.then(wake)
            if not await _within(woken, timeout):
                raise self._opening.graph.timeout_error(f"no room within {timeout} s")
        return self._opening.get()

    async def send(
        self,
        inputs: tuple[object, ...],
        route: Route | None,
        time: int | None,
        timeout: float | None,
    ) -> None:
        deadline = None if timeout is None else Deadline(timeout)
        channel = self._opening.channel or await self.opened(timeout)
        await self._take_turns()  # first, so that a cancellation here sends nothing
        woken, wake = _signal()
        is_taken: Sending | bool | None = channel.offer(inputs, wake, self._sender(), route, time)
        if isinstance(is_taken, Sending):
            sending, self._sent = is_taken, 0
            try:
                channel.check()
                if deadline is not None:
                    await _within(woken, deadline.left())
                else:
                    while not await _within(woken, PATIENT_SECONDS):
                        channel.lose_patience(self._sender())
            finally:
                is_taken = sending.withdraw()
        if is_taken is None:
            raise self._opening.graph.timeout_error(
                f"stream {channel.name!r} had no room within {timeout} s"
            )
        if not is_taken:
            raise channel.refusal()

    def _sender(self) -> int:
        """A reader that has finished, as `wait_for`'s task has, is taken to have read for this."""
        reader = self._last_reader()
        has_finished = reader is None or reader.done()
        return (has_finished and self._its_number) or this_task()

    async def pass_on(self, inputs: tuple[object, ...], route: Route | None) -> bool:
        """As `send`, for a source: it keeps its place if cancelled. False if it is not taken."""
        woken, wake = _signal()
        is_taken = self._opening.get().offer(inputs, wake, 0, route)
        if isinstance(is_taken, Sending):
            await woken
            return bool(is_taken.withdraw())
        await self._take_turns()
        return is_taken

    async def _take_turns(self) -> None:
        task = this_task()  # only one that has kept the loop loses its place
        self._sent, self._last_sender = self._sent + 1 if task == self._last_sender else 0, task
        if self._sent >= IN_A_ROW:
            self._sent = 0
            await asyncio.sleep(0)

    async def next(self, reader: Callable[[], int] | None = None) -> Any:
        """The next result, or ENDED. No result is lost if it is cancelled."""
        channel = self._opening.channel or await self.opened()
        self._read += 1
        if self._read >= IN_A_ROW:
            self._read = 0
            await asyncio.sleep(0)
        reader = reader or self._reader
        result = channel.take(reader(), None)
        if result is NOTHING:
            self._read = 0
            channel.check()
            result = await self._until(channel.take, reader, NOTHING)
        return result

    def _reader(self) -> int:
        task = asyncio.current_task()
        if task is not None and self._last_reader() is not task:
            self._last_reader, self._its_number = weakref.ref(task), this_task()
        return self._its_number

    async def drain(self) -> bool:
        channel = self._opening.channel or await self.opened()
        return bool(await self._until(channel.begin_drain, this_task, None))

    async def _until(
        self, look: Callable[[int, Bell], Any], task: Callable[[], int], not_yet: object
    ) -> Any:
        while True:
            woken, wake = _signal()
            self._bell.wakes[wake] = None
            try:
                if (found := look(task(), self._bell)) is not not_yet:
                    return found
                await woken
            finally:
                del self._bell.wakes[wake]


def this_task() -> int:
    """Its number. An `id` would not do, since the next task often has the same."""
    task = asyncio.current_task()
    assert task is not None
    return _numbers.get(task) or _numbers.setdefault(task, next(_unused_numbers))


def _signal() -> "tuple[asyncio.Future[bool], Callable[[], object]]":
    """A future, and the function with which any thread can end it."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    return woken, partial(waker_of(loop).wake, woken)


async def _within(woken: "asyncio.Future[bool]", timeout: float | None) -> bool:
    """Whether it has ended. If not, it can be waited for again."""
    await asyncio.wait([woken], timeout=timeout)
    return woken.done()
