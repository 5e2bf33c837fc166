"""A profile's figures as tables of text. The page shows the same rows."""

from dataclasses import dataclass
from typing import TypeAlias

from dflow.profiler.advice import PHRASES
from dflow.profiler.analysis import Analysis, GraphFigures, NodeFigures
from dflow.profiler.text import counted, duration, printable, shortened, size, table

Rows: TypeAlias = list[list[str]]  # the first is the heading

_LONGEST_NAME = 40
_MOST_RANGES = 15
_MOSTLY_IDLE = 0.3


@dataclass(frozen=True)
class NodeSummary:
    """Times are in seconds. A batch is one call; a generator is timed from yield to yield.

    `busy_share` is of the time from the graph's first call to its last, over all replicas.
    """

    calls: int
    p50: float
    p99: float
    busy_seconds: float
    busy_share: float
    queue_p50: float
    queue_p99: float
    mean_batch: float
    dropped: int
    failed: int
    copied_bytes: int


class Summary(str):
    """The text, with the figures of the graph that it ends with: the busiest.

    `cause` is "computing", "sleeping", "gil", "short", "elsewhere", "device" or "unknown".
    """

    nodes: dict[str, NodeSummary]
    bottleneck: str | None
    cause: str | None
    events: int
    lost_events: int

    def __repr__(self) -> str:
        return str(self)


def summarize(analysis: Analysis) -> Summary:
    graphs = by_load(analysis)[::-1]
    sections = [notes(analysis)]
    sections += [table(rows, left=(0, 1)) for rows in (range_rows(analysis), device_rows(analysis))]
    for graph in graphs:
        heading = printable(f"Graph {graph.outline.name!r}, {duration(graph.seconds)}")
        rows = [[shortened(cell, _LONGEST_NAME) for cell in row] for row in node_rows(graph)]
        why = len(rows[0]) - 1
        sections.append([heading, *table(rows, left=(0, why)), *map(printable, verdict(graph))])
    if not graphs:
        sections.append(["No node of a graph ran while the profiler was on."])
    summary = Summary("\n\n".join("\n".join(lines) for lines in sections if lines))
    found = graphs[-1].bottleneck() if graphs else None
    summary.nodes = {name: _figures(n) for g in graphs[-1:] for name, n in g.nodes.items()}
    summary.bottleneck, summary.cause = (found.node, found.cause) if found else (None, None)
    summary.events, summary.lost_events = analysis.trace.count, analysis.trace.lost
    return summary


def by_load(analysis: Analysis) -> list[GraphFigures]:
    """The busiest first."""
    return sorted(analysis.graphs, key=lambda g: -max(n.load.weight for n in g.nodes.values()))


def _figures(node: NodeFigures) -> NodeSummary:
    return NodeSummary(
        calls=node.calls,
        p50=node.durations.quantile(0.5),
        p99=node.durations.quantile(0.99),
        busy_seconds=node.load.busy_seconds,
        busy_share=node.busy_share,
        queue_p50=node.waits.quantile(0.5),
        queue_p99=node.waits.quantile(0.99),
        mean_batch=node.rows / max(node.calls, 1),
        dropped=node.dropped,
        failed=node.failed,
        copied_bytes=node.copied,
    )


def notes(analysis: Analysis) -> list[str]:
    trace, waits = analysis.trace, analysis.gil_waits
    lines = [f"{counted(trace.count, 'event')} in {duration((trace.ended - trace.began) / 1e9)}."]
    if waits.count:
        total = duration(waits.total / 1e9)
        lines[0] += f" {counted(waits.count, 'wait')} for the GIL between calls, {total} in all."
    if trace.lost:
        lines.append(
            f"A thread's buffer was full and lost {counted(trace.lost, 'later event')}, so the "
            "figures are incomplete. Profile a shorter run, or raise buffer_events."
        )
    if unfinished := sum(total.unfinished for total in analysis.ranges.values()):
        lines.append(f"Closed {counted(unfinished, 'range')} still open at the end.")
    return lines


def verdict(graph: GraphFigures) -> list[str]:
    found = graph.bottleneck()
    if found is None:
        return []
    lines = [str(found)]
    if sum(node.busy_share for node in graph.nodes.values()) < _MOSTLY_IDLE:
        lines.insert(0, "The nodes were idle most of the time: look first at what feeds the graph.")
    return lines


def node_rows(graph: GraphFigures) -> Rows:
    """Columns that would be empty are left out."""
    rows = [["node", "calls", "p50", "p99", "busy", "queue p50", "queue p99"]]
    rows[0] += ["batch", "dropped", "failed", "copied", "mostly"]
    for name, node in graph.nodes.items():
        f, ran = _figures(node), node.durations.count
        rows.append(
            [
                name,
                f"{f.calls:,}" if node.capacity else "-",  # a gather runs no calls
                *(duration(time) if ran else "-" for time in (f.p50, f.p99)),
                f"{f.busy_share:.1%}",
                *(duration(t) if node.waits.count else "-" for t in (f.queue_p50, f.queue_p99)),
                f"{f.mean_batch:.1f}" if node.traits.is_batched else "",
                *(f"{count:,}" if count else "" for count in (f.dropped, f.failed)),
                size(f.copied_bytes) if f.copied_bytes else "",
                PHRASES[node.load.cause] if ran else "",
            ]
        )
    last = len(rows[0]) - 1
    kept = [i for i in range(last) if any(row[i] for row in rows[1:])] + [last]
    return [[row[i] for i in kept] for row in rows]


def range_rows(analysis: Analysis) -> Rows:
    ranges = [item for item in analysis.ranges.items() if item[0][0] != "worker"]
    ranges.sort(key=lambda item: -item[1].nanoseconds)
    rows = [
        [name, tag, f"{t.count:,}", *(duration(t.nanoseconds / n / 1e9) for n in (t.count, 1))]
        for (tag, name), t in ranges[:_MOST_RANGES]
    ]
    if len(ranges) > _MOST_RANGES:
        rows.append([f"and {len(ranges) - _MOST_RANGES:,} more", "", "", "", ""])
    return [["range", "tag", "count", "mean", "total"], *rows] if rows else []


def device_rows(analysis: Analysis) -> Rows:
    rows = [
        [
            device,
            f"{kind} {name}".strip(),
            f"{total.count:,}",
            size(total.nbytes),
            duration(total.nanoseconds / 1e9),
            duration(total.modelled / 1e9),
        ]
        for (device, kind, name), total in sorted(analysis.devices.items())
    ]
    return [["device", "work", "count", "bytes", "measured", "modelled"], *rows] if rows else []
