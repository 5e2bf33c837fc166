"""A graph as text, Mermaid, DOT or SVG. Names appear only in labels, so any name stays text."""

from dflow.profiler.drawing import svg as as_svg
from dflow.profiler.outline import Outline
from dflow.profiler.text import printable, table

__all__ = ["as_dot", "as_mermaid", "as_svg", "as_text"]


def as_text(outline: Outline) -> str:
    sources: list[list[str]] = [[] for _ in outline.boxes]
    for arrow in outline.arrows:
        sources[arrow.target].append(f"{outline.boxes[arrow.source].name} {arrow.label}".strip())
    rows = [
        (box.name, f"<- {', '.join(names)}" if names else "(input)", box.detail)
        for box, names in zip(outline.boxes, sources, strict=True)
    ]
    lines = table(rows, left=(0, 1, 2))
    return "\n".join([f"graph {printable(outline.name)}", *(f"  {line}" for line in lines)])


def as_mermaid(outline: Outline) -> str:
    lines = ["flowchart LR"]
    for number, box in enumerate(outline.boxes):
        label = "<br>".join(_mermaid_text(line) for line in (box.name, box.detail) if line)
        shape = f'["{label}"]' if box.role == "node" else f'(["{label}"])'
        lines.append(f"    n{number}{shape}")
    for arrow in outline.arrows:
        line = "-.->" if arrow.is_latest else "-->"
        label = f'|"{_mermaid_text(arrow.label)}"|' if arrow.label else ""
        lines.append(f"    n{arrow.source} {line}{label} n{arrow.target}")
    return "\n".join(lines)


def _mermaid_text(text: str) -> str:
    """Mermaid reads Markdown, HTML and directives in a label, so punctuation goes as entities."""
    text = printable(text)

    def is_plain(position: int, character: str) -> bool:
        if character in "_ ":  # these mean something only at the edge of a word
            around = text[position - 1 : position] + text[position + 1 : position + 2]
            return len(around) == 2 and (around.isalnum() or character == " ")
        return character.isalnum() or character == "," or not character.isascii()

    return "".join(c if is_plain(i, c) else f"#{ord(c)};" for i, c in enumerate(text))


def as_dot(outline: Outline) -> str:
    lines = [
        f'digraph "{_dot_text(outline.name)}" {{',
        "    rankdir=LR;",
        '    node [shape=box, style=rounded, fontname="sans-serif"];',
        '    edge [fontname="sans-serif", fontsize=10];',
    ]
    for number, box in enumerate(outline.boxes):
        label = "\\n".join(_dot_text(line) for line in (box.name, box.detail) if line)
        shape = "" if box.role == "node" else ", shape=ellipse"
        lines.append(f'    n{number} [label="{label}"{shape}];')
    for arrow in outline.arrows:
        attributes = [f'label="{_dot_text(arrow.label)}"'] if arrow.label else []
        attributes += ["style=dashed"] if arrow.is_latest else []
        listed = f" [{', '.join(attributes)}]" if attributes else ""
        lines.append(f"    n{arrow.source} -> n{arrow.target}{listed};")
    return "\n".join([*lines, "}"])


def _dot_text(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
