"""The graph's end of one actor."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from dflow._core.data import FlowInfo
from dflow._core.engine import cancelled
from dflow.errors import GraphError
from dflow.plan.nodes import Node
from dflow.runtime.hosts.ray import outbox, progress, references
from dflow.runtime.hosts.ray.actor import DflowNode, Reply
from dflow.runtime.hosts.ray.cluster import Connection
from dflow.runtime.hosts.ray.parcels import (
    CALL_BYTES,
    Backlog,
    Packed,
    pack,
    shipment,
    size_of,
    unpack,
)
from dflow.runtime.hosts.ray.placement import demand, describe
from dflow.runtime.hosts.ray.routes import Routes
from dflow.runtime.hosts.remote.portable import pickling
from dflow.runtime.services.registry import GRACE_SECONDS
from dflow.transport.worker import WorkerDied
from dflow.transport.workers import _failures, startup
from dflow.transport.workers._parent import Overrun
from dflow.transport.workers._pickling import Pickler
from dflow.transport.workers.reports.settings import Follower

PLACEMENT_SECONDS = 60.0  # how long an actor may wait for resources that others hold
_SLICE_SECONDS = 0.2  # a waiting call looks this often whether it was closed or cancelled
_PROBE_SECONDS = 2.0  # and this often whether the cluster is still there
_INQUEST_SECONDS = 10.0  # how long a dead actor's machine has to say what it was running
_FRESH_SECONDS = 0.001  # an actor that answered this recently is taken to be alive

Invocation = tuple[int, FlowInfo | None, tuple[Any, ...]]
Outcome = tuple[BaseException | None, Any]


class ActorPeer:
    """Starts an actor, and does not wait for it. Has one call in flight at a time."""

    def __init__(
        self,
        connection: Connection,
        node: Node,
        arrival: object,
        routes: Routes,
        options: Mapping[str, Any],
        backlog: Backlog,
    ) -> None:
        self.copied_bytes = 0
        self.pid: int | None = None  # on the actor's machine
        self._cutoff = math.inf
        self._connection, self._node, self._backlog = connection, node, backlog
        self._ray = ray = connection.ray
        self._forwards = bool(routes.forwarded)
        self._pickler = Pickler(in_worker=False)
        self._answered_at = 0.0
        self._answers = 0
        self._number = 0  # of the last of Ray's calls to `run`
        self._is_cancellable = False  # that call is in progress, and has had no notice
        self._progress: progress.Address | None = None
        self._killed = False
        self._follower = Follower()
        self._unloaded: Any = None
        self._deadline = math.inf  # for that
        references.register(ray)
        with pickling(node):
            start, refs = references.set_aside(startup.describe, arrival, node.name, self._pickler)
        self._actor = ray.remote(DflowNode).options(**options).remote(self._follower.news())
        self._run = self._actor.run.options(num_returns=2 if self._forwards else 1)
        self._placed = self._pinged = self._actor.ping.remote()
        self._loaded = self._actor.load.remote(start, refs, routes)

    def wait_ready(self) -> None:
        try:
            placed = self._get(self._placed, started=False, seconds=PLACEMENT_SECONDS)
        except TimeoutError:
            raise GraphError(
                f"Ray found no place for it within {PLACEMENT_SECONDS:g} s: it asks for "
                f"{describe(demand(self._node))}, and the cluster has "
                f"{describe(self._ray.available_resources())} free"
            ) from None
        self.pid, self._progress = placed
        reply, reports = self._get(self._loaded, started=False)
        outbox.deliver(reports)
        error, _ = self._outcome(reply)
        if error is not None:
            raise error

    def death_so_far(self) -> WorkerDied | None:
        """Does not wait, so it gives the answer to the question that it asked the last time."""
        try:
            self._check_open()
            if self._ray.wait([self._pinged], timeout=0)[0]:
                self._get(self._pinged, started=False)
                self._pinged = self._actor.ping.remote()
        except WorkerDied as death:
            return death
        return None

    def _limit(self, seconds: float | None) -> None:
        self._cutoff = math.inf if seconds is None else time.monotonic() + seconds

    def call(self, op: int, header: FlowInfo | None, args: tuple[Any, ...]) -> Any:
        # Ray does not say whether a dead actor had begun a call. One that has just answered has.
        if time.monotonic() - self._answered_at > _FRESH_SECONDS:
            self._check_open()
            self._get(self._actor.ping.remote(), started=False)
        ((error, result),) = self.call_many([(op, header, args)])
        if error is not None:
            raise error
        return result

    def call_many(self, calls: Sequence[Invocation]) -> list[Outcome]:
        """Run the first one or more, in order and in one call of Ray's, and give their outcomes."""
        self._backlog.wait_for_room()
        try:
            try:
                requests = self._pack(calls)
            except Exception as error:
                return [(error, None)]
            self._check_open()
            self._number += 1
            self._is_cancellable = True
            returned = self._run.remote(self._number, requests, self._follower.news())
            replies, reports = self._get(returned[0] if self._forwards else returned, started=True)
            outbox.deliver(reports)
            self._answers += len(replies)
            self.copied_bytes += sum(map(size_of, requests))
            if len(replies) < len(requests):
                self._pickler.resend_classes()
            shipment.parcels = returned[1] if self._forwards else None
            shipment.backlog = self._backlog
            outcomes = [self._outcome(reply) for reply in replies]
        finally:
            shipment.parcels, self._is_cancellable = None, False
        self._answered_at = time.monotonic()
        return outcomes

    def _pack(self, calls: Sequence[Invocation]) -> list[Packed]:
        """Stops before a call that cannot be pickled, and raises if that is the first."""
        requests: list[Packed] = []
        size = 0
        for call in calls:
            try:
                requests.append(pack(call, self._pickler))
            except Exception:
                self._pickler.resend_classes()
                if not requests:
                    raise
                break
            size += size_of(requests[-1])
            if size >= CALL_BYTES:
                break
        return requests

    def last_begun(self) -> int | None:
        """After a death in `call_many`: which of its calls was running, if any is known to be."""
        if self._progress is None or self._killed or self._connection.problem():
            return None
        remains, self._progress = progress.request(self._ray, self._progress), None
        try:
            begun, reports = self._get(remains, started=False, seconds=_INQUEST_SECONDS)
        except (WorkerDied, TimeoutError):
            return None
        outbox.deliver(reports)
        return begun - self._answers - 1 if begun > self._answers else None

    def _outcome(self, reply: Reply) -> Outcome:
        returned, packed = reply
        if not returned:
            self._pickler.resend_classes()  # the call may have failed before it met them
            return _failures.unpack(packed), None
        self.copied_bytes += size_of(packed)
        try:
            return None, unpack(packed)
        except Exception as error:
            return error, None

    def _get(self, ref: Any, *, started: bool, seconds: float = float("inf")) -> Any:
        errors = self._ray.exceptions
        began = probed = time.monotonic()
        while True:
            self._check_open(started)
            span = min(_SLICE_SECONDS, max(_FRESH_SECONDS, self._cutoff - time.monotonic()))
            try:
                return self._ray.get(ref, timeout=span)
            except errors.GetTimeoutError:
                pass
            except errors.RayError as error:
                death = self._death(f"died: {_reason(error)}", started)
                break
            if time.monotonic() >= self._cutoff:
                death = Overrun(f"actor {self._node.name!r}", True)
                break
            self._pass_on_cancellation()
            if time.monotonic() - began > seconds:
                raise TimeoutError
            if time.monotonic() - probed > _PROBE_SECONDS:
                probed = time.monotonic()
                if problem := self._connection.problem():
                    death = self._death(f"is out of reach: {problem}", started)
                    break
        raise death

    def _pass_on_cancellation(self) -> None:
        if self._is_cancellable and self._progress is not None and cancelled():
            self._is_cancellable = False
            self._check_open(started=True)  # or Ray would start itself anew
            progress.cancel(self._ray, self._progress, self._number)

    def _check_open(self, started: bool = False) -> None:
        if self._killed:
            raise self._death("was closed", started)
        if not self._connection.is_open():
            raise self._death("is gone: the connection to Ray was shut down", started)

    def _death(self, how: str, started: bool) -> WorkerDied:
        return WorkerDied(f"actor {self._node.name!r} {how}", 1, started)

    def _dismiss(self, deadline: float) -> None:
        """Have it begin to unload. A later `close` kills it at `deadline`, by `time.monotonic`."""
        if self._unloaded is None and not self._killed and self._connection.is_open():
            self._unloaded, self._deadline = self._actor.unload.remote(), deadline

    def _await_descendants(self) -> None:
        """They end with the actor."""

    def close(self) -> None:
        """Let the instance's finalisers run first."""
        try:
            self._dismiss(time.monotonic() + GRACE_SECONDS)
            self._cutoff = self._deadline
            with contextlib.suppress(WorkerDied):
                outbox.deliver(self._get(self._unloaded, started=False))
                self._progress = None
        finally:
            self.kill()

    def kill(self) -> None:
        was_killed, self._killed = self._killed, True
        if not was_killed and self._connection.problem() is None:
            with contextlib.suppress(self._ray.exceptions.RayError):
                self._ray.kill(self._actor)
                if self._progress is not None:
                    progress.salvage(self._ray, self._progress, outbox.deliver)


def _reason(error: Exception) -> str:
    """Ray's account, without the lines that list the actor's ids."""
    lines = [line for line in str(error).splitlines() if line.strip() and line[0] != "\t"]
    return " ".join(lines[-1:]) or type(error).__name__
