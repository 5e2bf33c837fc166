"""Reads the items of an input file or folder, one at a time."""

import codecs
import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np

from dflow.cli.failures import Failed

FORMATS = ("text", "jsonl", "npy")
MAX_LINE = 2**28  # characters

_ENDINGS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".npy": "npy"}
_NPY_MAGIC = b"\x93NUMPY"
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b")
_UNDECODED = re.compile("[\0\udc00-\udcff]")
_DOS_END = "\x1a"
_SPLIT_LIST = ", which jq -c '.[]' makes of a list"


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    """As "surrogateescape", but for any byte, so that the line that holds it can be named."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("dflow-keep", _keep_bytes)

Item = tuple[str, Any]  # its position in words, and its value


class Items(NamedTuple):
    """`total` is None for a pipe, which can be read only once."""

    each: Iterator[Item]
    total: int | None


def open_items(
    path: str,
    form: str | None = None,
    encoding: str | None = None,
    files: str = "path",
    convert: Callable[[Any], Any] = lambda value: value,
) -> Items:
    """A file of lines is read through first, so that a fault shows before any work is done.

    `convert` is applied to each value, and refuses it with ValueError.
    """
    if os.path.isdir(path):
        names = _file_names(path)
        return Items(_converted(path, _files(path, names, files, encoding), convert), len(names))
    ending = os.path.splitext(path)[1].lower()
    if form is None and ending == ".json" and os.path.isfile(path):
        _refuse_one_list(path, encoding)
    form = form or _ENDINGS.get(ending, "text")
    if form == "npy":
        array = mapped_array(path)
        return Items(_converted(path, _rows(array), convert), len(array))

    def items() -> Iterator[Item]:
        lines = _lines(path, encoding)
        return _converted(path, _parsed(path, lines) if form == "jsonl" else lines, convert)

    is_pipe = path == "-" or (os.path.exists(path) and not os.path.isfile(path))
    return Items(items(), None if is_pipe else sum(1 for _ in items()))


def _refuse_one_list(path: str, encoding: str | None) -> None:
    """It may be meant as many items, or as one."""
    first = [line for _, line in islice(_lines(path, encoding), 2)]
    if len(first) == 1 and first[0].lstrip().startswith("["):
        raise Failed(
            f"{path} holds one JSON list; put one item on each line{_SPLIT_LIST}, or give "
            "--input-format jsonl if the list is one item"
        )


def _converted(path: str, items: Iterator[Item], convert: Callable[[Any], Any]) -> Iterator[Item]:
    for position, value in items:
        try:
            value = convert(value)
        except ValueError as error:
            raise Failed(f"{path}, {position}: {error}") from None
        yield position, value


@contextlib.contextmanager
def _as_text(path: str, encoding: str | None) -> Iterator[IO[str]]:
    source = sys.stdin.fileno() if path == "-" else path
    with open(source, "rb", closefd=path != "-") as file:
        head = file.peek()
        if head.startswith(_NPY_MAGIC):
            raise Failed(f"{path} is a NumPy array, not text; give --input-format npy")
        if head.startswith(_ARCHIVES):
            raise Failed(f"{path} is compressed, not text; unpack it, or save it as plain text")
        with io.TextIOWrapper(file, encoding or _encoding_of(head), "dflow-keep") as text:
            yield text


def _encoding_of(head: bytes) -> str:
    if (marked := json.detect_encoding(head)) in ("utf-16", "utf-32"):
        return marked
    # Without a mark, `json` goes by the first character, and only JSON's must be ASCII. Over many
    # characters of UTF-16, the line ends, spaces and Latin letters have a zero on one side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 16 and min(even, odd) <= max(even, odd) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _checked(path: str, number: int, line: str, encoding: str) -> str:
    if len(line) > MAX_LINE:
        raise Failed(f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters")
    if found := _UNDECODED.search(line):
        byte = ord(found.group()) & 0xFF
        raise Failed(
            f"{path}, line {number}: the byte 0x{byte:02x} in column {found.start() + 1} is not "
            f"{encoding} text; save the file as UTF-8, or give its --encoding (such as cp1252)"
        )
    return line.lstrip("\ufeff")  # files that were joined have a mark at each seam


def _decoded(path: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    with _as_text(path, encoding) as text:
        name = getattr(text, "encoding", "").upper()
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            yield number, _checked(path, number, line, name)


def _lines(path: str, encoding: str | None) -> Iterator[Item]:
    for number, line in _decoded(path, encoding):
        line = line.removesuffix("\n").removesuffix(_DOS_END)
        if line.strip():
            yield f"line {number}", line


def _parsed(path: str, lines: Iterator[Item]) -> Iterator[Item]:
    for position, line in lines:
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            is_list = error.pos == len(line) and line.lstrip().startswith("[")
            raise Failed(
                f"{path}, {position}: not JSON ({error.msg}, column {error.colno}); "
                f"JSON Lines has one whole value on each line{_SPLIT_LIST if is_list else ''}"
            ) from None
        except (ValueError, RecursionError) as error:
            raise Failed(f"{path}, {position}: {error}") from None
        yield position, value


def mapped_array(path: str) -> "np.memmap[Any, Any]":
    with open(path, "rb") as file:
        if file.read(len(_NPY_MAGIC)) != _NPY_MAGIC:
            raise Failed(f"{path} is not a .npy file; write it with numpy.save")
    try:
        array: np.memmap[Any, Any] = np.load(path, mmap_mode="r")
    except Exception as error:  # NumPy's header parser raises several kinds
        if "Python objects" in str(error):
            raise Failed(f"{path} holds pickled objects; save numbers, or use JSON Lines") from None
        raise Failed(f"{path} is damaged or cut short: {error}") from None
    if array.ndim == 0:
        raise Failed(f"{path} holds one number and no rows; save an array with at least one axis")
    return array


def _rows(array: "np.memmap[Any, Any]") -> Iterator[Item]:
    """Reads rather than maps where it can, since mapped pages stay in the process's memory."""
    native = array.dtype.newbyteorder("=")
    assert array.filename is not None
    with open(array.filename, "rb") as file:
        file.seek(array.offset)
        for index in range(len(array)):
            if array.flags.c_contiguous and array.nbytes:
                data = file.read(array.nbytes // len(array))
                row = np.frombuffer(data, array.dtype).reshape(array.shape[1:])
            else:
                row = array[index]
            yield f"row {index}", np.array(row, native, order="C")[()]


def _file_names(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(e.name for e in entries if e.is_file() and not e.name.startswith("."))


def subfolders(path: str) -> int:
    """How many a folder has that `open_items` leaves out, hidden ones aside."""
    if not os.path.isdir(path):
        return 0
    with os.scandir(path) as entries:
        return sum(e.is_dir() and not e.name.startswith(".") for e in entries)


def _files(folder: str, names: list[str], give: str, encoding: str | None) -> Iterator[Item]:
    for name in names:
        path = os.path.join(folder, name)
        value: str | bytes = path
        if give == "bytes":
            with open(path, "rb") as file:
                value = file.read()
        elif give == "text":
            value = "".join(line for _, line in _decoded(path, encoding))
        yield f"file {name}", value
