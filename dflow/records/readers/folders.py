"""The files of a folder, as records."""

import glob
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial

from dflow.profiler.text import counted
from dflow.records.files import RecordError
from dflow.records.readers.blocks import WHOLE, Block, Columns, Request, find_column
from dflow.records.readers.text import whole_text

_BLOCK_PATHS = 1024
_ENDING = re.compile(r"(\.\w+)+$", re.ASCII)


def naturally(name: str) -> tuple[list[str | int], str]:
    """A key that puts 2 before 10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def file_names(
    folder: str,
    pattern: str | None,
    sort: str | None,
    ours: Container[str],
    notify: Callable[[str], object],
) -> list[str]:
    """Within the folder. `ours` are the real paths of a job's own files and folders."""
    real = os.path.realpath(folder)
    if pattern is None:
        with os.scandir(folder) as found:
            entries = [e for e in found if e.name[0] != "." and f"{real}/{e.name}" not in ours]
        names = [entry.name for entry in entries if entry.is_file()]
        if left_out := sum(entry.is_dir() for entry in entries):
            notify(f"leaving out {counted(left_out, 'subfolder')} of {folder}; --glob reaches them")
    else:
        names = [
            name
            for name in set(glob.iglob(_any_case(pattern), root_dir=folder, recursive=True))
            if os.path.isfile(os.path.join(folder, name)) and not _is_within(f"{real}/{name}", ours)
        ]
        if not names:
            raise RecordError(f"no file in {folder} matches {pattern!r}; '**/' reaches subfolders")
    names.sort(key=naturally if sort == "natural" else None)
    if sort is None:
        pairs = zip(names, names[1:], strict=False)  # noqa: RUF007
        if odd := next((pair for pair in pairs if naturally(pair[0]) > naturally(pair[1])), None):
            notify(
                f"{folder} is in the order of its names, so {odd[0]} comes before {odd[1]}; "
                "--sort natural goes by their numbers"
            )
    return names


def _any_case(pattern: str) -> str:
    """Cameras write .JPG."""

    def either(ending: re.Match[str]) -> str:
        return "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in ending[0])

    return _ENDING.sub(either, pattern)


def _is_within(path: str, places: Container[str]) -> bool:
    path = os.path.normpath(path)
    while path not in places and (parent := os.path.dirname(path)) != path:
        path = parent
    return path in places


def read_files(folder: str, request: Request, names: Sequence[str], give: str) -> Iterator[Block]:
    """`give` says what the whole record is: the file's "path", "bytes" or "text"."""
    for name in request.names:
        find_column(f"a file of {folder}", name, ["path"])
    opens = give != "path" and WHOLE in request.columns
    size = 1 if opens else _BLOCK_PATHS
    for start in range(0, len(names), size):
        some = names[start : start + size]
        paths = [os.path.join(folder, name) for name in some]
        load = partial(_content, paths[0], give, request.encoding) if opens else None
        yield Block("file", some, dict.fromkeys(request.columns, paths), load)


def _content(path: str, give: str, encoding: str | None, part: slice) -> Columns:
    if give == "text":
        return {WHOLE: [whole_text(path, encoding)]}
    with open(path, "rb") as file:
        return {WHOLE: [file.read()]}
