"""Places a graph's boxes and routes its arrows. Graphviz sees only sizes, never names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dflow._extras import require
from dflow.profiler.outline import Arrow

Point = tuple[float, float]

MOST_BOXES = 600  # Graphviz's time grows steeply beyond this
ROOM = (1120, 900)  # what a picture should fit in, if it can
_INCH = 72
_GAP = (56, 18)


class Placement(NamedTuple):
    width: float
    height: float
    centres: list[Point]
    curves: list[list[Point]]  # for each arrow: a start, then three points for each cubic piece
    labels: list[Point]

    @property
    def scale_to_fit(self) -> float:
        return min(ROOM[0] / self.width, ROOM[1] / self.height, 1)


def place(sizes: Sequence[Point], arrows: Sequence[Arrow]) -> Placement:
    """Across or down, whichever fits better. Without the `pictures` extra, in plain columns."""
    try:
        graphviz = require("pygraphviz", "pictures", "Laying out a graph")
    except ImportError:
        graphviz = None
    if graphviz is None or len(sizes) > MOST_BOXES:
        return _in_columns(sizes, arrows)
    across = _by_graphviz(graphviz, sizes, arrows, "LR")
    if across.scale_to_fit > 0.85:
        return across
    return max(across, _by_graphviz(graphviz, sizes, arrows, "TB"), key=lambda p: p.scale_to_fit)


def _by_graphviz(
    graphviz: Any, sizes: Sequence[Point], arrows: Sequence[Arrow], direction: str
) -> Placement:
    graph = graphviz.AGraph(
        directed=True, strict=False, rankdir=direction, nodesep=0.2, ranksep=0.42
    )
    for box, (width, height) in enumerate(sizes):
        size = {"width": width / _INCH, "height": height / _INCH, "fixedsize": "true"}
        graph.add_node(box, shape="box", label="", **size)
    for number, arrow in enumerate(arrows):
        graph.add_edge(arrow.source, arrow.target, key=str(number), arrowsize=0.7)
    graph.layout("dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x, height - y

    centres = [point(graph.get_node(box).attr["pos"]) for box in range(len(sizes))]
    curves = []
    for number, arrow in enumerate(arrows):
        parts = graph.get_edge(arrow.source, arrow.target, str(number)).attr["pos"].split()
        curves.append([point(part) for part in parts if not part.startswith("e,")])
    return Placement(width, height, centres, curves, list(map(_middle, curves)))


def _middle(curve: Sequence[Point]) -> Point:
    (x0, y0), (x1, y1) = curve[(len(curve) - 1) // 2], curve[len(curve) // 2]
    return (x0 + x1) / 2, (y0 + y1) / 2


def _in_columns(sizes: Sequence[Point], arrows: Sequence[Arrow]) -> Placement:
    ranks = [0] * len(sizes)
    for _ in sizes:  # a class whose methods feed each other makes a loop
        behind = [a for a in arrows if a.source != a.target and ranks[a.target] <= ranks[a.source]]
        if not behind:
            break
        for arrow in arrows:
            if arrow.source != arrow.target:
                ranks[arrow.target] = max(ranks[arrow.target], ranks[arrow.source] + 1)
    columns = [[b for b, r in enumerate(ranks) if r == rank] for rank in sorted(set(ranks))]
    row = max(height for _, height in sizes) + _GAP[1]
    height, left = row * max(map(len, columns)), 0.0
    centres: list[Point] = [(0, 0)] * len(sizes)
    for column in columns:
        width = max(sizes[box][0] for box in column)
        for position, box in enumerate(column):
            centres[box] = left + width / 2, height / 2 + row * (position + (1 - len(column)) / 2)
        left += width + _GAP[0]
    curves = []
    for arrow in arrows:
        (x0, y0), (x1, y1) = centres[arrow.source], centres[arrow.target]
        x0, x1 = x0 + sizes[arrow.source][0] / 2, x1 - sizes[arrow.target][0] / 2 - 7
        bow = row * 0.8 if ranks[arrow.target] != ranks[arrow.source] + 1 else 0
        curves.append([(x0, y0), (x0 + 28, y0 - bow), (x1 - 28, y1 - bow), (x1, y1)])
    return Placement(left - _GAP[0], height, centres, curves, list(map(_middle, curves)))
