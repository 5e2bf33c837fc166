"""Reads JSON files as people save them, and says where one is wrong."""

import json
import json.decoder
import json.scanner
import os
from typing import Any

MAX_FILE_BYTES = 4 << 20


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
        document = _decoder().decode(text)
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


def _decoder() -> json.JSONDecoder:
    """Python's own scanner, since the one in C does not tell where an object starts."""
    position, line = 0, 1

    def parse_object(start: tuple[str, int], *rest: Any) -> tuple[JsonObject, int]:
        nonlocal position, line
        result = JsonObject()
        result.line = line = line + start[0].count("\n", position, start[1])
        position = start[1]
        pairs, end = json.decoder.JSONObject(start, *rest)  # type: ignore[attr-defined]
        for key, value in pairs:
            if key in result and result[key] != value and key not in result.repeated:
                result.repeated += (key,)
            result[key] = value
        return result, end

    decoder: Any = json.JSONDecoder(object_pairs_hook=list)
    decoder.parse_object = parse_object
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder  # type: ignore[no-any-return]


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
