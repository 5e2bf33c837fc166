"""The scheduler's counters at one instant, and the statistics that come of them."""

from dataclasses import fields
from typing import Any, NamedTuple

from dflow.plan.nodes import WindowBody
from dflow.plan.stats import GraphStats, NodeStats
from dflow.plan.steps import Layout, Step

Counters = tuple[dict[str, int], list[dict[str, Any]]]  # as the core gives them


class StepState(NamedTuple):
    calls: int = 0
    busy_ns: int = 0
    queued: int = 0
    fullest: int = 0  # the most that one stream has queued
    max_queued: int = 0
    dropped: int = 0
    failed: int = 0
    copied: int = 0
    running: int = 0
    oldest_ns: int = 0  # how long the oldest of those has run
    forsaken: int = 0  # how many of them have no caller left
    overtaking: int = 0  # finished calls that wait for an earlier one
    blocked_port: int = -1  # the output whose consumers have no room
    waits_for_reader: bool = False
    over_budget: bool = False  # input waits because of `max_bytes`
    behind_paused: bool = False  # it has work, and paused generators keep every instance
    holding: bool = False  # data that a later message, or a flush, would release
    is_short: bool = False
    examined_ns: int = 0  # these five are an advice.Effort
    cpu_ns: int = 0
    gil_samples: int = 0
    gil_holding: int = 0
    gil_excluded: int = 0
    waiting: tuple[int, ...] = ()  # by input


class Snapshot(NamedTuple):
    totals: dict[str, int]  # as in GraphStats
    steps: dict[Step, StepState]

    @classmethod
    def of(cls, layout: Layout, counters: Counters | None) -> "Snapshot":
        if counters is None:
            totals = {each.name: 0 for each in fields(GraphStats) if each.name != "nodes"}
            return cls(totals, dict.fromkeys(layout.steps, StepState()))
        totals, stages = counters
        states = [StepState(**stage) for stage in stages]
        return cls(totals, dict(zip(layout.steps, states, strict=True)))

    def add_copied(self, node: str, size: int) -> None:
        step = next(step for step in self.steps if step.name == node)
        self.steps[step] = self.steps[step]._replace(copied=self.steps[step].copied + size)

    def running_nodes(self) -> list[str]:
        return list(dict.fromkeys(step.name for step, state in self.steps.items() if state.running))

    def stats(self) -> GraphStats:
        by_node: dict[str, list[tuple[Step, StepState]]] = {}
        for step, state in self.steps.items():
            if step.node is not None:
                by_node.setdefault(step.name, []).append((step, state))
        nodes = {name: _node_stats(parts) for name, parts in by_node.items()}
        return GraphStats(**self.totals, nodes=nodes)


def is_own_call(step: Step) -> bool:
    return step.kind not in ("absorb", "teardown") or isinstance(step.absorber, WindowBody)


def _node_stats(parts: list[tuple[Step, StepState]]) -> NodeStats:
    """A node's joins and batches count with it, but only its own functions' calls are calls."""
    states = [state for _, state in parts]
    own = [s for step, s in parts if is_own_call(step)]
    return NodeStats(
        calls=sum(state.calls for state in own),
        busy_seconds=sum(state.busy_ns for state in own) / 1e9,
        queued=sum(max(state.waiting, default=0) for state in states),
        max_queued=max(state.max_queued for state in states),
        dropped=sum(state.dropped for state in states),
        failed=sum(state.failed for state in states),
        copied_bytes=sum(state.copied for state in states),
    )
