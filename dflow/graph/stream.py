"""Stream: the user's handle on one of a graph's streams."""

from typing import TYPE_CHECKING, Any

from dflow._core.readers import ENDED, StreamDoors
from dflow.errors import GraphError

if TYPE_CHECKING:
    from typing_extensions import Self

    from dflow.graph.nodes import FlowData
    from dflow.plan.stats import GraphStats
    from dflow.runtime.readers.streams.session import Session


class Stream(StreamDoors):
    """What `graph.stream()` gives. Any thread or task may call any of its methods.

    Leaving `with` or `async with` ends it and waits for its work; an exception there closes it, and
    so does dropping it. `send`, `send_to`, `receive` and iteration come from the base class.
    """

    _session: "Session"  # all that the background refers to, so that this can be dropped
    _graph: object

    def __new__(cls) -> "Self":
        raise TypeError("open a stream with graph.stream()")

    @classmethod
    def _of(cls, session: "Session", graph: object) -> "Self":
        stream = StreamDoors.__new__(cls)
        stream._session, stream._graph = session, graph
        if session.opening.channel is not None:
            stream._open(None)
        return stream

    @property
    def name(self) -> str | int:
        """What `current_stream` gives in a node."""
        return self._session.opening.name

    def _open(self, timeout: float | None) -> float | None:
        session = self._session
        channel, timeout = session.opening.wait(timeout)
        self._connect(channel, session.pump is None, session.delivery is None)
        return timeout

    # Sending

    def _open_to_send(self, timeout: float | None) -> float | None:
        self._check_sendable()
        return self._open(timeout)

    def _check_sendable(self) -> None:
        if self._session.pump is not None:
            raise GraphError(f"stream {self.name!r} pulls from its sources, so it takes no send")

    async def asend(
        self, *inputs: object, time: int | None = None, timeout: float | None = None
    ) -> None:
        """As `send`, for asyncio. If it is cancelled as it waits, nothing is sent."""
        self._check_sendable()
        await self._session.tasks.send(inputs, None, time, timeout)

    async def asend_to(
        self,
        input: "FlowData | str | int",
        value: object,
        *,
        time: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """As `send_to`, for asyncio."""
        self._check_sendable()
        route = self._session.opening.graph.routes.to[input]
        await self._session.tasks.send((value,), route, time, timeout)

    # Reading

    def _open_to_receive(self, timeout: float | None) -> float | None:
        if self._session.delivery is not None:
            raise GraphError(
                f"stream {self.name!r} gives its results to on_result, so there are none to "
                "receive; iterate over it to wait for its end"
            )
        return self._open(timeout)

    def _iterate(self) -> None:
        if self._session.delivery is None:
            self._open(None)
        else:
            self._session.delivery.wait()
            self._session.finish_recording()

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> Any:
        session = self._session
        if session.delivery is not None:
            await session.delivery.ended()
        elif (result := await session.tasks.next()) is not ENDED:
            return result
        await session.afinish_recording()
        raise StopAsyncIteration

    def stats(self) -> "GraphStats":
        """The graph's counts, for this stream alone. It has its share of a batch's time."""
        return self._session.stats()

    # Ending

    def end(self) -> None:
        """No more input: windows flush, the rest is delivered, and state is freed. Never blocks."""
        self._session.end()

    def interrupt(self) -> None:
        """Discard all that was sent and all that is unread, and carry on. Never blocks.

        Its generators are closed, its windows emptied, and a model's run that serves nobody else is
        aborted. Its nodes keep their state.
        """
        self._session.interrupt()

    def close(self) -> None:
        """Cancel its work, discard what is unread, and free its state. Never blocks."""
        self._session.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        if kind is None:
            self._session.drain()
        else:
            self._session.close()
        self._session.finish_recording(raises=kind is None)

    async def __aenter__(self) -> "Self":
        try:
            await self._session.tasks.opened()
        except BaseException:
            self._session.close()
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: object
    ) -> None:
        if kind is None:
            await self._session.adrain()
        else:
            self._session.close()
        await self._session.afinish_recording(raises=kind is None)

    def __del__(self) -> None:
        self._session.abandon()

    def __repr__(self) -> str:
        return f"<Stream {self.name!r}>"
