"""Keeps a peer alive for one instance: starts it, replaces it, and gives it up."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from dflow._core.data import FlowInfo
from dflow._core.engine.outcomes import InstanceLost, summary
from dflow.errors import GraphClosed, TransportError, logger
from dflow.plan.nodes import ModelBody
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.instances.base import Condition, Instance, Seat
from dflow.transport.workers._parent import Overrun

# How long a cancelled call may go on before its process is killed. Less than the engine waits.
PATIENCE_SECONDS = 1.5
FIRST_BACK_OFF_SECONDS = 0.1
LONGEST_BACK_OFF_SECONDS = 30.0

# What hung a call may hang a constructor too. So for a node that is to recover by itself, a
# replacement fails once it has taken so many times as long as the first start, and so many seconds.
SLOW_START_RATIO = 10
SLOW_START_SECONDS = 30.0

_AWAITS_MESSAGE = "and only a message makes it try again, unless it has max_restarts=None"


class Peer(Protocol):
    """A process or thread that holds a `Resident`. A dead one raises WorkerDied."""

    @property
    def copied_bytes(self) -> int: ...
    def wait_ready(self) -> None: ...
    def call(self, op: int, header: FlowInfo | None, args: tuple[Any, ...], /) -> Any: ...
    def close(self) -> None: ...
    def kill(self) -> None: ...
    def _limit(self, seconds: float | None) -> None:
        """Have `call` or `wait_ready` raise Overrun once that long has passed from now."""


class Crash(TransportError):
    """A process died with a message in hand."""


class Outage(Crash):
    """An instance has no peer, and nobody knows when it will."""


class Restarter(Instance):
    """A host supplies `start_peer`, and `pid_of` if its peers are processes.

    A replacement is awaited by a thread of its own, so that the instance recovers, and is known to,
    without a message. Calls wait for the first attempt, and fail during any later ones.
    """

    def __init__(self, seat: Seat, context: HostContext) -> None:
        super().__init__(())
        self._node, self._index = seat.node, seat.identity[1]
        self._losses, self._threads = context.losses, context.threads
        self.peer: Peer | None = None  # as soon as it is started
        self._turn = threading.Lock()  # held for a call; siblings and stream inputs call too
        self._state = threading.Condition()  # guards the rest
        self._ready = False
        self._is_starting = False  # a thread sees to a replacement
        self._failed_start: BaseException | None = None  # for the next call to count
        self._outage: str | None = None  # why calls fail at once
        self._last_death = ""
        self._crashes = 0  # in a row
        self._restarts = 0
        self._start_limit: float | None = None  # for a replacement
        self._copied = 0  # by earlier peers
        self._lost: InstanceLost | None = None
        self._abandoned = False  # Ctrl-C left the peer in a call
        self._interrupted_at: float | None = None
        self._closed = False

    def start_peer(self) -> Peer:
        """Begin a new peer, and do not wait for it."""
        raise NotImplementedError

    def pid_of(self, peer: Any) -> int | None:
        return None

    def load(self) -> None:
        """Raises whatever keeps the first peer from starting."""
        with self._turn:
            began, options = time.monotonic(), self._node.options
            self._replace().wait_ready()
            self._ready = True
        if options.call_timeout or options.max_restarts is None:
            taken = time.monotonic() - began
            self._start_limit = max(SLOW_START_SECONDS, SLOW_START_RATIO * taken)

    def condition(self) -> Condition:
        with self._state:
            peer, copied = self.peer, self._copied
            is_well = self._ready or self._lost or self.is_closing or not self._last_death
            reason = self._outage or self._last_death
            if self._failed_start is not None:
                reason = f"its start failed with {summary(self._failed_start)}, {_AWAITS_MESSAGE}"
            return Condition(
                None if is_well else "restarting",
                reason,
                self._restarts,
                None if peer is None else self.pid_of(peer),
                copied_bytes=copied + (0 if peer is None else peer.copied_bytes),
            )

    # Crashes. But for the thread that awaits a replacement, all of this has the turn.

    def _count_death(self, death: BaseException, crashes: int = 1) -> None:
        with self._state:
            self._ready, self._last_death = False, summary(death)
        if closed := self._closed_error():
            self._drop_peer()
            raise closed from None
        self._crashes += crashes
        limit = self._node.options.max_restarts
        if limit is not None and self._crashes > limit:
            self._lose(Crash(f"{summary(death)}, after {limit} restart(s) in a row (max_restarts)"))
        else:
            self._restart()

    def _restart(self) -> None:
        logger().warning("node %r restarts: %s", self._node.name, self._last_death)
        try:
            self._await_replacement(partial(self._wait_for, self._replace_again()))
        except GraphClosed:
            raise
        except Exception as error:
            if self._node.options.max_restarts is None:
                self._await_replacement(partial(_raise, error))
            else:
                self._lose(Crash(f"{self._last_death}, and cannot restart: {summary(error)}"))

    def _await_replacement(self, wait_ready: Callable[[], object]) -> None:
        self.set_away(True)
        with self._state:  # which the thread needs before it can end
            self._threads.start(f"{self._node.name} restart", partial(self._persist, wait_ready))
            self._is_starting, self._outage = True, None

    def _persist(self, attempt: Callable[[], object]) -> None:
        pause, failure = FIRST_BACK_OFF_SECONDS, None
        while True:
            try:
                attempt()
                break
            except BaseException as error:  # a constructor on a thread may call sys.exit
                if self._node.options.max_restarts is not None or not self._back_off(error, pause):
                    failure = error
                    break
            attempt, pause = self._start_and_wait, min(2 * pause, LONGEST_BACK_OFF_SECONDS)
        self.set_away(False)
        with self._state:
            self._ready = failure is None and not self._closed
            self._is_starting, self._failed_start, self._outage = False, failure, None
            self._state.notify_all()

    def _start_and_wait(self) -> None:
        self._wait_for(self._replace_again())

    def _wait_for(self, replacement: Peer) -> None:
        """The limit doubles each time that it is reached, in case the start is only slow."""
        limit = self._start_limit
        replacement._limit(limit)
        try:
            replacement.wait_ready()
        except Overrun:
            assert limit is not None
            self._start_limit = 2 * limit
            raise TimeoutError(f"it was still loading after {limit:.3g} s") from None
        replacement._limit(None)

    def _back_off(self, error: BaseException, seconds: float) -> bool:
        """False if the graph closes meanwhile."""
        if self.is_closing:
            return False
        name, reason = self._node.name, summary(error)
        logger().warning("node %r cannot restart, and tries in %g s: %s", name, seconds, reason)
        self._drop_peer()
        with self._state:
            self._outage = f"its last start failed with {reason}"
            self._state.notify_all()
            return not self._state.wait_for(lambda: self.is_closing, seconds)

    def _revive(self) -> Peer | None:
        """Wait for the replacement, and for its replacements. None if the instance is lost."""
        while not self._ready:
            with self._state:
                self._state.wait_for(
                    lambda: not self._is_starting or self._outage or self.is_closing
                )
                failure, self._failed_start = self._failed_start, None
                outage, is_ready = self._outage, self._ready
            if closed := self._closed_error():
                raise closed
            if self._lost is not None:
                return None
            if outage is not None:
                raise Outage(f"it is not running, since {outage}")
            if failure is not None:
                self._count_death(failure)
            elif not is_ready:  # Ctrl-C has cut a restart short
                self._restart()
        return self.peer

    def _replace_again(self) -> Peer:
        self._restarts += 1
        return self._replace()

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
            old, self.peer, self._ready = self.peer, peer, False
            self._copied += 0 if old is None else old.copied_bytes
        return old

    def _drop_peer(self) -> None:
        if old := self._swap(None):
            old.kill()

    def _lose(self, error: BaseException) -> None:
        logger().error(
            "node %r has lost instance %d: %s", self._node.name, self._index, summary(error)
        )
        self._lost = self._losses.lose(self._node, error, restarts_feed=False)
        self._drop_peer()
        self.set_away(False)  # only a job can tell the engine

    # Closing

    @property
    def is_closing(self) -> bool:
        return self._closed or self._interrupted_at is not None

    def _closed_error(self) -> GraphClosed | None:
        return GraphClosed("the graph was closed") if self.is_closing else None

    def _is_worth_waiting_for(self) -> bool:
        """Whether the call in progress gets time to end when the graph is cancelled."""
        return not isinstance(self._node.body, ModelBody)

    def interrupt(self) -> None:
        """A call gets time to end, as it would in this process. A model, or loading, gets none."""
        with self._state:
            self._interrupted_at = since = self._interrupted_at or time.monotonic()
            peer, is_busy = self.peer, self._is_starting or self._turn.locked()
            self._state.notify_all()
        is_due = time.monotonic() - since > PATIENCE_SECONDS
        is_futile = not (self._ready and self._is_worth_waiting_for())
        if peer is not None and is_busy and (is_due or is_futile):
            peer.kill()

    def close(self) -> None:
        with self._state:
            self._closed = True
            is_idle = self._ready and not (self._turn.locked() or self._abandoned)
            peer = self._swap(None)
            self._state.notify_all()
        self.functions, self.set_away = (), bool
        if peer is not None and is_idle:
            peer.close()
        elif peer is not None:
            peer.kill()


def _raise(error: Exception) -> None:
    raise error
