"""Loads every instance of a plan, each where its host wants it."""

import _queue as queue  # whose SimpleQueue gevent leaves alone
import threading
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Protocol

from dflow._core.engine.outcomes import summary
from dflow._core.engine.signals import is_interrupt
from dflow._core.readers import Entrance
from dflow.errors import GraphError
from dflow.plan.nodes import GatherBody, GraphBody, Node, Plan, UdfBody, WindowBody, is_async
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.table import host_of
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.services.outboxes import Outboxes
from dflow.runtime.services.udf import Catcher, GraphServices, Invoke


class InnerGraph(Protocol):
    """A graph that has been started for a node of another."""

    entrance: Entrance

    def as_closure(self) -> Invoke: ...


class Loader:
    """Whatever has loaded is in `loaded` at once, so that a failed start can close it."""

    def __init__(
        self,
        context: HostContext,
        shares: dict[int, int],
        catcher: Catcher | None,
        nest: Callable[[str, Plan], InnerGraph],
    ) -> None:
        self._context, self._threads, self._shares = context, context.threads, shares
        self._catcher, self._nest = catcher, nest
        self.loaded: dict[str, list[tuple[Seat, Instance]]] = {}
        self.outboxes = Outboxes(self._threads)
        self.own_threads: dict[tuple[str, int], LoadingThread] = {}  # by node and instance

    def load(self) -> None:
        """Raises GraphError, naming the node, from the first error."""
        plan = self._context.plan
        nodes = [node for node in plan.nodes if not isinstance(node.body, WindowBody | GatherBody)]
        seats: list[Seat] = []
        for node in nodes:
            with _Blame(node):
                seats += self._seats(node)
        loading_threads = [self._send_off(seat) for seat in seats]
        failure: GraphError | None = None
        for seat, thread in zip(seats, loading_threads, strict=True):
            if failure is not None and thread is None:
                continue
            try:
                with _Blame(seat.node):
                    instance = thread.result() if thread else self._load_here(seat)
                self.loaded.setdefault(seat.node.name, []).append((seat, instance))
            except GraphError as error:
                failure = failure or error
        if failure is not None:
            raise failure

    def _load_here(self, seat: Seat) -> Instance:
        """A constructor sees no more of this thread's context variables than its methods will."""
        load = partial(host_of(seat.node).load, seat, self._context)
        return load() if self._context.plan.workers == 0 else Context().run(load)

    def _send_off(self, seat: Seat) -> "LoadingThread | None":
        """Start loading on another thread, if the instance is to load there."""
        node, plan = seat.node, self._context.plan
        host = host_of(node)
        if not (host.pinned or host.remote or (plan.loads_in_parallel and plan.workers != 0)):
            return None
        name = node.name if node.instances == 1 else f"{node.name} {seat.identity[1]}"
        thread = LoadingThread(partial(host.load, seat, self._context))
        if host.pinned:
            self.own_threads[node.name, seat.identity[1]] = thread
        else:
            thread.then(None)
        self._threads.start(name, thread.run)  # last, so that a signal cannot leave it forgotten
        return thread

    def _seats(self, node: Node) -> list[Seat]:
        by_value = self._context.plan.by_value
        devices = node.devices or (0,) * node.instances
        devices = devices[:1] if is_async(node) else devices
        threads = self._shares.get(id(node.body))
        seats, inner = [], None
        for index, device in enumerate(devices):
            if isinstance(node.body, GraphBody) and (inner is None or node.functions[0].yields):
                inner = self._nest(node.name, node.body.plan).entrance
            identity = device, index, len(devices)
            seat = Seat(node, identity, threads, self._services(node), inner, by_value)
            seats.append(seat._replace(outboxes=self.outboxes.make(seat.services, index)))
        return seats

    def _services(self, node: Node) -> list[GraphServices]:
        if not isinstance(node.body, UdfBody):
            return []
        plans, losses = node.body.closures, self._context.losses
        closures = {key: self._nest(node.name, plan).as_closure() for key, plan in plans.items()}
        return [GraphServices(node, f, losses, self._catcher, closures) for f in node.functions]


class LoadingThread:
    """Loads an instance, and then waits to be given more work or dismissed."""

    def __init__(self, load: Callable[[], Instance]) -> None:
        self._load = load
        self._done = threading.Event()
        self._result: Instance | None = None
        self._error: BaseException | None = None
        self._sequel: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            self._result = self._load()
        except BaseException as error:
            self._error = error
        self._done.set()
        while (sequel := self._sequel.get()) is not None:
            sequel()

    def result(self) -> Instance:
        """Wait for the instance, or raise as loading did. Once."""
        while not self._done.wait(0.05):  # in slices, for Ctrl-C
            pass
        result, error = self._result, self._error
        self._result = self._error = None
        if error is not None:
            raise error
        assert result is not None
        return result

    def then(self, sequel: Callable[[], object] | None) -> None:
        """Have the thread call `sequel` next, or with None, end."""
        self._sequel.put(sequel)


class _Blame:
    """Turns an error while loading into a GraphError that names the node."""

    def __init__(self, node: Node) -> None:
        self._name = node.name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not is_interrupt(error):
            raise GraphError(
                f"node {self._name!r} could not be loaded: {summary(error)}; mend that, and build "
                "the graph again"
            ) from error
