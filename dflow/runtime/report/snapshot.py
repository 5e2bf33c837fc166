"""The scheduler's counters at one instant, and the statistics that come of them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dflow.plan.nodes import WindowBody
from dflow.plan.stats import GraphStats, NodeState, NodeStats, with_health
from dflow.plan.steps import Layout, Step
from dflow.runtime.instances.base import Condition
from dflow.runtime.report.batches import batches_of
from dflow.runtime.report.latency import latency_of

if TYPE_CHECKING:
    from dflow.models.settings import Assignment

Counters = tuple[dict[str, int], list[dict[str, Any]], bytes]  # as the core gives them
Phase = Literal["loading", "open", "closed"]

# A call is stuck once it has run for so many times the mean of the node's others.
FORSAKEN_RATIO = 3  # if its caller has gone
STUCK_RATIO = 20  # otherwise, and then only after STUCK_SECONDS
STUCK_SECONDS = 1.0

_TOTALS = "fed", "delivered", "skipped", "dropped", "failed", "cancelled", "in_flight"


class StepState(NamedTuple):
    calls: int = 0
    messages: int = 0
    retried: int = 0
    busy_ns: float = 0
    queued: int = 0
    fullest: int = 0  # the most that one stream has queued
    max_queued: int = 0
    dropped: int = 0
    unmatched: int = 0
    missed: int = 0  # sets for which `nearest` found nothing
    awaited_input: int = 0  # 1 + the side input that a set waits for
    crowded_input: int = 0  # 1 + one that is full
    failed: int = 0
    shed: int = 0  # calls that it did not start, since they could not have finished in time
    copied: int = 0
    delayed: int = 0  # messages that wait for another attempt
    lost: int = 0  # instances
    running: int = 0
    oldest_ns: int = 0  # how long the oldest of those has run
    forsaken_ns: int = 0  # and the oldest that has no caller left
    overtaking: int = 0  # finished calls that wait for an earlier one
    blocked_port: int = -1  # the output whose consumers have no room
    waits_for_reader: bool = False
    awaits_writer: bool = False  # input waits for a recording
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
    batches: int = 0  # these five are of a DynamicBatch, for all streams
    rows: int = 0
    own_size: float = 0
    padded_size: float = 0
    learnt_cost: float | None = None


class Outside(NamedTuple):
    """What the scheduler does not know of a node."""

    conditions: Sequence[Condition] = ()
    failed_teardowns: int = 0
    inner_state: NodeState = "idle"  # the worst in the graphs that are nested in it
    is_inner_healthy: bool = True
    assignment: "Assignment | None" = None


class Snapshot(NamedTuple):
    totals: dict[str, int]  # as in GraphStats
    steps: dict[Step, StepState]
    latencies: bytes
    phase: Phase
    outside: Mapping[str, Outside]  # by node, where there is anything

    @classmethod
    def of(
        cls,
        layout: Layout,
        counters: Counters | None,
        phase: Phase,
        outside: Mapping[str, Outside] = {},
    ) -> "Snapshot":
        if counters is None:
            nothing = dict.fromkeys(layout.steps, StepState())
            return cls(dict.fromkeys(_TOTALS, 0), nothing, b"", phase, outside)
        totals, stages, latencies = counters
        states = dict(zip(layout.steps, [StepState(**stage) for stage in stages], strict=True))
        return cls(totals, states, latencies, phase, outside)

    def running_nodes(self) -> list[str]:
        return list(dict.fromkeys(step.name for step, state in self.steps.items() if state.running))

    def by_node(self) -> dict[str, dict[Step, StepState]]:
        nodes: dict[str, dict[Step, StepState]] = {}
        for step, state in self.steps.items():
            if step.node is not None:
                nodes.setdefault(step.name, {})[step] = state
        return nodes

    def stats(self) -> GraphStats:
        nodes = {name: self._node_stats(name, parts) for name, parts in self.by_node().items()}
        healthy = (
            self.phase == "open"
            and all(node.state in ("idle", "running") for node in nodes.values())
            and all(each.is_inner_healthy for each in self.outside.values())
            and not any(state.lost for state in self.steps.values())
        )
        stats = GraphStats(**self.totals, nodes=nodes)
        return with_health(stats, healthy, latency_of(self.latencies))

    def _node_stats(self, name: str, parts: Mapping[Step, StepState]) -> NodeStats:
        """A node's joins and batches count with it, but only its own functions' calls are calls."""
        states, outside = parts.values(), self.outside.get(name, Outside())
        own = [state for step, state in parts.items() if is_own_call(step)]
        batches = batches_of(parts)
        return NodeStats(
            calls=sum(state.calls for state in own),
            busy_seconds=sum(state.busy_ns for state in own) / 1e9,
            queued=sum(max(state.waiting, default=0) + state.delayed for state in states),
            max_queued=max(state.max_queued for state in states),
            dropped=sum(state.dropped for state in states),
            failed=sum(state.failed for state in states) + outside.failed_teardowns,
            copied_bytes=sum(each.copied for each in states)
            + sum(each.copied_bytes for each in outside.conditions),
            state="loading" if self.phase == "loading" else _state(parts, outside),
            running_seconds=max(state.oldest_ns for state in states) / 1e9,
            messages=sum(state.messages for state in own),
            retried=sum(state.retried for state in states),
            provider=outside.assignment.provider if outside.assignment else None,
            fallback=outside.assignment.fallback if outside.assignment else None,
            restarts=sum(each.restarts for each in outside.conditions),
            pids=tuple(each.pid for each in outside.conditions if each.pid is not None),
            unmatched=sum(state.unmatched for state in states),
            mean_batch_size=batches and batches.mean_size,
            padding_share=batches and batches.padding,
        )


def is_own_call(step: Step) -> bool:
    return step.kind not in ("absorb", "teardown") or isinstance(step.absorber, WindowBody)


def worst(states: "set[NodeState | None]") -> NodeState:
    order: tuple[NodeState, ...] = "lost", "restarting", "stuck", "running"
    return next((state for state in order if state in states), "idle")


def _state(parts: Mapping[Step, StepState], outside: Outside) -> NodeState:
    states: set[NodeState | None] = {each.state for each in outside.conditions}
    states.add(outside.inner_state)
    for step, state in parts.items():
        assert step.node is not None
        if step.kind != "absorb" and state.lost >= step.node.instances:
            states.add("lost")
        if state.running:
            states.add("stuck" if why_stuck(step, state) else "running")
    return worst(states)


def why_stuck(step: Step, state: StepState) -> str | None:
    """What shows that the step's oldest call is stuck, as the end of a sentence."""
    assert step.node is not None
    limit, seconds = step.node.options.call_timeout, state.oldest_ns / 1e9
    finished = state.calls - state.running
    usual = state.busy_ns / 1e9 / finished if finished > 0 else None
    if limit is not None:
        return "which is past its call_timeout" if seconds > limit + STUCK_SECONDS else None
    if step.kind == "teardown":
        return "which is a teardown" if seconds > STUCK_RATIO * STUCK_SECONDS else None
    if state.forsaken_ns and (usual is None or state.forsaken_ns / 1e9 > FORSAKEN_RATIO * usual):
        return "whose caller has timed out or cancelled it"
    if usual is not None and seconds > max(STUCK_SECONDS, STUCK_RATIO * usual):
        return f"where the others took {usual:.2g} s on average"
    return None
