"""Draws a graph as SVG. A page can recolour it through the CSS variables that it names."""

import html
from collections.abc import Mapping
from typing import NamedTuple

from dflow.profiler.outline import Box, Outline
from dflow.profiler.placement import Point, place
from dflow.profiler.text import printable, shortened, width

_LONGEST_NAME = 28  # columns; the tooltip has the rest
_SMALLEST_SCALE = 0.85
_MARGIN = 8
_LINE = "var(--dflow-line,#8a93a3)"
_INK = "var(--dflow-ink,#1b2230)"
_PAPER = "var(--dflow-paper,#f6f7fa)"
_HEAT = "var(--dflow-heat,#e8590c)"


class Heat(NamedTuple):
    load: float  # from 0 to 1
    caption: str
    is_bottleneck: bool


def escaped(text: str) -> str:
    return html.escape(printable(text))


def svg(outline: Outline, heat: Mapping[str, Heat] | None = None) -> str:
    heats = [heat.get(box.name) if heat and box.role == "node" else None for box in outline.boxes]
    texts = [_lines(box, each) for box, each in zip(outline.boxes, heats, strict=True)]
    sizes = [_size(lines) for lines in texts]
    placed = place(sizes, outline.arrows)
    full = placed.width + 2 * _MARGIN, placed.height + 2 * _MARGIN
    scale = max(placed.scale_to_fit, _SMALLEST_SCALE)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{escaped(outline.name)}" '
        f'width="{full[0] * scale:.0f}" height="{full[1] * scale:.0f}" '
        f'viewBox="{-_MARGIN} {-_MARGIN} {full[0]:.0f} {full[1]:.0f}" '
        'font-family="system-ui,sans-serif" text-anchor="middle">'
        '<defs><marker id="dflow-tip" viewBox="0 0 8 8" refX="1" refY="4" markerWidth="6" '
        f'markerHeight="6" orient="auto"><path d="M0 0 8 4 0 8z" style="fill:{_LINE}"/></marker>'
        "</defs>"
    ]
    for arrow, curve in zip(outline.arrows, placed.curves, strict=True):
        first, *rest = (f"{x:.1f} {y:.1f}" for x, y in curve)
        dashes = ' stroke-dasharray="5 4"' if arrow.is_latest else ""
        parts.append(
            f'<path d="M{first}C{" ".join(rest)}" style="fill:none;stroke:{_LINE}" '
            f'stroke-width="1.3" marker-end="url(#dflow-tip)"{dashes}/>'
        )
    parts += map(_box, outline.boxes, heats, texts, placed.centres, sizes)
    parts += [
        f'<text x="{x:.1f}" y="{y - 3:.1f}" font-size="10" paint-order="stroke" stroke-width="3" '
        f'style="fill:{_INK};stroke:{_PAPER}">{escaped(arrow.label)}</text>'
        for arrow, (x, y) in zip(outline.arrows, placed.labels, strict=True)
        if arrow.label
    ]
    return "".join([*parts, "</svg>"])


def _lines(box: Box, heat: Heat | None) -> list[str]:
    small = (box.detail, heat.caption if heat else "")
    return [shortened(box.name, _LONGEST_NAME), *(line for line in small if line)]


def _size(lines: list[str]) -> Point:
    widest = max([8.6 * width(lines[0]), *(6.3 * width(line) for line in lines[1:])])
    return max(widest + 20, 44), 16 + 14 * len(lines)


def _box(box: Box, heat: Heat | None, lines: list[str], centre: Point, size: Point) -> str:
    left, top = centre[0] - size[0] / 2, centre[1] - size[1] / 2
    is_worst = heat is not None and heat.is_bottleneck
    shape = (
        f'x="{left:.1f}" y="{top:.1f}" width="{size[0]:.1f}" height="{size[1]:.1f}" '
        f'rx="{6 if box.role == "node" else size[1] / 2}"'
    )
    marks = "" if heat is None else f' data-node="{escaped(box.name)}"'
    parts = [
        f"<g{marks}{' data-worst' if is_worst else ''}>",
        f"<title>{escaped(box.name)}</title>",
        f'<rect {shape} style="fill:{_PAPER};stroke:{_HEAT if is_worst else _LINE}" '
        f'stroke-width="{3 if is_worst else 1}"/>',
    ]
    if heat is not None:
        parts.append(f'<rect {shape} style="fill:{_HEAT}" opacity="{0.62 * heat.load**1.5:.2f}"/>')
    for number, line in enumerate(lines):
        weight = 600 if number == 0 and box.role == "node" else 400
        parts.append(
            f'<text x="{centre[0]:.1f}" y="{top + 19.5 + 14 * number:.1f}" style="fill:{_INK}" '
            f'font-size="{11 if number else 13}" font-weight="{weight}">{html.escape(line)}</text>'
        )
    return "".join([*parts, "</g>"])
