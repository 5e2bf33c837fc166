"""What a file's name says of it, and how to tell later whether the file has changed."""

import contextlib
import gzip
import hashlib
import io
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import IO, Any

from dflow._extras import require
from dflow.errors import DfException

STANDARD_INPUT = "-"
MOST_HASHED = 2**30  # bytes; more would take too long to read for the purpose

_COMPRESSIONS = (".gz", ".zst")


class RecordError(DfException, ValueError):
    """A file or a record cannot be read or written."""

    def __str__(self) -> str:
        return self.message


class Damaged(RecordError):
    """The rest of a file cannot be read. The message leaves out the file's name."""


def arrow(purpose: str) -> ModuleType:
    return require("pyarrow", "tables", purpose)


def endings(path: str) -> tuple[str, str]:
    """Those of the format and of the compression, in lower case. Either may be empty."""
    stem, last = os.path.splitext(path.lower())
    return (os.path.splitext(stem)[1], last) if last in _COMPRESSIONS else (last, "")


def is_pipe(path: str) -> bool:
    """Whether it can be read only once."""
    if path == STANDARD_INPUT:
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def contents(path: str, size: int = 2**16) -> Iterator[bytes]:
    """A file's bytes, unpacked, in pieces. Of a pipe it gives what has come, without waiting."""
    compression = endings(path)[1]
    source = sys.stdin.fileno() if path == STANDARD_INPUT else path
    with open(source, "rb", buffering=0, closefd=path != STANDARD_INPUT) as file:
        if not compression:
            yield from iter(lambda: file.read(size), b"")
            return
        unpacked: Any
        if compression == ".gz":
            unpacked = gzip.GzipFile(fileobj=file)
        else:
            unpacked = arrow("A .zst file").CompressedInputStream(file, "zstd")
        try:
            with unpacked:
                yield from iter(lambda: unpacked.read1(size), b"")
        except (OSError, EOFError, zlib.error) as error:
            raise Damaged(f"it is cut short, damaged or no {compression} file ({error})") from None


@contextlib.contextmanager
def seekable(path: str, magic: bytes | None) -> Iterator[str]:
    """The path of the unpacked content, which begins with `magic`: `path`, or a temporary file."""
    is_plain = not is_pipe(path)
    if is_plain and endings(path)[1]:
        with open(path, "rb") as file:  # Parquet's own compression is often put in the name
            is_plain = magic is not None and file.read(len(magic)) == magic
    if is_plain:
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="dflow-") as copy:
        copy.writelines(contents(path))
        copy.flush()
        yield copy.name


@contextlib.contextmanager
def packing(file: IO[bytes], compression: str) -> Iterator[IO[bytes]]:
    """What is written to this goes to `file`, compressed. `file` stays open."""
    packed: Any
    if compression == ".gz":
        with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
            yield packed
    elif compression:
        own = open(file.fileno(), "wb", closefd=False)  # noqa: SIM115, pyarrow closes it
        with arrow("A .zst file").CompressedOutputStream(own, "zstd") as packed:
            yield packed
    else:
        yield file


def write_whole(file: io.RawIOBase, data: bytes) -> None:
    """An unbuffered file may take a part, as the disk fills or a signal comes."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) or 0 :]


def stamps(paths: Sequence[str]) -> list[str]:
    """For each file a text that changes when the file does."""
    is_large = sum(map(os.path.getsize, paths)) > MOST_HASHED
    return list(map(size_and_time if is_large else _digest, paths))


def size_and_time(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_size} bytes at {status.st_mtime_ns}"


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while data := file.read(2**18):
            digest.update(data)
    return digest.hexdigest()
