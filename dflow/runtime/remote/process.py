"""`run_on="process"`: each instance in a worker process on this machine."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dflow.runtime.instances import Instance, Seat
from dflow.runtime.remote.portable import pickling, portable
from dflow.runtime.remote.proxies import load_remote
from dflow.runtime.remote.resident import Resident
from dflow.runtime.remote.supervisor import Supervisor
from dflow.transport.worker import Worker, call_parent


def load(seat: Seat) -> Instance:
    return load_remote(WorkerSupervisor(seat), seat, calls_back=True)


class WorkerSupervisor(Supervisor):
    def __init__(self, seat: Seat) -> None:
        super().__init__(seat)
        self._factory = partial(_settle, portable(seat, same_modules=True))

    def start_peer(self) -> Worker:
        with pickling(self._node):
            return Worker(self._factory, name=self._node.name, handler=self._answer)

    def _answer(self, *request: object) -> Any:
        assert self.handler is not None
        return self.handler(*request)


def _settle(arrival: tuple[object, Seat]) -> Callable[..., Any]:
    return Resident(arrival[1], ask=call_parent).serve
