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
    node = seat.node
    factory = partial(_settle, portable(seat, same_modules=True))

    def start(supervisor: Supervisor) -> Worker:
        def answer(*request: object) -> Any:
            assert supervisor.handler is not None
            return supervisor.handler(*request)

        with pickling(node):
            return Worker(factory, name=node.name, handler=answer)

    return load_remote(seat, start, calls_back=True)


def _settle(arrival: tuple[object, Seat]) -> Callable[..., Any]:
    return Resident(arrival[1], ask=call_parent).serve
