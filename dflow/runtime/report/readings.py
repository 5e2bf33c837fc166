"""All that is known of a graph at one instant, taken quickly and worked out only when asked for.

Under overload, timeouts come by the thousand, and the text of nearly all of them goes unread.
"""

from collections import UserString
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from dflow.plan.nodes import Plan
from dflow.plan.steps import Layout
from dflow.runtime.instances.base import Condition
from dflow.runtime.report.explanation import ailments, assignments, explain, full_streams, waits
from dflow.runtime.report.snapshot import Counters, Outside, Phase, Snapshot, worst

if TYPE_CHECKING:
    from dflow.models.settings import Assignment


class Reading(NamedTuple):
    """It refers to nothing that runs."""

    plan: Plan
    layout: Layout
    phase: Phase
    counters: Counters | None  # None until the graph has started
    conditions: Sequence[tuple[str, Condition]]  # by node
    failed_teardowns: Mapping[str, int]
    nested: Sequence[tuple[str, "Reading"]]  # by node
    loss: str | None = None  # of a node's last instance
    unread: tuple[int, ...] = ()  # by output
    full_streams: tuple[int, list[tuple[object, int]]] = (0, [])
    assignments: Mapping[str, "Assignment"] = {}  # by node

    def snapshot(self) -> Snapshot:
        conditions: dict[str, list[Condition]] = {}
        for node, condition in self.conditions:
            conditions.setdefault(node, []).append(condition)
        outside = {
            node: Outside(conditions.get(node, ()), self.failed_teardowns.get(node, 0))
            for node in (*conditions, *self.failed_teardowns)
        }
        for node, assignment in self.assignments.items():
            outside[node] = outside.get(node, Outside())._replace(assignment=assignment)
        for node, inner in self.nested:
            stats, known = inner.snapshot().stats(), outside.get(node, Outside())
            outside[node] = known._replace(
                inner_state=worst({known.inner_state, *(n.state for n in stats.nodes.values())}),
                is_inner_healthy=known.is_inner_healthy and stats.healthy,
            )
        return Snapshot.of(self.layout, self.counters, self.phase, outside)

    def explain(self) -> str:
        if self.counters is None:
            return f"The graph is {'closed' if self.phase == 'closed' else 'loading its nodes'}."
        snapshot = self.snapshot()
        ailing, causes = self._findings(snapshot)
        causes += full_streams(*self.full_streams)
        return explain(self.plan, snapshot, self.unread, ailing, causes)

    def _findings(self, snapshot: Snapshot) -> tuple[list[str], list[str]]:
        """Its ailing nodes, and those of its nested graphs; and what the latter wait for."""
        ailing = [] if self.loss is None else [self.loss]
        causes: list[str] = []
        for node, inner in self.nested:
            state, place = inner.snapshot(), f"In {node!r}: "
            inner_ailing, inner_causes = inner._findings(state)
            inner_causes += assignments(state)
            ailing += [place + line for line in inner_ailing]
            causes += [place + line for line in (*inner_causes, *waits(inner.plan, state))]
        return list(dict.fromkeys([*ailing, *ailments(snapshot)])), causes


class LazyText(UserString):
    """A string that `make` gives when it is first looked at. It is pickled as a plain one."""

    def __init__(self, make: Callable[[], str] | str) -> None:
        self._make = make  # a str where one of UserString's methods makes another of this class

    @cached_property
    def data(self) -> str:  # type: ignore[override]
        make = self._make
        made = self._make = make if isinstance(make, str) else make()
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.data,)


def timeout_error(what: str, reading: Reading) -> TimeoutError:
    return TimeoutError(LazyText(lambda: f"{what}. {reading.explain()}"))
