"""Keeps a process alive for one remote instance, and decides what a crash costs."""

import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from dflow._core.data import FlowInfo
from dflow._core.engine import current_identity, current_stream
from dflow._core.engine.outcomes import InstanceLost, summary
from dflow._core.runners import retire_instance
from dflow.errors import GraphClosed, TransportError, logger
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import ModelBody
from dflow.profiler import hooks
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.remote.situations import situated
from dflow.runtime.hosts.remote.traced import watched
from dflow.runtime.instances.base import Instance, Seat
from dflow.transport.worker import WorkerDied

# How long a cancelled call may go on before its process is killed. Less than the engine waits.
PATIENCE_SECONDS = 1.5


class Peer(Protocol):
    """A process that holds a `Resident`. A dead one raises WorkerDied."""

    @property
    def copied_bytes(self) -> int: ...
    def wait_ready(self) -> None: ...
    def call(self, op: int, header: FlowInfo | None, args: tuple[Any, ...], /) -> Any: ...
    def close(self) -> None: ...
    def kill(self) -> None: ...


class Crash(TransportError):
    """A process died with a message in hand."""


class Supervisor(Instance):
    """A host supplies `start_peer`.

    The scheduler keeps results in order. All that is needed here is that a call ends only when its
    message has been run, here or by a sibling, or has failed.
    """

    make_object: Callable[["Supervisor"], Instance]

    def __init__(self, seat: Seat, context: HostContext) -> None:
        super().__init__(())
        self._node, self._index = seat.node, seat.identity[1]
        self._losses, self._adopted = context.losses, context.adopted
        self._is_batched = isinstance(seat.node.options.batch, DynamicBatch)
        self.peer: Peer | None = None  # as soon as it is started
        self.handler: Callable[..., Any] | None = None  # answers the call in progress
        self._turn = threading.Lock()  # siblings and stream inputs call too
        self._state = threading.RLock()  # never held while waiting
        self._ready = False
        self._crashes = 0
        self._copied = 0  # by earlier peers
        self._lost: InstanceLost | None = None
        self._abandoned = False  # Ctrl-C left the peer in a call
        self._interrupted_at: float | None = None
        self._closed = False

    @property
    def copied_bytes(self) -> int:  # type: ignore[override]
        with self._state:
            return self._copied + (0 if self.peer is None else self.peer.copied_bytes)

    def start_peer(self) -> Peer:
        """Begin a new peer, and do not wait for it."""
        raise NotImplementedError

    def load(self) -> None:
        """Raises whatever keeps the first peer from starting."""
        with self._turn:
            self._replace().wait_ready()
            self._ready = True

    def new_object(self) -> Instance:
        return self.make_object(self)

    # Calls

    def call(
        self, op: int, info: FlowInfo | None, args: tuple[Any, ...], handler: Any = None
    ) -> tuple[Any, "Supervisor", Peer]:
        """Run a call that any of the node's peers could. Gives the result, and where it ran."""
        with self._turn:
            self.handler = handler
            while peer := self.peer if self._ready else self._revive():
                try:
                    if self._is_batched or current_stream() is not None or hooks.active is not None:
                        result = self._send(peer, op, info, args)
                    else:
                        result = peer.call(op, info, args)
                except BaseException as error:
                    if not self._is_death(error):
                        raise
                    self._count_death(error)
                    if error.started:  # type: ignore[attr-defined]
                        self._fail(error)
                else:
                    self._abandoned = False
                    if op >= 0:
                        self._crashes = 0
                    return result, self, peer
        retire_instance()
        for sibling in self.siblings():  # takes the message that this one did not live to start
            return sibling.call(op, info, args, handler)
        raise self._loss(whole_node=True)

    def resume(self, peer: Peer, op: int, info: FlowInfo | None, args: tuple[Any, ...]) -> Any:
        """Run a call that only `peer` can. Raises WorkerDied if it died before this call."""
        with self._turn:
            if peer is not self.peer:
                raise self._closed_error() or WorkerDied("its process has died", 0, False)
            try:
                return self._send(peer, op, info, args)
            except BaseException as error:
                if self._is_death(error):
                    self._count_death(error)
                    if error.started:  # type: ignore[attr-defined]
                        self._fail(error)
                raise

    def _send(self, peer: Peer, op: int, info: FlowInfo | None, args: tuple[Any, ...]) -> Any:
        op, args = situated(op, args, self._is_batched)
        return watched(peer).call(op, info, args)

    def succeeded(self) -> None:
        self._crashes = 0

    def _is_death(self, error: BaseException) -> bool:
        """One that the node's own code raised has a remote traceback, and is not this peer's."""
        self._abandoned = not isinstance(error, Exception) and error.__cause__ is None
        return isinstance(error, WorkerDied) and error.__cause__ is None

    # Crashes

    def _count_death(self, death: BaseException, crashes: int = 1) -> None:
        self._ready = False
        if closed := self._closed_error():
            raise closed from None
        self._crashes += crashes
        limit = self._node.options.max_restarts
        if self._crashes > limit:
            self._lose(Crash(f"{summary(death)}, after {limit} restart(s) in a row (max_restarts)"))
            return
        logger().warning("node %r restarts: %s", self._node.name, summary(death))
        try:
            self._replace()
        except GraphClosed:
            raise
        except Exception as error:
            self._lose(Crash(f"{summary(death)}, and cannot restart: {summary(error)}"))

    def _failure(self, death: BaseException) -> BaseException:
        """What the message in hand fails with, once the death has been counted."""
        return Crash(summary(death)) if self._lost is None else self._loss()

    def failure(self, reason: str) -> BaseException:
        """What a message fails with when a death here has cost it its object.

        Its stream may since have moved to another instance, which must not be lost with this one.
        """
        is_our_job = (current_identity() or (0, None))[1] == self._index
        if self._lost is None or not (is_our_job or self._lost.whole_node):
            return Crash(reason)
        lost = self._loss()
        lost.__cause__ = Crash(reason)
        return lost

    def _fail(self, death: BaseException) -> NoReturn:
        failure = self._failure(death)
        raise failure from failure.__cause__

    def _revive(self) -> Peer | None:
        """Wait for the replacement, and for its replacements. None if the instance is lost."""
        while not self._ready:
            if closed := self._closed_error():
                raise closed
            if (peer := self.peer) is None:
                return None
            try:
                peer.wait_ready()
            except Exception as error:
                self._count_death(error)
            else:
                self._ready = True
        return self.peer

    def _replace(self) -> Peer:
        """The old one is closed last, since it holds the shared memory open."""
        peer = self.start_peer()
        with self._state:
            closed = self._closed_error()
            old = peer if closed else self._swap(peer)
        if old is not None:
            old.kill()
        if closed:
            raise closed
        return peer

    def _swap(self, peer: Peer | None) -> Peer | None:
        with self._state:
            self._copied = self.copied_bytes
            old, self.peer, self._ready = self.peer, peer, False
        return old

    def _lose(self, error: BaseException) -> None:
        logger().error(
            "node %r has lost instance %d: %s", self._node.name, self._index, summary(error)
        )
        self._lost = self._losses.lose(self._node, error, restarts_feed=False)
        if old := self._swap(None):
            old.kill()

    def _loss(self, whole_node: bool = False) -> InstanceLost:
        assert self._lost is not None
        lost = InstanceLost(whole_node=whole_node or self._lost.whole_node)
        lost.__cause__ = self._lost.__cause__
        return lost

    def siblings(self) -> list["Supervisor"]:
        """The node's instances that are not lost, which may include this one."""
        own = [other for node, other in self._adopted if node == self._node.name]
        return [other for other in own if isinstance(other, Supervisor) and other._lost is None]

    # Closing

    @property
    def is_closing(self) -> bool:
        return self._closed or self._interrupted_at is not None

    def _closed_error(self) -> GraphClosed | None:
        return GraphClosed("the graph was closed") if self.is_closing else None

    def interrupt(self) -> None:
        """A call gets time to end, as it would in this process. A model, or loading, gets none."""
        with self._state:
            self._interrupted_at = since = self._interrupted_at or time.monotonic()
            peer = self.peer
        is_due = time.monotonic() - since > PATIENCE_SECONDS
        is_futile = not self._ready or isinstance(self._node.body, ModelBody)
        if peer is not None and self._turn.locked() and (is_due or is_futile):
            peer.kill()

    def close(self) -> None:
        with self._state:
            self._closed = True
            is_idle = self._ready and not (self._turn.locked() or self._abandoned)
            peer = self._swap(None)
        self.functions = ()
        if peer is not None and is_idle:
            peer.close()
        elif peer is not None:
            peer.kill()
