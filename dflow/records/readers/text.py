"""Decodes a file, and gives its lines."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

from dflow.profiler.text import counted
from dflow.records.files import RecordError, contents
from dflow.records.readers.blocks import Block, Request, matches, no_column, split

MAX_LINE = 2**28  # characters

_NOT_TEXT = {
    b"\x93NUMPY": "a NumPy array, not text; give --input-format npy, or the ending .npy",
    b"PAR1\x15": "Parquet, not text; give --input-format parquet, or the ending .parquet",
    b"PK\x03\x04": "compressed, as a ZIP or Excel file is, not text; unpack it, or save it as CSV",
    b"\x1f\x8b": "compressed, not text; unpack it, or give its name the ending .gz",
    b"\x28\xb5\x2f\xfd": "compressed, not text; unpack it, or give its name the ending .zst",
}
_TOO_LONG = "\udbff"  # takes the place of such a line; no decoder gives half a pair
_FLAW = re.compile("[\0\udbff\udc00-\udcff]")
_MARKS = re.compile("(?<![^\r\n])\ufeff+|\x1a(?![^\r\n])")  # joined files have them at each seam
_SPLITTING_RETURN = re.compile("[^\r\n]\r[^\r\n]")


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    """As "surrogateescape", but for any byte, so that the line that holds it can be named."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("dflow-keep", _keep_bytes)


def _encoding_of(head: bytes) -> str:
    if (marked := json.detect_encoding(head)) in ("utf-16", "utf-32"):
        return marked
    # Without a mark, `json` goes by the first character, and only JSON's must be ASCII. Over many
    # characters of UTF-16, the line ends, spaces and Latin letters have a zero on one side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 16 and min(even, odd) <= max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def is_flawed(text: str) -> bool:
    return "\0" in text or (not text.isascii() and _FLAW.search(text) is not None)


class Text:
    """A file as text. What cannot be decoded stays in it, for `flaw` to find and name."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding

    def pieces(self) -> Iterator[str]:
        """Cut anywhere."""
        data = contents(self.path)
        head = next(data, b"")
        for magic, what in _NOT_TEXT.items():
            if head.startswith(magic):
                raise RecordError(f"{self.path} is {what}")
        self._encoding = self._encoding or _encoding_of(head[:4096])
        decoder = codecs.getincrementaldecoder(self._encoding)("dflow-keep")
        yield from map(decoder.decode, chain([head], data))
        yield decoder.decode(b"", final=True)

    def whole_lines(self) -> Iterator[str]:
        """Cut at the ends of lines, which are left as they were."""
        for text in self._cut_at_lines():
            yield _MARKS.sub("", text) if "\ufeff" in text or "\x1a" in text else text

    def _cut_at_lines(self) -> Iterator[str]:
        begun: list[str] = []  # a line that has not yet ended
        length, held, is_passing_over = 0, "", False
        for piece in self.pieces():
            piece = held + piece
            held = "\r" if piece.endswith("\r") else ""  # it may be half a line end
            piece = piece.removesuffix(held)
            rest = re.match("[^\r\n]*", piece).end()  # type: ignore[union-attr]
            if length + rest > MAX_LINE and not is_passing_over:
                begun, is_passing_over = [], True
                yield _TOO_LONG + "\n"
            if is_passing_over:
                is_passing_over, length = rest == len(piece), 0
                piece = piece[rest + 1 + piece.startswith("\r\n", rest) :]
            if end := max(piece.rfind("\n"), piece.rfind("\r")) + 1:
                yield "".join([*begun, piece[:end]])
                begun, length = [], 0
            begun.append(piece[end:])
            length += len(piece) - end
        if last := "".join(begun) + ("" if is_passing_over else held):
            yield last

    def flaw(self, line: str) -> str | None:
        found = _FLAW.search(line)
        if found is None:
            return None
        if found[0] == _TOO_LONG:
            return f"longer than the limit of {MAX_LINE:,} characters"
        return (
            f"the byte 0x{ord(found[0]) & 0xFF:02x} in column {found.start() + 1} is not "
            f"{str(self._encoding).upper()} text; save the file as UTF-8, or give its --encoding "
            "(such as cp1252)"
        )


def with_plain_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def whole_text(path: str, encoding: str | None) -> str:
    """Raises ValueError, naming the line."""
    file = Text(path, encoding)
    text = with_plain_ends("".join(file.whole_lines()))
    for number, line in enumerate(text.split("\n") if is_flawed(text) else (), 1):
        if flaw := file.flaw(line):
            raise ValueError(f"line {number}: {flaw}")
    return text


class Blanks:
    """Counts the blank lines of a file."""

    def __init__(self) -> None:
        self._count = self._first = 0

    def add(self, number: int) -> None:
        self._count += 1
        self._first = self._first or number

    def tell(self, path: str, request: Request) -> None:
        if self._count:
            request.notify(
                f"{path}: left out {counted(self._count, 'blank line')} (the first is line "
                f"{self._first}), so results do not follow the numbers of the lines"
            )


class Lines(NamedTuple):
    numbers: Sequence[int]
    lines: list[str]
    problems: dict[int, str]  # by index


def filled_lines(path: str, request: Request) -> Iterator[Lines]:
    """The lines that are not blank, without their ends."""
    file, blanks = Text(path, request.encoding), Blanks()
    first, split_at, has_line_feeds = 1, 0, False
    for text in file.whole_lines():
        has_line_feeds = has_line_feeds or "\n" in text
        if "\r" in text:
            has_lone = not split_at and text.count("\r") > text.count("\r\n")
            if has_lone and (found := _SPLITTING_RETURN.search(text)):
                split_at = first + with_plain_ends(text[: found.start()]).count("\n")
            text = with_plain_ends(text)
        lines = text.removesuffix("\n").split("\n")
        numbers: Sequence[int] = range(first, first + len(lines))
        first += len(lines)
        if not all(map(str.strip, lines)):
            filled = list(map(str.strip, lines))
            for number, line in zip(numbers, filled, strict=True):
                if not line:
                    blanks.add(number)
            numbers, lines = list(compress(numbers, filled)), list(compress(lines, filled))
        flaws = map(file.flaw, lines) if is_flawed(text) else ()
        if lines:
            yield Lines(numbers, lines, {i: flaw for i, flaw in enumerate(flaws) if flaw})
    blanks.tell(path, request)
    if split_at and has_line_feeds:
        request.notify(
            f"{path}: a lone carriage return ends line {split_at}, which other programs count as "
            "one with the next, so later results are shifted"
        )


def read_lines(path: str, request: Request) -> Iterator[Block]:
    for name in request.names:
        if not matches(name, ["line"]):
            raise RecordError(
                f"{path}, as lines of text, has {no_column(name, ['line'])}; "
                "for a table, give --input-format or the ending of its format"
            )
    for numbers, lines, problems in filled_lines(path, request):
        values = [None if i in problems else x for i, x in enumerate(lines)] if problems else lines
        yield from split(Block("line", numbers, dict.fromkeys(request.columns, values)), problems)
