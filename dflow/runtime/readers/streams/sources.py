"""Pulls a stream's sources, so that a result never waits for the next input."""

import contextlib
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from dflow._core.readers import Channel, Route, Sending
from dflow.errors import GraphClosed, NodeError, OptionError
from dflow.runtime.readers.maps import IN_MEMORY
from dflow.runtime.readers.streams.routes import Routes
from dflow.runtime.services.streams import StreamServices

if TYPE_CHECKING:
    from concurrent.futures import Future

    from dflow.runtime.readers.streams.awaiting import Tasks

IN_ONE_GO = 128  # inputs from memory, after which other errands get a turn

Row = tuple[object, ...]

_END = object()


def pump_for(
    sources: Sequence[Any], routes: Routes, services: StreamServices, tasks: Callable[[], "Tasks"]
) -> "Pump":
    """The sources are zipped, except that those which are paired by time keep their own pace."""
    if not routes.paced:
        return _zipping(dict(enumerate(sources)), None, services, tasks)
    pumps = [
        _zipping({port: sources[port] for port in route.ports}, route, services, tasks)
        for route in (routes.rest, *routes.paced)
    ]
    return Pumps(services, pumps)


def _zipping(
    by_port: Mapping[int, Any],
    route: Route | None,
    services: StreamServices,
    tasks: Callable[[], "Tasks"],
) -> "Pump":
    iterators, sources = [_iterator(*each) for each in by_port.items()], by_port.values()
    is_async = [isinstance(source, AsyncIterable) for source in sources]
    in_memory = [type(source) in (*IN_MEMORY, range) for source in sources]
    if all(in_memory):
        return MemoryPump(services, route, zip(*iterators, strict=False))
    if not any(is_async):
        return ThreadPump(services, route, zip(*iterators, strict=False))
    if all(map(max, is_async, in_memory)):
        return TaskPump(services, route, iterators, tasks())
    return MixedPump(services, route, iterators)


def _iterator(number: int, source: Any) -> Any:
    if isinstance(source, AsyncIterable):
        return aiter(source)
    if not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
        mend = "call it first" if callable(source) else "to give single values, use send"
        raise OptionError(f"source {number} must be iterable, not {type(source).__name__}; {mend}")
    return iter(source)


class Pump:
    """It runs in a copy of the context that it was made in, and ends the stream when it ends.

    With a `route` it feeds only those inputs. If they are side inputs it ends only them, and
    otherwise the side inputs go on for as long as they are needed.
    """

    is_finite = False

    def __init__(self, services: StreamServices, route: Route | None) -> None:
        self._services, self._route, self._context = services, route, copy_context()
        self._stopped = False

    def start(self, channel: Channel) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        """Pull no more. Waits for nothing."""
        self._stopped = True

    def _register(self) -> None:
        self._services.pumps[self] = None
        if self._services.is_cancelled:
            self.cancel()

    def _end(self, channel: Channel, error: BaseException | None, was_refused: bool) -> None:
        self._services.pumps.pop(self, None)
        if was_refused and isinstance(loss := channel.refusal(), NodeError):
            error = loss
        if isinstance(error, StopIteration | StopAsyncIteration):
            error = None
        if self._stopped and isinstance(error, GraphClosed):
            error = None
        if self._route is None or not self._route.is_side:
            channel.end(error, awaits_sides=self._route is not None and not self._stopped)
        elif error is not None:
            channel.end(error)
        else:
            for port in self._route.ports:
                channel.end_side(port)


class Pumps(Pump):
    def __init__(self, services: StreamServices, pumps: Sequence[Pump]) -> None:
        super().__init__(services, None)
        self._pumps, self.is_finite = pumps, all(pump.is_finite for pump in pumps)

    def start(self, channel: Channel) -> None:
        for pump in self._pumps:
            pump.start(channel)

    def cancel(self) -> None:
        for pump in self._pumps:
            pump.cancel()


class MemoryPump(Pump):
    """For lists and the like, which cannot block, and so need no thread."""

    is_finite = True

    def __init__(self, services: StreamServices, route: Route | None, rows: Iterator[Row]) -> None:
        super().__init__(services, route)
        self._rows, self._turn = rows, threading.Lock()

    def start(self, channel: Channel) -> None:
        with self._turn:
            self._context.run(self._fill, channel)

    def _fill(self, channel: Channel) -> None:
        go_on = partial(self._services.couriers.call_soon, partial(self.start, channel))
        count = 0
        try:
            for row in islice(self._rows, IN_ONE_GO):
                count += 1
                if isinstance(is_taken := channel.offer(row, go_on, 0, self._route), Sending):
                    return
                if not is_taken:
                    self._end(channel, None, was_refused=True)
                    return
        except Exception as error:
            self._end(channel, error, was_refused=False)
            return
        if count == IN_ONE_GO:
            go_on()
        else:
            self._end(channel, None, was_refused=False)


class ThreadPump(Pump):
    """For iterators that may block. They stay on one thread, which also drops them."""

    def __init__(self, services: StreamServices, route: Route | None, rows: Iterator[Row]) -> None:
        super().__init__(services, route)
        self._rows: Iterator[Row] | None = rows

    def start(self, channel: Channel) -> None:
        self._register()
        pull = partial(self._context.run, self._pull, channel)
        self._services.source_threads.start(f"source of {channel.name}", pull)

    def _pull(self, channel: Channel) -> None:
        try:
            is_taken = self._send_all(channel)
        except BaseException as error:
            self._end(channel, error, was_refused=False)
        else:
            self._end(channel, None, was_refused=not is_taken)

    def _send_all(self, channel: Channel) -> bool:
        """False if the stream has taken no more."""
        rows, self._rows = self._rows, None
        assert rows is not None
        is_taken = True
        while is_taken and not self._stopped:
            is_taken = channel.send(next(rows), self._route)
        return is_taken


class TaskPump(Pump):
    """For async iterators, on the loop that opened the stream, or else on the graph's."""

    def __init__(
        self, services: StreamServices, route: Route | None, iterators: list[Any], tasks: "Tasks"
    ) -> None:
        super().__init__(services, route)
        self._iterators, self._tasks = iterators, tasks
        self._loop = services.loop.or_running()
        self._pulling: Future[None] | None = None

    def start(self, channel: Channel) -> None:
        channel.source_thread = self._loop.thread
        self._register()
        self._pulling = self._context.run(self._loop.run, self._pull(channel))
        self._pulling.add_done_callback(partial(self._conclude, channel))
        if self._stopped:
            self.cancel()

    async def _pull(self, channel: Channel) -> None:
        iterators, self._iterators = self._iterators, []
        is_taken = True
        try:
            while is_taken and not self._stopped:
                is_taken = await self._tasks.pass_on(await _next_row(iterators), self._route)
        except Exception as error:
            self._end(channel, error, was_refused=False)
        else:
            self._end(channel, None, was_refused=not is_taken)
        finally:
            iterators.clear()  # a cancelled task keeps its frames

    def _conclude(self, channel: Channel, pulling: "Future[None]") -> None:
        """Also for a task that was cancelled before it began."""
        self._iterators = []
        cut = GraphClosed(f"the task that pulls the sources of {channel.name!r} was cancelled")
        error = cut if pulling.cancelled() else pulling.exception()
        if error is not None and not self._stopped:
            self._end(channel, error, was_refused=False)

    def cancel(self) -> None:
        super().cancel()
        self._services.pumps.pop(self, None)
        if self._pulling is not None:
            self._loop.cancel(self._pulling)


async def _next_row(iterators: list[Any]) -> Row:
    row = []
    for each in iterators:
        value = await anext(each, _END) if hasattr(each, "__anext__") else next(each, _END)
        if value is _END:
            raise StopAsyncIteration
        row.append(value)
    return tuple(row)


class MixedPump(ThreadPump):
    """For iterators that may block beside async ones, which its thread awaits on their loop."""

    def __init__(self, services: StreamServices, route: Route | None, iterators: list[Any]) -> None:
        self._loop = services.loop.or_running()
        self._awaited: Future[object] | None = None
        plain = [self._plain(it) if hasattr(it, "__anext__") else it for it in iterators]
        super().__init__(services, route, zip(*plain, strict=False))

    def start(self, channel: Channel) -> None:
        channel.source_thread = self._loop.thread
        super().start(channel)

    def _plain(self, iterator: AsyncIterator[object]) -> Iterator[object]:
        from concurrent.futures import CancelledError

        async def following() -> object:
            return await anext(iterator)

        with contextlib.suppress(StopAsyncIteration):
            while not self._stopped:
                self._awaited = self._loop.run(following())
                if self._stopped:
                    self.cancel()
                try:
                    yield self._awaited.result()
                except CancelledError:
                    if not self._stopped:
                        raise

    def cancel(self) -> None:
        super().cancel()
        if self._awaited is not None:
            self._loop.cancel(self._awaited)
