"""JSON Lines, and one JSON array. `json` parses each record."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from dflow.records.files import Damaged, RecordError, is_pipe
from dflow.records.readers import text
from dflow.records.readers.blocks import WHOLE, Block, Columns, Request, matches, no_column, split

MAX_NESTING = 500

_TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
_SPLIT_LIST = "; for one JSON list give --input-format json, or split it with jq -c '.[]'"
_SPACE = re.compile(r"[ \t\r\n]*")
_LONGEST_TOKEN = 16  # but for strings and numbers; an error so near the end may be a cut
_MOST_KEYS = 1000  # that are remembered, for a message

_decode = json.JSONDecoder().raw_decode

Parsed = tuple[Sequence[int], Sequence[Any], dict[int, str]]  # places, values, problems by index


def _is_too_deep(source: str, value: Any) -> bool:
    if source.count("[") + source.count("{") <= MAX_NESTING:
        return False
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nests = [each for each in level if type(each) in (list, dict)]
        if not nests:
            return False
        level = [*chain.from_iterable(n.values() if type(n) is dict else n for n in nests)]
    return True


def read_json_lines(path: str, request: Request) -> Iterator[Block]:
    return _blocks(path, request, "line", map(_parsed, text.filled_lines(path, request)))


def _parsed(read: text.Lines) -> Parsed:
    numbers, lines, problems = read
    values: Sequence[Any]
    try:  # all at once, which takes a third of the time
        values, ends = zip(*map(_decode, lines), strict=True)
        is_shallow = max(ends) <= 2 * MAX_NESTING or not any(map(_is_too_deep, lines, values))
        if is_shallow and not problems and sum(ends) == sum(map(len, lines)):
            return numbers, values, problems
    except (ValueError, RecursionError):
        pass
    values = [None] * len(lines)
    for index, line in enumerate(lines):
        try:
            if index not in problems:
                values[index] = _parse(line)
        except ValueError as error:
            problems[index] = str(error)
    return numbers, values, problems


def _parse(line: str) -> Any:
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        is_list = error.pos == len(line) and line.lstrip().startswith("[")
        raise ValueError(
            f"not JSON ({error.msg}, column {error.colno}); "
            f"JSON Lines has one whole value on each line{_SPLIT_LIST if is_list else ''}"
        ) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if _is_too_deep(line, value):
        raise ValueError(_TOO_DEEP)
    return value


def is_one_array(path: str, encoding: str | None) -> bool:
    """Whether a .json file is, and is not JSON Lines, whose lines may be arrays too."""
    seen = ""  # the end of the first line, and what follows it
    for piece in text.Text(path, encoding).pieces():
        if not seen:
            piece = piece.lstrip("\ufeff \t\r\n")
            if piece and piece[0] != "[":
                return False
        seen += piece
        line, *rest = re.split("[\r\n]", seen, maxsplit=1)
        last, following = line.rstrip()[-1:], "".join(rest).lstrip()
        if following:
            return last != "]" or following[0] in ",]}\x1a"
        seen = last + "\n" * len(rest)
    return bool(seen)


def read_json_array(path: str, request: Request) -> Iterator[Block]:
    return _blocks(path, request, "item", _Array(text.Text(path, request.encoding)).batches())


class _Array:
    """Holds a window of the text, which is moved on when a value reaches past it."""

    def __init__(self, file: text.Text) -> None:
        self._file, self._pieces = file, file.pieces()
        self._text, self._at, self._line = "", 0, 1  # `_line` is that of the window's start
        self._is_flawed = False
        self._count = 0

    def batches(self) -> Iterator[Parsed]:
        values: list[Any] = []
        problems: dict[int, str] = {}
        window, damage = self._text, None
        try:
            for value, problem in self._values():
                if values and self._text is not window:
                    yield self._numbered(values), values, problems
                    values, problems = [], {}
                window = self._text
                if problem:
                    problems[len(values)] = problem
                values.append(None if problem else value)
        except Damaged as error:
            damage = error
        if values:
            yield self._numbered(values), values, problems
        if damage:
            raise damage

    def _numbered(self, values: list[Any]) -> range:
        self._count += len(values)
        return range(self._count - len(values), self._count)

    def _values(self) -> Iterator[tuple[Any, str | None]]:
        if self._next() == "\ufeff":
            self._at += 1
        if self._next() != "[":
            raise self._damage(
                "not a JSON list; for a value on each line give --input-format jsonl"
            )
        self._at += 1
        mark = self._next()
        while mark != "]":
            yield self._value()
            mark = self._next()
            if mark == ",":
                self._at += 1
                if self._next() == "]":
                    raise self._damage("not JSON; remove the comma after the last item")
            elif mark != "]":
                raise self._damage("not JSON (a comma is missing)" if mark else "it is cut short")
        self._at += 1
        if self._next() not in ("", "\x1a"):
            raise self._damage("more follows the list; for JSON Lines give --input-format jsonl")

    def _next(self) -> str:
        """Moves to the next character that is no space, and gives it. Empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._move_on():
                return self._text[self._at : self._at + 1]

    def _value(self) -> tuple[Any, str | None]:
        while True:
            sure = len(self._text) - _LONGEST_TOKEN
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.pos > sure or error.msg.startswith("Unterminated")
                if not (is_cut and self._move_on()):
                    self._at = error.pos
                    flaw = self._file.flaw(self._text[error.pos : error.pos + 1])
                    cut = ", or cut short" if is_cut else ""
                    raise self._damage(flaw or f"not JSON{cut} ({error.msg})") from None
            except (ValueError, RecursionError) as error:
                is_deep = isinstance(error, RecursionError)
                raise self._damage(_TOO_DEEP if is_deep else str(error)) from None
            else:
                if end <= sure or not self._move_on():
                    break
        start, self._at = self._at, end
        if end - start <= 2 * MAX_NESTING and not self._is_flawed:
            return value, None
        source = self._text[start:end]
        return value, self._file.flaw(source) or (
            _TOO_DEEP if _is_too_deep(source, value) else None
        )

    def _move_on(self) -> bool:
        """Drop what has been read, and at least double the rest. False at the end of the file."""
        rest = self._text[self._at :]
        if len(rest) > text.MAX_LINE:
            raise self._damage(f"an item is longer than the limit of {text.MAX_LINE:,} characters")
        more, length = [], 0
        for piece in self._pieces:
            more.append(piece)
            length += len(piece)
            if length > min(len(rest), text.MAX_LINE - len(rest)):
                break
        if length:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([rest, *more]), 0
            self._is_flawed = text.is_flawed(self._text)
        return length > 0

    def _damage(self, problem: str) -> Damaged:
        line = self._line + self._text.count("\n", 0, self._at)
        return Damaged(f"line {line}: {problem}")


def _blocks(path: str, request: Request, unit: str, batches: Iterable[Parsed]) -> Iterator[Block]:
    unseen, keys, has_records = set(request.names), dict[str, None](), False
    for places, values, problems in batches:
        has_records = has_records or len(problems) < len(values)
        columns: Columns = {WHOLE: values} if WHOLE in request.columns else {}
        for name in request.names:
            try:
                columns[name] = list(map(itemgetter(name), values))
                unseen.discard(name)
            except (KeyError, TypeError):
                columns[name], lacking = _sparse_column(name, values)
                if len(lacking) < len(values):
                    unseen.discard(name)
                for index in () if name in request.optional else lacking:
                    problems.setdefault(index, _lack(name, values[index]))
        for value in values if unseen and len(keys) < _MOST_KEYS else ():
            keys |= dict.fromkeys(value) if type(value) is dict else {}
        yield from split(Block(unit, places, columns), problems)
    if unseen and has_records:
        problem = f"{path} has {no_column(min(unseen), list(keys))}"
        if not is_pipe(path):
            raise RecordError(problem)
        request.notify(problem)  # the work is done by now


def _sparse_column(name: str, values: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """Also gives the indexes of the records that lack it."""
    column, lacking = [], []
    spellings: dict[tuple[str, ...], str | None] = {}
    for index, value in enumerate(values):
        keys = tuple(value) if type(value) is dict else ()
        if keys not in spellings:
            found = matches(name, keys)
            spellings[keys] = keys[found[0]] if len(found) == 1 else None
        if (key := spellings[keys]) is None:
            lacking.append(index)
        column.append(None if key is None else value[key])
    return column, lacking


def _lack(name: str, value: Any) -> str:
    if type(value) is dict:
        return f"the record has {no_column(name, list(value))}"
    return f"the record is no JSON object, so it has no column {name!r}"
