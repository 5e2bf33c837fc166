"""Names, figures and tables as text."""

import unicodedata
from collections.abc import Container, Sequence

_JOINERS = "\u200c\u200d"  # part of the spelling in some scripts
_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")


def printable(text: str) -> str:
    """`text` with escapes for what would break a line, steer a terminal or not encode."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1]
        if (unicodedata.category(c) in _HIDDEN and c not in _JOINERS) or c in "\ufffe\uffff"
        else c
        for c in text
    )


def width(text: str) -> int:
    """How many columns of a terminal `text` takes."""
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
        if unicodedata.category(c) not in ("Mn", "Me", "Cf")
    )


def shortened(text: str, columns: int) -> str:
    """Cut in the middle, since similar names tend to differ at their ends."""
    text = printable(text)
    if width(text) <= columns:
        return text
    half = columns // 2
    while half > 1 and width(text[:half] + text[-half:]) >= columns:
        half -= 1
    return f"{text[:half]}…{text[-half:]}"


def table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> list[str]:
    """Aligned lines. The columns numbered in `left` are flush left, and the others flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - width(cell))
        return cell + gap if column in left else gap + cell

    return ["  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells]


def duration(seconds: float) -> str:
    for unit, scale in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= 0.9995 * scale:
            figure = seconds / scale
            return f"{figure:.0f} {unit}" if figure >= 100 else f"{figure:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def size(nbytes: int) -> str:
    for unit, power in ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if nbytes >> power:
            return f"{nbytes / 2**power:.1f} {unit}"
    return f"{nbytes} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
