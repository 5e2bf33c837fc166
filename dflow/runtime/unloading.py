"""Ends the instances of a graph that has stopped: tears each down where it lives, and frees it."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from dflow._core.engine import Crew, Scheduler
from dflow.errors import logger
from dflow.plan.nodes import has_teardown, is_async
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.table import host_of
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.loading import Loader
from dflow.runtime.services.registry import GRACE_SECONDS, LEAVING_SECONDS
from dflow.runtime.services.teardowns import when_free

_ELSEWHERE = "process", "ray"
_DESCENDANTS_SECONDS = 0.5  # of the time for closing, what is kept for a worker's descendants


class Unloading:
    """Several threads may each have one. The first gets the instances, and all wait for them."""

    def __init__(
        self,
        context: HostContext,
        loader: Loader,
        scheduler: Scheduler | None,
        crews: Mapping[str, Crew],
    ) -> None:
        self._context, self._loader = context, loader
        self._scheduler, self._crews = scheduler, crews
        self._seated: list[tuple[Seat, Instance]] = []
        self._in_place: list[tuple[Seat, Instance]] = []  # for a graph that may have no threads
        self._peers: list[Any] = []  # worker processes and actors that have been told to exit
        self.afterwards = 0.0  # seconds to allow the threads that ran teardowns, for their end

    def begin(self) -> None:
        """Waits for nothing. One thread at a time."""
        loaded = self._loader.loaded.copy()
        self._loader.loaded.clear()
        self._seated = [each for instances in loaded.values() for each in instances]
        for seat, instance in self._seated:
            if has_teardown(seat.node) and self._context.plan.workers == 0:
                self._in_place.append((seat, instance))
            elif has_teardown(seat.node):
                self._begin_teardown(seat, instance)
        for thread in self._loader.own_threads.values():
            thread.then(None)

    def finish(self, deadline: float) -> list[str]:
        """Gives the nodes whose teardowns had not ended by `deadline`. `release` must follow."""
        teardowns = self._context.teardowns
        try:
            for seat, instance in self._in_place:
                if not self._is_in_a_call(seat):
                    teardowns.run(seat.node.name, instance.tear_down)
            unfinished = teardowns.wait(deadline)
            for node in unfinished:
                logger().warning("abandoning the teardown of node %r, which has not ended", node)
            return unfinished
        finally:
            self._dismiss(deadline)
            for seat, instance in self._seated:
                if seat.node.options.run_on not in _ELSEWHERE:
                    instance.close()

    def release(self) -> None:
        """Wait for the processes, which have been exiting side by side since `finish`."""
        for _, instance in self._context.adopted:
            instance.close()
        for peer in self._peers:
            peer._await_descendants()

    def _dismiss(self, deadline: float) -> None:
        now = time.monotonic()
        last = min(max(deadline - _DESCENDANTS_SECONDS, now + LEAVING_SECONDS), now + GRACE_SECONDS)
        nodes = {
            node.name for node in self._context.plan.nodes if node.options.run_on in _ELSEWHERE
        }
        for node, instance in self._context.adopted:
            if node in nodes and (peer := getattr(instance, "peer", None)) is not None:
                self._peers.append(peer)
                peer._dismiss(last)

    def _begin_teardown(self, seat: Seat, instance: Instance) -> None:
        """Only an instance of the pool has nothing that keeps its teardown apart from its calls."""
        name, host = seat.node.name, host_of(seat.node)
        own_thread = self._loader.own_threads.get((name, seat.identity[1]))
        tear_down: Callable[[], object] = instance.tear_down
        if not (host.pinned or host.remote or is_async(seat.node)):
            tear_down = partial(when_free, partial(self._is_in_a_call, seat), tear_down)
        self._context.teardowns.begin(name, tear_down, own_thread.then if own_thread else None)
        self.afterwards = LEAVING_SECONDS

    def _is_in_a_call(self, seat: Seat) -> bool:
        """A stream's object may be in any of its node's instances."""
        node = seat.node
        if self._scheduler is None or node.name not in self._crews:
            return False
        places = range(node.instances) if node.options.per_stream else [seat.identity[1]]
        return self._scheduler.is_running(self._crews[node.name], places)
