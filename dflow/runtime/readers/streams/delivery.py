"""Calls a stream's `on_result`: in order, one at a time, and never on a thread that others need."""

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextvars import Context, ContextVar, copy_context
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from dflow._core.readers import ENDED, NOTHING, Channel
from dflow.errors import GraphClosed, GraphError, OptionError, logger
from dflow.runtime.services.streams import SLICE_SECONDS, StreamServices

if TYPE_CHECKING:
    from dflow.runtime.readers.streams.awaiting import Tasks

WAITS_FOR_ITSELF = (
    "this would wait for an on_result that cannot run meanwhile; wait outside the callback, and on "
    "an event loop use `async with` or `async for`"
)

_current: ContextVar["Delivery | None"] = ContextVar("dflow delivery", default=None)


class Delivery:
    """An error, whether a node's, a source's or the callback's, is logged and calls `close`.

    Couriers make the calls. From the first that gives a coroutine, a task does.
    """

    def __init__(
        self,
        name: str | int,
        callback: Callable[[Any], Any],
        services: StreamServices,
        tasks: Callable[[], "Tasks"],
        close: Callable[[], object],
        *,
        has_list: bool,
    ) -> None:
        if _is(inspect.isgeneratorfunction, callback) or _is(inspect.isasyncgenfunction, callback):
            raise OptionError("on_result must not yield, since nothing would iterate over it")
        self.name, self.has_list = name, has_list
        self._callback, self._services, self._tasks, self._close = callback, services, tasks, close
        self._context = copy_context()
        self._context.run(_current.set, self)
        self._turn = threading.Lock()
        self._ring: Callable[[], object] = _nothing  # has a courier come for the next results
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._channel: Channel | None = None
        self._error: BaseException | None = None
        self._reader = id(self)  # or whoever waits for its end, and so reads no other stream
        self._is_calling = False
        self._is_excused = False  # the graph's close does not wait for it, nor cancel it
        self._is_async = _is(inspect.iscoroutinefunction, callback)
        self._loop = services.loop.or_running()
        self._task: Future[None] | None = None

    def start(self, channel: Channel) -> None:
        self._channel = channel
        self._services.deliverers[self] = None
        if self._services.is_cancelled:
            self.cancel()
        if self._is_async:
            self._context.run(self._start_task, channel, None)
        else:
            self._ring = partial(self._services.couriers.call_soon, partial(self._deliver, channel))
            self._ring()

    def _deliver(self, channel: Channel) -> None:
        with self._turn:
            if not (self._is_async or self.done.done()):
                self._context.run(self._call_each, channel)

    def _call_each(self, channel: Channel) -> None:
        take, callback, ring = channel.take, self._callback, self._ring
        channel.calling_back = threading.get_ident()
        try:
            while (result := take(self._reader, ring)) is not NOTHING:
                if result is ENDED:
                    self.stop(None)
                    return
                self._is_calling = True
                if type(answer := callback(result)) is CoroutineType:
                    self._is_async = True
                    self._start_task(channel, answer)
                    return
                self._is_calling = False
            channel.calling_back = 0
        except BaseException as error:
            self._fail(error)

    def _start_task(self, channel: Channel, first: "CoroutineType[Any, Any, Any] | None") -> None:
        try:
            self._task = self._loop.run(self._await_each(channel, self._tasks(), first))
        except GraphClosed as error:
            self._fail(error)
        else:
            self._task.add_done_callback(self._conclude)

    async def _await_each(self, channel: Channel, tasks: "Tasks", answer: object) -> None:
        from dflow.runtime.readers.streams.awaiting import this_task

        channel.calling_back = this_task()
        try:
            while True:
                if isinstance(answer, Awaitable):
                    await answer
                self._is_calling, answer = False, None
                if (result := await tasks.next(lambda: self._reader)) is ENDED:
                    return
                self._is_calling = True
                answer = self._callback(result)
        except Exception as error:
            self._fail(error)

    def _conclude(self, task: "Future[None]") -> None:
        if task.cancelled():
            self._fail(GraphClosed(f"the on_result task of {self.name!r} was cancelled"))
        elif (error := task.exception()) is not None:
            self._fail(error)
        self.stop(None)

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, GraphClosed) or self._is_the_callback_s(error):
            logger().error("stream %r has stopped: %s", self.name, error, exc_info=error)
        self._close()
        self.stop(error)

    def _is_the_callback_s(self, error: GraphClosed) -> bool:
        """It has used some other stream or graph that is closed."""
        is_raised = self._is_calling and error.__traceback__ is not None
        return is_raised and not self._services.is_cancelled

    def stop(self, error: BaseException | None) -> None:
        """No more calls will be made."""
        self._error = self._error or error
        self._services.deliverers.pop(self, None)
        self._callback = self._ring = self._close = _nothing  # they make cycles
        self._tasks, self._context = _nothing, Context()
        with contextlib.suppress(InvalidStateError):
            self.done.set_result(None)

    # Waiting for its end

    def wait(self) -> None:
        """Raises, once, what stopped it."""
        with self._waited_for_by(threading.get_ident()):
            while not self._has_ended():  # in slices, for Ctrl-C
                if self._holds_it_up():
                    raise GraphError(WAITS_FOR_ITSELF)
                wait([self.done], SLICE_SECONDS)

    async def ended(self) -> None:
        import asyncio

        from dflow.runtime.readers.streams.awaiting import this_task

        task, channel = this_task(), self._channel
        with self._waited_for_by(task):
            caller = 0 if channel is None or self._has_ended() else channel.calling_back
            if caller in (task, threading.get_ident()):
                raise GraphError(WAITS_FOR_ITSELF)
            await asyncio.wrap_future(self.done)

    @contextlib.contextmanager
    def _waited_for_by(self, waiter: int) -> Iterator[None]:
        if self._channel is not None:
            self._channel.check()
        self._reader = waiter
        try:
            yield
        finally:
            self._reader = id(self)
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _has_ended(self) -> bool:
        if self._task is not None and self._loop.has_closed() and not self.done.done():
            self._fail(GraphError("its event loop was closed while on_result had more to do"))
        return self.done.done()

    def _holds_it_up(self) -> bool:
        return _current.get() is self or (self._is_async and self._loop.needs_this_thread())

    # For the graph's close

    def can_be_waited_for(self) -> bool:
        if (closer := _current.get()) is not None and closer._services is self._services:
            closer._is_excused = True  # or two that close the graph would wait for each other
        if self._has_ended():
            return False
        self._is_excused |= self._holds_it_up()
        return not self._is_excused

    def needs_a_reader(self) -> bool:
        channel = self._channel
        return channel is not None and channel.is_behind_paused() and not self._is_calling

    def cancel(self) -> None:
        if not (self._is_excused or self.done.done()):
            self._is_excused = True
            self._error = GraphClosed("the graph was closed before on_result had had every result")
            self._close()


def _is(kind: Callable[[Any], bool], callback: Callable[..., Any]) -> bool:
    return kind(callback) or kind(type(callback).__call__)


def _nothing(*arguments: object) -> Any:
    pass
