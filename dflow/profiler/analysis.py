"""Reduces a trace to figures for each node, in memory that does not grow with its length."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflow.profiler.advice import Bottleneck, Effort, Load, Traits, bottleneck
from dflow.profiler.events import COUNT_BITS, Kind, Trace
from dflow.profiler.outline import TracedGraph

COLUMNS = 500  # of a timeline
MOST_SPANS = 300  # up to this many calls of a node are kept one by one

Events = NDArray[Any]


class Durations:
    """A histogram of nanoseconds, with bins 1% apart."""

    BIN_WIDTH = 0.01
    _BINS = 3600

    def __init__(self) -> None:
        self.counts = np.zeros(self._BINS, np.int64)
        self.count = self.total = self.longest = 0
        self.shortest = 2**63

    def add(self, nanoseconds: NDArray[np.int64]) -> None:
        bins = np.rint(np.log(np.maximum(nanoseconds, 1)) / self.BIN_WIDTH).astype(np.intp)
        self.counts += np.bincount(np.minimum(bins, self._BINS - 1), minlength=self._BINS)
        self.count += len(nanoseconds)
        self.total += int(nanoseconds.sum())
        self.shortest = min(self.shortest, int(nanoseconds.min()))
        self.longest = max(self.longest, int(nanoseconds.max()))

    def quantile(self, share: float) -> float:
        """In seconds; 0 if there are none."""
        if not self.count:
            return 0.0
        index = np.searchsorted(np.cumsum(self.counts), max(share * self.count, 1))
        return min(max(float(np.exp(index * self.BIN_WIDTH)), self.shortest), self.longest) / 1e9


class NodeFigures:
    def __init__(self, traits: Traits, graph: "GraphFigures") -> None:
        self.traits, self.graph = traits, graph
        self.calls = self.rows = self.dropped = self.failed = self.copied = self.capacity = 0
        self.durations, self.waits = Durations(), Durations()
        self.effort = Effort()
        self.spans: list[tuple[int, int, int]] = []  # start, end, instance
        self._busy_until = np.zeros(COLUMNS + 1)  # busy time up to each column's edge
        self._highest = np.full(COLUMNS, -1, np.int64)
        self._last = np.zeros(COLUMNS, np.int64)
        self._last_at = np.zeros(COLUMNS, np.int64)

    @property
    def load(self) -> Load:
        return Load(self.traits, self.calls, self.durations.total / 1e9, self.effort)

    @property
    def busy_share(self) -> float:
        return min(1.0, self.load.weight / self.graph.seconds)

    def busy_columns(self) -> NDArray[Any]:
        """The share of each column's time for which the node's instances were busy."""
        column = self.graph.seconds * 1e9 / COLUMNS
        return np.clip(np.diff(self._busy_until) / column / self.traits.instances, 0, 1)

    def depth_columns(self) -> NDArray[Any]:
        """The greatest depth of the queue within each column."""
        seen = np.maximum.accumulate(np.where(self._highest >= 0, np.arange(COLUMNS), 0))
        carried = np.concatenate([[0], self._last[seen][:-1]])
        depths: NDArray[Any] = np.maximum(self._highest, carried)
        return depths

    def add(self, kind: int, events: Events, is_call: bool) -> None:
        start, end, value = events["start"], events["end"], events["value"]
        if kind == Kind.CALLED and is_call:
            self._add_calls(events)
        elif kind == Kind.WORKED and is_call:
            mask = np.uint64(2**COUNT_BITS - 1)
            counts = [events["key"] >> np.uint64(i * COUNT_BITS) & mask for i in range(3)]
            parts = (end - start, value, *counts)
            self.effort = self.effort.plus(Effort(*(int(part.sum()) for part in parts)))
        elif kind in (Kind.WAITED, Kind.QUEUED) and is_call:
            self._add_depths(end, value)
            if kind == Kind.WAITED:
                self.waits.add(end - start)
        elif kind == Kind.DROPPED:
            self.dropped += len(events)
        elif kind == Kind.FAILED:
            self.failed += int(value.sum())
        elif kind == Kind.COPIED:
            self.copied += int(value.sum())

    def _add_calls(self, events: Events) -> None:
        start, end = events["start"], events["end"]
        rows = events["value"].astype(np.int64)
        # Without a batch, several rows are calls that travelled together, and share their time.
        calls = np.minimum(rows, 1) if self.traits.is_batched else rows
        self.calls += int(calls.sum())
        self.rows += int(rows.sum())
        shares = np.maximum(calls, 1)
        self.durations.add(np.repeat((end - start) // shares, shares))
        if self.durations.count <= MOST_SPANS:
            self.spans += events[["start", "end", "instance"]].tolist()
        edges = np.linspace(0, self.graph.ended - self.graph.began, COLUMNS + 1)
        self._busy_until += _time_since(start - self.graph.began, edges)
        self._busy_until -= _time_since(end - self.graph.began, edges)

    def _add_depths(self, when: NDArray[Any], depth: NDArray[Any]) -> None:
        position = (when - self.graph.began) / (self.graph.ended - self.graph.began)
        column = np.clip((position * COLUMNS).astype(np.intp), 0, COLUMNS - 1)
        np.maximum.at(self._highest, column, depth)
        np.maximum.at(self._last_at, column, when)
        is_last = when == self._last_at[column]
        self._last[column[is_last]] = depth[is_last]


def _time_since(times: NDArray[Any], edges: NDArray[Any]) -> NDArray[Any]:
    """For each edge, the sum of how long ago the earlier `times` were."""
    ordered = np.sort(times).astype(float)
    earlier = np.searchsorted(ordered, edges)
    since: NDArray[Any] = earlier * edges - np.concatenate([[0], np.cumsum(ordered)])[earlier]
    return since


class GraphFigures:
    """Its time runs from the start of its first call to the end of its last."""

    def __init__(self, traced: TracedGraph, began: int, ended: int) -> None:
        self.outline, self.began, self.ended = traced.outline, began, max(ended, began + 1)
        self.seconds = (self.ended - began) / 1e9
        self.nodes = {name: NodeFigures(traits, self) for name, traits in traced.nodes.items()}
        for stage in traced.stages.values():
            if stage.is_call:
                self.nodes[stage.node].capacity = max(self.nodes[stage.node].capacity, stage.depth)

    def bottleneck(self) -> Bottleneck | None:
        return bottleneck([node.load for node in self.nodes.values()])


class Total:
    """Of one name's ranges, or of one kind of work on a device."""

    def __init__(self) -> None:
        self.count = self.nanoseconds = self.modelled = self.nbytes = self.unfinished = 0


class Analysis:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.gil_waits = Durations()
        self.devices: dict[tuple[str, str, str], Total] = defaultdict(Total)
        self.ranges: dict[tuple[str, str], Total] = defaultdict(Total)
        self.graphs: list[GraphFigures] = []
        nodes: dict[int, tuple[NodeFigures, bool]] = {}
        extents = self._extents()
        for traced in trace.graphs:
            if spans := [extents[stage] for stage in traced.stages if stage in extents]:
                graph = GraphFigures(traced, min(s[0] for s in spans), max(s[1] for s in spans))
                self.graphs.append(graph)
                for number, stage in traced.stages.items():
                    nodes[number] = graph.nodes[stage.node], stage.is_call
        for events in trace.arrays():
            for kind, subject, group in _groups(events[~np.isin(events["kind"], _STAMPS)]):
                if kind == Kind.AWAITED_GIL:
                    self.gil_waits.add(group["end"] - group["start"])
                elif kind == Kind.DEVICE_RAN:
                    self._add_device(subject, group)
                elif subject in nodes:
                    nodes[subject][0].add(kind, group, nodes[subject][1])
        self._add_ranges()

    def _extents(self) -> dict[int, tuple[int, int]]:
        extents: dict[int, tuple[int, int]] = {}
        for events in self.trace.arrays():
            for _, stage, calls in _groups(events[events["kind"] == Kind.CALLED]):
                first, last = int(calls["start"].min()), int(calls["end"].max())
                before = extents.get(stage, (first, last))
                extents[stage] = min(first, before[0]), max(last, before[1])
        return extents

    def _add_device(self, subject: int, events: Events) -> None:
        label = self.trace.device_label(subject)
        total = self.devices[label.device, label.kind, label.name]
        total.count += len(events)
        total.nanoseconds += int((events["end"] - events["start"]).sum())
        total.modelled += int(events["key"].sum())
        total.nbytes += int(events["value"].sum())

    def _add_ranges(self) -> None:
        opened: dict[int, tuple[Total, int]] = {}
        for when, _, kind, _, key, _, subject, _ in self.trace.in_order(_STAMPS[:2]):
            if kind == Kind.RANGE_BEGAN:
                total = self.ranges[self.trace.label(subject)[:2]]
                total.count += 1
                opened[key] = total, when
            elif key in opened:
                total, began = opened.pop(key)
                total.nanoseconds += when - began
        for total, began in opened.values():
            total.nanoseconds += self.trace.ended - began
            total.unfinished += 1


_STAMPS = (Kind.RANGE_BEGAN, Kind.RANGE_ENDED, Kind.MARKED)


def _groups(events: Events) -> Iterator[tuple[int, int, Events]]:
    """The events of each kind and subject."""
    keys = events["subject"].astype(np.int64) << 8 | events["kind"]
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    for key, group in zip(distinct.tolist(), np.split(events[order], starts[1:]), strict=False):
        yield key & 0xFF, key >> 8, group
