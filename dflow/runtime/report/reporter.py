"""Takes the readings of one running graph."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from dflow._core.engine import Scheduler
from dflow.plan.stats import GraphStats
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.report.readings import Reading, timeout_error
from dflow.runtime.report.snapshot import Counters, Phase

if TYPE_CHECKING:
    from dflow.models.settings import Assignment

CROWD = 512  # transactions in flight
SHARING_SECONDS = 0.01


class Reporter:
    """`phase` raises if the graph cannot be read in this process."""

    def __init__(self, context: HostContext, phase: Callable[[], Phase]) -> None:
        self._context, self._phase = context, phase
        self.nested: list[tuple[str, Reporter]] = []  # by node
        self._scheduler: Scheduler | None = None
        self._unread: Callable[[], tuple[int, ...]] = tuple
        self._shared: tuple[float, Reading] | None = None  # and until when
        self._assignments: dict[str, Assignment] = {}  # by node

    def note_assignments(self, loaded: Mapping[str, Sequence[tuple[Seat, Instance]]]) -> None:
        """Instances on unlike machines may differ, and then the worst counts."""
        for node, seated in loaded.items():
            if known := [each.assignment for _, each in seated if each.assignment is not None]:
                self._assignments[node] = max(known, key=lambda each: each.fallback or 0)

    def attach(self, scheduler: Scheduler, unread: Callable[[], tuple[int, ...]]) -> None:
        """The graph has started."""
        self._unread, self._scheduler = unread, scheduler

    def read(self) -> Reading:
        """Enough for `stats`."""
        phase = self._phase()
        return self._read_beside(phase, self._scheduler and self._scheduler.snapshot())

    def read_all(self) -> Reading:
        """And for `explain`."""
        reading = self.read()
        if reading.counters is None or self._scheduler is None:
            return reading
        return reading._replace(unread=self._unread(), full_streams=self._scheduler.full_streams())

    def stats_of_stream(self, counters: Counters | None) -> GraphStats:
        """Copies to other processes, and the last teardowns, count only for the graph."""
        reading = self._read_beside(self._phase(), counters)
        conditions = [(node, each._replace(copied_bytes=0)) for node, each in reading.conditions]
        return reading._replace(conditions=conditions, failed_teardowns={}).snapshot().stats()

    def timeout_error(self, what: str) -> TimeoutError:
        """A reading costs in proportion to what is in flight, so a crowd's timeouts share one."""
        now, shared = time.monotonic(), self._shared
        if shared is not None and now < shared[0]:
            return timeout_error(what, shared[1])
        reading = self.read_all()
        is_crowded = reading.counters is not None and reading.counters[0]["in_flight"] > CROWD
        self._shared = (now + SHARING_SECONDS, reading) if is_crowded else None
        return timeout_error(what, reading)

    def _read_beside(self, phase: Phase, counters: Counters | None) -> Reading:
        context = self._context
        return Reading(
            context.plan,
            context.layout,
            phase,
            counters,
            [(node, instance.condition()) for node, instance in context.adopted],
            context.teardowns.failures.copy(),
            [(node, inner.read()) for node, inner in self.nested],
            context.losses.error().message if context.losses.has_lost_node else None,
            assignments=self._assignments.copy(),
        )
