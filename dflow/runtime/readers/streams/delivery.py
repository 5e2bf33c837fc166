"""Calls a stream's `on_result`: in order, one at a time, and never on a thread that others need."""

import contextlib
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from dflow._core.readers import ENDED, NOTHING, Channel
from dflow._core.system import Deadline
from dflow.errors import GraphClosed, GraphError, logger
from dflow.runtime.services.loop import Loop
from dflow.runtime.services.streams import StreamServices

if TYPE_CHECKING:
    from dflow.runtime.readers.streams.awaiting import Tasks

SLICE_SECONDS = 0.05

_current: ContextVar["Delivery | None"] = ContextVar("dflow delivery", default=None)


class Delivery:
    """An error, whether a node's, a source's or the callback's, is logged and calls `close`."""

    def __init__(
        self,
        callback: Callable[[Any], Any],
        services: StreamServices,
        tasks: Callable[[], "Tasks"],
        close: Callable[[], object],
    ) -> None:
        self._callback, self._services, self._close = callback, services, close
        self._context = copy_context()
        self._context.run(_current.set, self)
        self._turn = threading.Lock()
        self._ring: Callable[[], object] = _nothing  # has a courier come for the next results
        self._done: Future[None] = Future()
        self._done.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._error: BaseException | None = None
        self._is_excused = False  # the graph's close does not wait for it, nor cancel it
        self._loop: Loop | None = None
        self._task: Future[None] | None = None
        if _is_async(callback):
            self._tasks, self._loop = tasks(), services.loop.or_running()

    def start(self, channel: Channel) -> None:
        self._services.add(self)
        if self._loop is None:
            self._ring = partial(self._services.couriers.call_soon, partial(self._deliver, channel))
            self._ring()
            return
        try:
            self._task = self._context.run(self._loop.run, self._await_each(channel))
        except GraphClosed as error:
            self._fail(channel, error)
        else:
            self._task.add_done_callback(partial(self._conclude, channel))

    def _deliver(self, channel: Channel) -> None:
        with self._turn:
            if not self._done.done():
                self._context.run(self._call_each, channel)

    def _call_each(self, channel: Channel) -> None:
        take, callback, ring, me = channel.take, self._callback, self._ring, id(self)
        try:
            while (result := take(me, ring)) is not NOTHING:
                if result is ENDED:
                    self.stop(None)
                    return
                callback(result)
        except BaseException as error:
            self._fail(channel, error)

    async def _await_each(self, channel: Channel) -> None:
        try:
            while (result := await self._tasks.next()) is not ENDED:
                await self._callback(result)
        except Exception as error:
            self._fail(channel, error)

    def _conclude(self, channel: Channel, task: "Future[None]") -> None:
        if task.cancelled() or task.exception():
            self._fail(
                channel, GraphClosed(f"the on_result task of {channel.name!r} was cancelled")
            )
        self.stop(None)

    def _fail(self, channel: Channel, error: BaseException) -> None:
        if not isinstance(error, GraphClosed):
            logger().error("stream %r has stopped: %s", channel.name, error, exc_info=error)
        self._close()
        self.stop(error)

    def stop(self, error: BaseException | None) -> None:
        """No more calls will be made."""
        self._error = self._error or error
        self._services.working.pop(self, None)
        self._callback = self._ring = self._close = _nothing  # they make cycles
        self._context = copy_context()
        with contextlib.suppress(InvalidStateError):
            self._done.set_result(None)

    # Waiting for its end

    def wait(self) -> None:
        """Raises, once, what stopped it."""
        if self._holds_it_up() and not self._done.done():
            raise GraphError(
                "this would wait for an on_result that cannot run meanwhile; wait outside the "
                "callback, and on an event loop use `async with` or `async for`"
            )
        while not wait([self._done], SLICE_SECONDS).done:  # in slices, for Ctrl-C
            pass
        self._raise()

    async def ended(self) -> None:
        import asyncio

        await asyncio.wrap_future(self._done)
        self._raise()

    def _holds_it_up(self) -> bool:
        return _current.get() is self or (self._loop is not None and self._loop.is_running_here())

    def _raise(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error

    def finish(self, deadline: Deadline) -> bool:
        if (closer := _current.get()) is not None:
            closer._is_excused = True  # or two that close the graph would wait for each other
        self._is_excused |= self._holds_it_up()
        while not (self._is_excused or self._done.done()):
            if not deadline.left():
                return False
            wait([self._done], min(SLICE_SECONDS, deadline.left()))
        return True

    def cancel(self) -> None:
        if not (self._is_excused or self._done.done()):
            self._is_excused = True
            self._error = GraphClosed("the graph was closed before on_result had had every result")
            self._close()


def _is_async(callback: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(callback) or inspect.iscoroutinefunction(
        type(callback).__call__
    )


def _nothing(*arguments: object) -> None:
    pass
