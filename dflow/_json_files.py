"""Reads JSON files as people save them, and says where one is wrong."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

MAX_FILE_BYTES = 4 << 20

_STRING_OR_BRACE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}]')


class JsonError(ValueError):
    """What is wrong with a file. The caller names the file."""


class JsonObject(dict[str, Any]):
    """An object that knows its `line`, and which keys were `repeated` with another value."""

    line = 1
    repeated: tuple[str, ...] = ()


def read_object(path: str | os.PathLike[str]) -> JsonObject:
    """The object in a file of UTF-8, -16 or -32. Raises JsonError, or OSError."""
    with open(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise JsonError(f"the file is over {MAX_FILE_BYTES >> 20} MiB; check the path")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise JsonError(f"line {line} is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x00\x1a")
    try:
        document = _parse(text)
    except json.JSONDecodeError as error:
        raise JsonError(
            f"not valid JSON at line {error.lineno}, column {error.colno}: {_cause(error)}"
        ) from None
    except RecursionError:
        raise JsonError("it is nested too deeply; check the path") from None
    except ValueError as error:  # a number of thousands of digits
        raise JsonError(f"not valid JSON: {error}") from None
    if not isinstance(document, JsonObject):
        raise JsonError("the file must hold one object, as in {...}")
    return document


def _parse(text: str) -> object:
    objects: list[JsonObject] = []  # in the order in which they end

    def new_object(pairs: list[tuple[str, Any]]) -> JsonObject:
        result = JsonObject()
        for key, value in pairs:
            if key in result and result[key] != value and key not in result.repeated:
                result.repeated += (key,)
            result[key] = value
        objects.append(result)
        return result

    document = json.loads(text, object_pairs_hook=new_object)
    for each, line in zip(objects, _first_lines(text), strict=True):
        each.line = line
    return document


def _first_lines(text: str) -> Iterator[int]:
    """The line on which each object of valid JSON starts, in the order in which they end."""
    starts = []
    for number, line in enumerate(text.split("\n"), 1):  # no string spans two
        for token in _STRING_OR_BRACE.findall(line):
            if token == "{":
                starts.append(number)
            elif token == "}":
                yield starts.pop()


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("}", "]"))):
        return "remove the comma after the last item"
    if rest.startswith(("'", "“", "”")):
        return 'write text in straight double quotes, "like this"'
    if rest.startswith(("True", "False", "None")):
        return "JSON writes true, false and null"
    return error.msg
