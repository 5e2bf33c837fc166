"""Several files and folders as one run of numbered items."""

import hashlib
import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

from dflow.errors import logger
from dflow.records.files import STANDARD_INPUT, Damaged, RecordError, endings, is_pipe, stamps
from dflow.records.readers import folders, from_csv, from_json, from_npy, from_parquet, text
from dflow.records.readers.blocks import WHOLE, Block, Request, matches, split

Reader = Callable[[str, Request], Iterator[Block]]

READERS: dict[str, Reader] = {
    "text": text.read_lines,
    "jsonl": from_json.read_json_lines,
    "json": from_json.read_json_array,
    "csv": partial(from_csv.read_table, separator=","),
    "tsv": partial(from_csv.read_table, separator="\t"),
    "parquet": from_parquet.read_parquet,
    "npy": from_npy.read_array,
}
EVERY = range(sys.maxsize)

_FORMATS = {f".{form}": form for form in READERS if form != "text"} | {".ndjson": "jsonl"}


class Unreadable(RecordError):
    """What a job could leave out: a record, or the rest of a file."""

    def __init__(self, message: str, what: str = "it") -> None:
        super().__init__(message)
        self.what = what


class Part(NamedTuple):
    """A loaded block of one input."""

    first: int  # the number of its first item among all, from 0
    path: str
    block: Block

    def place(self, index: int) -> str:
        """Where in its input a record is."""
        return f"{self.block.unit} {self.block.places[index]}"


class _Input(NamedTuple):
    path: str
    read: Reader
    files: Sequence[str] | None = None  # of a folder, if they are the records


class Source:
    """The files of a folder are items, unless columns are asked for that only their records have.

    `form` overrides the endings. Without `tables`, CSV and TSV files are lines, with a notice.
    `convert` is applied to each whole record, and refuses it with ValueError.
    """

    def __init__(
        self,
        paths: Sequence[str],
        request: Request,
        *,
        form: str | None = None,
        tables: bool = True,
        skips_bad: bool = False,
        convert: Callable[[Any], Any] | None = None,
        files: str = "path",
        pattern: str | None = None,
        sort: str | None = None,
        ours: Container[str] = (),
    ) -> None:
        self._request, self._form, self._tables = request, form, tables
        self._skips_bad, self._convert = skips_bad, convert
        self.types: dict[str, Any] = {}  # Arrow's, of the columns on which `check` finds all agree
        self._is_checked = False
        self._inputs: list[_Input] = []
        for path in sorted(paths, key=folders.naturally) if sort == "natural" else paths:
            if not os.path.isdir(path):
                self._inputs.append(self._file(path))
                continue
            names = folders.file_names(path, pattern, sort, ours, request.notify)
            others = [name for name in names if not form and endings(name)[0] not in _FORMATS]
            if len(others) < len(names) and not all(matches(n, ["path"]) for n in request.names):
                if others:
                    raise RecordError(
                        f"{os.path.join(path, others[0])} is no table, so it has no columns; "
                        "choose the folder's tables with --glob, such as '*.parquet'"
                    )
                self._inputs += [self._file(os.path.join(path, name)) for name in names]
            else:
                read = partial(folders.read_files, names=names, give=files)
                self._inputs.append(_Input(path, read, names))
        self.has_pipe = any(is_pipe(each.path) for each in self._inputs)
        self.has_several = len(self._inputs) > 1

    def _file(self, path: str) -> _Input:
        if path != STANDARD_INPUT:
            os.stat(path)
        form = self._form or _FORMATS.get(endings(path)[0], "text")
        try:
            if form == "json" and not self._form:
                is_array = not is_pipe(path) and from_json.is_one_array(
                    path, self._request.encoding
                )
                form = "json" if is_array else "jsonl"
            elif form in ("csv", "tsv") and not (self._tables or self._form):
                self._check_lines(path, form)
                form = "text"
        except Damaged:  # reading it will say so
            form = "jsonl" if form == "json" else "text"
        return _Input(path, READERS[form])

    def _check_lines(self, path: str, form: str) -> None:
        mend = "to read it as a table, give --column NAME, --keep NAMES or --input-format"
        mend += f" {form}"
        is_quoted = form == "csv" and not is_pipe(path)  # among tabs, a quote is often plain text
        if is_quoted and (line := from_csv.first_spanning_row(path, self._request)):
            raise RecordError(
                f"{path}, line {line}: a quoted field spans lines, so its lines are not its "
                f"records; {mend}, or for the lines all the same, --input-format text"
            )
        self._request.notify(f"{path} is read as lines of text, its header too; {mend}")

    def check(self) -> int | None:
        """Read through all but pipes, so that faults and notices come before any work is done.

        Gives the number of items, if it is known. Of Parquet and folders, no values are read.
        """
        total = 0
        request = self._request._replace(unwanted=sys.maxsize)
        for each in self._inputs:
            for block in () if is_pipe(each.path) else self._blocks(each, request):
                is_converted = self._convert is not None and block.unit in ("line", "item")
                for piece in self._loaded(block, slice(None)) if is_converted else [block]:
                    self._part(total, each.path, piece)
                for name in request.names:
                    kind = block.types.get(name)
                    self.types[name] = kind if self.types.get(name, kind) == kind else None
                total += len(block.places)
        self._is_checked = True
        return None if self.has_pipe else total

    def parts(self, wanted: Iterable[range] = (EVERY,)) -> Iterator[Part]:
        """The items with these numbers, which ascend. Raises Unreadable, unless it skips them."""
        spans = iter(wanted)
        span, end = next(spans, None), 0
        for each in self._inputs:
            if span is None:
                return
            request = self._request._replace(unwanted=span.start - end)
            if self._is_checked and not is_pipe(each.path):
                request = request._replace(notify=lambda notice: None)
            for block in self._blocks(each, request):
                start, end = end, end + len(block.places)
                while span is not None and span.start < end:
                    first = max(start, span.start)
                    for piece in self._loaded(block, slice(first - start, span.stop - start)):
                        yield self._part(first, each.path, piece)
                        first += len(piece.places)
                    if span.stop > end:
                        break
                    span = next(spans, None)
                if span is None:
                    return

    def _blocks(self, each: _Input, request: Request) -> Iterator[Block]:
        try:
            yield from each.read(each.path, request)
        except Damaged as error:
            if not self._skips_bad:
                raise Unreadable(f"{each.path}: {error}", "the rest of the file") from None
            yield Block("the rest of", [each.path], {}, problem=str(error))

    def _part(self, first: int, path: str, block: Block) -> Part:
        part = Part(first, path, block)
        if block.problem is not None and not self._skips_bad:
            raise Unreadable(f"{path}, {part.place(0)}: {block.problem}")
        return part

    def _loaded(self, block: Block, part: slice) -> Iterator[Block]:
        indexes = range(len(block.places))[part]
        try:
            loaded = block.cut(slice(indexes.start, indexes.stop))
        except (ValueError, OSError) as error:
            if len(indexes) == 1:
                yield block._replace(problem=getattr(error, "strerror", None) or str(error)).cut(
                    part
                )
            for index in indexes if len(indexes) > 1 else ():
                yield from self._loaded(block, slice(index, index + 1))
            return
        if self._convert is None or loaded.problem is not None:
            yield loaded
            return
        values, problems = [], {}
        for index, value in enumerate(loaded.columns[WHOLE]):
            try:
                values.append(self._convert(value))
            except ValueError as error:
                values.append(None)
                problems[index] = str(error)
        yield from split(loaded._replace(columns=loaded.columns | {WHOLE: values}), problems)

    def stamps(self, mendable: Iterable[int] = ()) -> list[list[str]]:
        """A name and a stamp for each input. Files with `mendable` item numbers may yet change."""
        paths = [each.path for each in self._inputs if each.files is None]
        known = dict(zip(paths, stamps(paths), strict=True))
        # Beside other records, the numbers of a folder's files are not known here.
        exempt = set(() if paths else mendable)
        found, number = [], 0
        for each in self._inputs:
            digest = hashlib.sha256()
            for name in each.files or ():
                path = os.path.join(each.path, name)
                digest.update(os.fsencode(path) + b"\0")
                if number not in exempt:
                    digest.update(_size_and_time(path))
                number += 1
            found.append([each.path, known.get(each.path, digest.hexdigest())])
        return found


def _size_and_time(path: str) -> bytes:
    try:
        status = os.stat(path)
    except OSError:  # reading it will say so
        return b""
    return b"%d %d\0" % (status.st_size, status.st_mtime_ns)


def records(
    source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    columns: str | Iterable[str] | None,
    encoding: str | None,
) -> Iterator[Any]:
    """`df.read`."""
    paths = [source] if isinstance(source, str | bytes | os.PathLike) else source
    names = (columns,) if columns is None or isinstance(columns, str) else tuple(columns)
    is_bare = columns is None or isinstance(columns, str)
    if not (is_bare or (names and all(isinstance(name, str) for name in names))):
        raise TypeError(f"columns must be a name or a list of names, not {columns!r}")
    optional = frozenset(() if is_bare else map(str, names))
    request = Request(names, optional, encoding, lambda notice: logger().warning("%s", notice))
    parts = Source(list(map(os.fsdecode, paths)), request).parts()

    def values(part: Part) -> Iterable[Any]:
        found = [part.block.columns[name] for name in names]
        return found[0] if is_bare else map(dict, map(zip, repeat(names), zip(*found, strict=True)))

    return chain.from_iterable(map(values, parts))
