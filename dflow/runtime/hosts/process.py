"""`run_on="process"`: each instance in a worker process on this machine."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from dflow._core.engine import cancelled
from dflow.errors import GraphClosed
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.cores import thread_limits
from dflow.runtime.hosts.remote.loading import load_remote
from dflow.runtime.hosts.remote.portable import pickling, portable
from dflow.runtime.hosts.remote.resident import Resident
from dflow.runtime.hosts.remote.situations import Situation
from dflow.runtime.hosts.remote.supervisor import Supervisor
from dflow.runtime.instances.base import Condition, Instance, Seat
from dflow.transport.worker import Worker, call_parent
from dflow.transport.workers._child import own_channel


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

    def _answer(self, *request: object) -> Any:
        assert self.handler is not None
        return self.handler(*request)


def _settle(arrival: tuple[object, Seat]) -> Callable[..., Any]:
    channel = own_channel()
    situation = Situation(channel.notice, channel.calls_begun)
    return Resident(arrival[1], situation, ask=call_parent).serve
