"""A profile as one HTML page. Every chart is inline SVG, and nothing is fetched."""

import math
import re
from collections.abc import Callable, Container, Iterable, Sequence
from importlib import resources

import numpy as np

from dflow.profiler import summary
from dflow.profiler.analysis import COLUMNS, Analysis, Durations, GraphFigures, NodeFigures
from dflow.profiler.drawing import Heat, escaped, svg
from dflow.profiler.text import counted, duration

Ticks = list[tuple[float, str]]  # a share of the axis, and its label

_HEIGHT = 20  # of a chart's row, in its own units
_BARS = 100  # of a distribution
_MOST_GRAPHS = 20
_OPTION = re.compile(r'\b\w+=(?:\d+|"\w+"|\w+\(\d+\))')


def page(analysis: Analysis) -> str:
    graphs = summary.by_load(analysis)
    overview, *warnings = summary.notes(analysis)
    if not graphs:
        warnings.append("No node of a graph ran while the profiler was on.")
    if len(graphs) > _MOST_GRAPHS:
        warnings.append(f"Of {len(graphs):,} graphs, the {_MOST_GRAPHS} busiest are shown.")
    style, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8")
        for name in ("page.css", "page.js")
    )
    title = f"dflow profile: {graphs[0].outline.name}" if graphs else "dflow profile"
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1">',
        f'<link rel="icon" href="data:,"><title>{escaped(title)}</title>',
        f"<style>{style}</style></head><body><main>",
        f'<header><h1>dflow profile</h1><p class="quiet">{escaped(overview)}</p></header>',
        *(f'<p class="warning">{escaped(warning)}</p>' for warning in warnings),
        *map(_graph, graphs[:_MOST_GRAPHS]),
    ]
    if rows := summary.range_rows(analysis):
        parts.append(_card("Ranges", "The longest in total first.", _table(rows, (0, 1))))
    if rows := summary.device_rows(analysis):
        hint = "The simulation's time was measured; the device's is modelled from its profile."
        parts.append(_card("Simulated devices", hint, _table(rows, (0, 1))))
    return "\n".join([*parts, f"</main><script>{script}</script></body></html>"])


def _card(title: str, hint: str, body: str) -> str:
    return (
        f'<section class="card"><h3>{title}<span class="quiet">{hint}</span></h3>{body}</section>'
    )


def _graph(graph: GraphFigures) -> str:
    found = graph.bottleneck()
    worst = found.node if found else None
    nodes = [node for node in graph.nodes.values() if node.durations.count]
    calls = counted(sum(node.calls for node in nodes), "call")
    extent = f"{counted(len(graph.nodes), 'node')}, {calls} in {duration(graph.seconds)}"
    parts = [
        f'<article><h2><bdi>{escaped(graph.outline.name)}</bdi><span class="quiet">{extent}</span>'
        "</h2>"
    ]
    if found is not None:
        idle = "".join(f"<p>{escaped(line)}</p>" for line in summary.verdict(graph)[:-1])
        parts.append(
            f'<div class="verdict"><p><strong>{escaped(found.finding)}</strong></p>'
            f"<p>{_with_code(found.advice)}</p>{idle}</div>"
        )
    heat = {n.traits.name: Heat(n.busy_share, _caption(n), n.traits.name == worst) for n in nodes}
    picture = f'<div class="picture">{svg(graph.outline, heat)}</div>'
    hint = "Each node's busy share, also as its colour, and p50. Click one to follow it below."
    parts.append(_card("Graph", hint, picture))
    rows = summary.node_rows(graph)
    hint = "How long a call takes, and how long a message waits for it. Click a heading to sort."
    parts.append(_card("Nodes", hint, _table(rows, (0, len(rows[0]) - 1), worst)))
    if nodes:
        parts += _charts(graph, nodes, worst)
    return "\n".join([*parts, "</article>"])


def _with_code(advice: str) -> str:
    """Advice holds none of the user's text."""
    return _OPTION.sub(r"<code>\g<0></code>", advice)


def _caption(node: NodeFigures) -> str:
    return f"{node.busy_share:.0%} · {duration(node.durations.quantile(0.5))}"


def _marks(node: str, worst: str | None) -> str:
    return f'data-node="{escaped(node)}"' + (" data-worst" if node == worst else "")


def _table(rows: summary.Rows, left: Container[int], worst: str | None = None) -> str:
    heading, *body = rows

    def cell(tag: str, column: int, text: str) -> str:
        side = ' class="left"' if column in left else ""
        content = f"<button>{text}</button>" if tag == "th" else f"<bdi>{escaped(text)}</bdi>"
        if tag == "td" and heading[column] == "busy":
            content += f'<span class="meter"><i style="width:{text}"></i></span>'
        return f"<{tag}{side}>{content}</{tag}>"

    lines = ["<thead><tr>", *(cell("th", *each) for each in enumerate(heading)), "</tr></thead>"]
    for row in body:
        lines.append("<tr>" if worst is None else f"<tr {_marks(row[0], worst)}>")
        lines += [*(cell("td", *each) for each in enumerate(row)), "</tr>"]
    return f'<div class="wide"><table>{"".join(lines)}</table></div>'


def _charts(graph: GraphFigures, nodes: Sequence[NodeFigures], worst: str | None) -> list[str]:
    def chart(
        shown: Iterable[NodeFigures], draw: Callable[[NodeFigures], tuple[str, str]], ticks: Ticks
    ) -> str:
        grid = "".join(f"M{share * COLUMNS:.1f} 0v{_HEIGHT}" for share, _ in ticks)
        rows = []
        for node in shown:
            name, (shapes, note) = escaped(node.traits.name), draw(node)
            rows.append(
                f'<div class="row" {_marks(node.traits.name, worst)}>'
                f'<span class="name" title="{name}"><bdi>{name}</bdi></span>'
                f'<svg viewBox="0 0 {COLUMNS} {_HEIGHT}" preserveAspectRatio="none">'
                f'<path class="grid" d="{grid}"/>{shapes}</svg>'
                f'<span class="quiet">{note}</span></div>'
            )
        axis = "".join(f'<span style="left:{share:.2%}">{text}</span>' for share, text in ticks)
        rows.append(f'<div class="row foot"><span></span><div class="axis">{axis}</div></div>')
        return "".join(rows)

    low = math.floor(math.log10(max(min(node.durations.shortest for node in nodes), 1)))
    high = max(math.ceil(math.log10(max(node.durations.longest for node in nodes) + 1)), low + 1)
    decades = [((n - low) / (high - low), duration(10.0**n / 1e9)) for n in range(low, high + 1)]
    times = _time_ticks(graph.seconds)
    queued = [node for node in nodes if node.depth_columns().max() > 1]
    most = max((int(node.depth_columns().max()) for node in queued), default=1)
    queues = chart(queued, lambda node: _depths(node, most), times) if queued else ""
    if others := len(nodes) - len(queued):
        left_out = counted(others, "queue")
        queues += f'<p class="quiet">{left_out} never held more than one message.</p>'
    return [
        _card("Timeline", "When each node was in a call.", chart(nodes, _timeline, times)),
        _card("Queue depths", "How full each queue was. They fill up to the bottleneck.", queues),
        _card(
            "Latency",
            "Durations of calls, on a logarithmic scale. Solid line: p50. Dotted: p99.",
            chart(nodes, lambda node: _distribution(node.durations, low, high), decades),
        ),
    ]


def _time_ticks(seconds: float) -> Ticks:
    power = 10 ** math.floor(math.log10(seconds / 8))
    interval = next(power * factor for factor in (1, 2, 5, 10) if seconds / (power * factor) <= 8)
    count = int(seconds / interval) + 1
    return [(i * interval / seconds, duration(i * interval) if i else "0") for i in range(count)]


def _area(shares: Sequence[float]) -> str:
    """A staircase across the row. Anything above zero is tall enough to be seen."""
    width, level, path = COLUMNS / len(shares), 0.0, [f"M0 {_HEIGHT}"]
    for index, share in enumerate(shares):
        height = round(max(share * (_HEIGHT - 2), 1), 1) if share > 1e-6 else 0
        if height != level:
            path.append(f"H{index * width:g}V{_HEIGHT - height:g}")
            level = height
    return f'<path class="fill" d="{"".join(path)}H{COLUMNS}V{_HEIGHT}z"/>'


def _timeline(node: NodeFigures) -> tuple[str, str]:
    note = f"{node.busy_share:.0%} busy"
    if len(node.spans) < node.durations.count:
        return _area(node.busy_columns().tolist()), note
    scale = COLUMNS / (node.graph.seconds * 1e9)
    track = (_HEIGHT - 2) / node.traits.instances  # the height that each instance gets
    rects = (
        f'<rect class="fill" x="{(start - node.graph.began) * scale:.2f}" y="{2 + i * track:.1f}" '
        f'width="{max((end - start) * scale - 0.4, 0.4):.2f}" height="{track * 0.92:.1f}">'
        f"<title>{duration((end - start) / 1e9)}</title></rect>"
        for start, end, i in node.spans
    )
    return "".join(rects), note


def _depths(node: NodeFigures, most: int) -> tuple[str, str]:
    """A full row is a full queue, or `most` messages if that is fewer."""
    depths = node.depth_columns()
    deepest = int(depths.max())
    shares = depths / max(deepest, min(node.capacity, most))
    return _area(shares.tolist()), f"up to {deepest:,} of {node.capacity:,}"


def _distribution(durations: Durations, low: int, high: int) -> tuple[str, str]:
    exponents = np.arange(len(durations.counts)) * Durations.BIN_WIDTH / math.log(10)
    bars, _ = np.histogram(
        np.clip(exponents, low, high), _BARS, (low, high), weights=durations.counts
    )
    p50, p99 = durations.quantile(0.5), durations.quantile(0.99)
    shapes = _area((bars / bars.max()).tolist())
    for name, seconds in ("p50", p50), ("p99", p99):
        share = (math.log10(max(seconds * 1e9, 1)) - low) / (high - low)
        shapes += f'<path class="{name}" d="M{share * COLUMNS:.1f} 0v{_HEIGHT}"/>'
    return shapes, f"{duration(p50)} · {duration(p99)}"
