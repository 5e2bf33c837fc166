"""`run_on="process"`: each instance in a worker process on this machine."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from dflow._core.engine import cancelled, current_stream
from dflow.errors import GraphClosed
from dflow.profiler import hooks
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.cores import thread_limits
from dflow.runtime.hosts.remote.loading import load_remote
from dflow.runtime.hosts.remote.portable import pickling, portable
from dflow.runtime.hosts.remote.resident import Resident
from dflow.runtime.hosts.remote.situations import Situation, situated
from dflow.runtime.hosts.remote.supervisor import Supervisor
from dflow.runtime.instances.base import Condition, Instance, Seat
from dflow.transport.worker import Worker, WorkerDied, call_parent
from dflow.transport.workers._child import own_channel
from dflow.transport.workers._link import Flight


def load(seat: Seat, context: HostContext) -> Instance:
    return load_remote(WorkerSupervisor(seat, context), seat, context, calls_back=True)


class WorkerSupervisor(Supervisor):
    can_abort = True

    def __init__(self, seat: Seat, context: HostContext) -> None:
        super().__init__(seat, context)
        self._factory = partial(_settle, portable(seat, same_modules=True))
        self._env = thread_limits(seat.threads)

    def start_peer(self) -> Worker:
        with pickling(self._node):
            worker = Worker(
                self._factory, name=self._node.name, env=self._env, handler=self._answer
            )
        worker._heed(cancelled)
        return worker

    def pid_of(self, peer: Worker) -> int | None:
        return peer.pid if peer._is_alive() else None

    def condition(self) -> Condition:
        """With no end to its restarts, one that has died while idle need not wait for a message."""
        peer = self.peer if self._ready and self._node.options.max_restarts is None else None
        if isinstance(peer, Worker) and not peer._is_alive() and self._turn.acquire(blocking=False):
            try:
                if peer is self.peer and self._ready:
                    with contextlib.suppress(GraphClosed):
                        self._count_death(peer._death(False))
            finally:
                self._turn.release()
        return super().condition()

    def abort(self, is_forsaken: Callable[[], bool]) -> None:
        """The thread in the call asks about its own job, which may be a sibling's and not ours."""
        if isinstance(peer := self.peer, Worker):
            peer._nudge()

    # Several calls in flight. Between these steps nobody holds the turn, since the job may be
    # dropped there. A sibling that calls meanwhile leaves their replies in the flight.

    def send(self, position: int, headers: bytes, values: list[Any]) -> Flight | tuple[()]:
        """Sends none if anything is in the way, and leaves that to a call that is made alone."""
        peer = self.peer
        if not (self._ready and isinstance(peer, Worker) and hooks.active is None):
            return ()
        op, head = (position, ()) if current_stream() is None else situated(position, (), False)
        flight, self._abandoned = Flight(peer), True
        flight.send(op, head, headers, values)
        return flight

    def gather(self, flight: Flight) -> tuple[list[Any], dict[int, BaseException]]:
        results, failures = flight.gather()
        self._abandoned = len(results) < len(flight)
        if len(results) > len(failures):
            self.succeeded()
        return results, failures

    def finish(self, flight: Flight) -> tuple[Any, ...]:
        """The result of the call in hand, or nothing if the worker died before it began."""
        with self._turn:
            try:
                result = flight.finish()
            except BaseException as error:
                if not self._is_death(error):
                    raise
                if self._ready and flight.serves(self.peer):
                    self._bury(error, False)
                elif isinstance(error, WorkerDied) and error.started:  # it has been counted
                    raise self._closed_error() or self.failure(self._last_death) from None
                return ()
            self._abandoned = False
            self.succeeded()
            return (result,)

    def take_back(self) -> None:
        if isinstance(peer := self.peer, Worker):
            peer._take_back()

    def _answer(self, *request: object) -> Any:
        assert self.handler is not None
        return self.handler(*request)


def _settle(arrival: tuple[object, Seat]) -> Callable[..., Any]:
    channel = own_channel()
    situation = Situation(channel.notice, channel.last_begun)
    return Resident(arrival[1], situation, ask=call_parent).compiled_serve()
