"""One stream's object of a `per_stream` class in another process, as the graph's side sees it."""

import contextlib
import itertools
from functools import partial
from typing import Any

from dflow._core.data import FlowInfo
from dflow._core.engine import cancelled, current_info
from dflow._core.engine.outcomes import InstanceLost, mark_for_good, summary
from dflow.errors import GraphClosed
from dflow.plan.nodes import Node
from dflow.runtime.hosts.remote.protocol import DROP, MAKE, WITHIN
from dflow.runtime.hosts.remote.proxies import Results, drive
from dflow.runtime.hosts.remote.restarts import Crash, Outage, Peer
from dflow.runtime.hosts.remote.supervisor import Supervisor, is_overrun
from dflow.runtime.instances.base import Instance
from dflow.transport.worker import WorkerDied

_numbers = itertools.count()
_DEATHS = WorkerDied, Crash, InstanceLost
_LOST = "so this stream's state in the node was lost, and starts afresh with its next message"


class RemoteObject(Instance):
    """Blocks until the object has been made. Its calls go only to the process that holds it.

    When that has died, they fail until a message that is still wanted has been told so. Only then
    is the object `is_lost`, which lets the engine make another.
    """

    def __init__(self, supervisor: Supervisor, node: Node) -> None:
        self._number = next(_numbers)
        self._has_served = self._has_overrun = False
        _, self._home, self._peer = supervisor.call(MAKE, current_info(), (self._number,))
        methods = [self._generate if each.yields else self._apply for each in node.functions]
        super().__init__([partial(method, position) for position, method in enumerate(methods)])

    def _call(
        self, op: int, info: FlowInfo | None, args: tuple[Any, ...]
    ) -> tuple[Any, Supervisor, Peer]:
        """As `Supervisor.call`, for the functions of this object."""
        home, peer = self._home, self._peer
        if self._has_overrun:
            raise Crash("an earlier call took more than its call_timeout")
        result = home.resume(peer, WITHIN, info, (self._number, op, *args))
        self._has_served = True
        return result, home, peer

    def _apply(self, position: int, *args: Any) -> Any:
        try:
            result = self._call(position, current_info(), args)[0]
        except (*_DEATHS, TimeoutError) as error:
            self._raise_if_gone(error)
            raise
        self._home.succeeded()
        return result

    def _generate(self, position: int, *args: Any) -> Results:
        results = drive(self._call, position, args, None)
        del args
        try:
            yield from results
        except (*_DEATHS, TimeoutError) as error:
            self._raise_if_gone(error)
            raise

    def _raise_if_gone(self, error: BaseException) -> None:
        """The node's own code may raise the same exceptions as a death does."""
        self._has_overrun |= is_overrun(error)
        if self._home.holds(self._peer) and not self._has_overrun:
            return
        self.is_lost = self.is_lost or not cancelled()
        failure: BaseException
        if isinstance(error, TimeoutError):
            failure = TimeoutError(f"{error}, {_LOST}")
            failure.__cause__ = error.__cause__
        else:
            cause = error.__cause__ if isinstance(error, InstanceLost) else error
            failure = self._home.failure(f"the worker died, {_LOST} ({summary(cause or error)})")
        if self._has_served:  # or else a new object is as good
            is_wrapped = isinstance(failure, InstanceLost)
            mark_for_good((failure.__cause__ or failure) if is_wrapped else failure)
        try:
            raise failure from failure.__cause__
        finally:
            del failure  # or its traceback would make a cycle with it

    def tear_down(self) -> None:
        self.functions = ()
        if not self._home.is_closing:  # or else it goes with the instance
            with contextlib.suppress(GraphClosed, WorkerDied, Outage):
                self._home.resume(self._peer, DROP, current_info(), (self._number,))
