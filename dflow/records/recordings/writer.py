"""Writes a recording, one whole chunk at a time."""

import contextlib
import errno
import fcntl
import os
import time
from collections import deque
from collections.abc import Collection
from itertools import starmap
from typing import Any

from dflow._core.readers import channel_of
from dflow.records.recordings.format import CLOSING, ENCODING, ENDINGS, OPENING, Description, mcap

Message = tuple[int, int, bytes, int, int]  # as a stream's `take_messages` gives it


class Channels(dict[int, int]):
    """Registers each when it is first asked for."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def __missing__(self, key: int) -> int:
        topic, form = channel_of(key)
        self[key] = self._writer.register_channel(topic, ENCODING, 0, {"form": form})
        return self[key]


class RecordingWriter:
    """Replaces the file. Raises OSError if it cannot be written, or another stream has it."""

    def __init__(self, path: str, description: Description) -> None:
        library = mcap("writer")
        self.path, self._count = path, 0
        self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb")  # noqa: SIM115
        self.epoch = time.time_ns() - time.monotonic_ns()
        try:
            self._take_over()
            self._writer = library.Writer(
                self._file, chunk_size=2**62, compression=library.CompressionType.NONE
            )
            self.channels = Channels(self._writer)
            self._writer.start()
            self._writer.add_metadata(OPENING, description.as_metadata())
            self._writer.flush()
        except BaseException as error:
            self.abandon()
            if isinstance(error, OSError):
                error.filename = path
            raise

    def _take_over(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "another stream is recording to this file") from None
        if os.fstat(self._file.fileno()).st_size:
            self._file.truncate()

    def write_chunk(self, messages: Collection[Message]) -> None:
        self._count += len(messages)
        deque(starmap(self._writer.add_message, messages), 0)
        self._writer.flush()

    def finish(self, has_ended: bool) -> None:
        """`has_ended` is false for a stream that was closed before its end."""
        closing = {"stream": ENDINGS[has_ended], "messages": str(self._count)}
        self._writer.add_metadata(CLOSING, closing)
        self._writer.finish()
        self._close()

    def abandon(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # it may be closed
            self._close()

    def _close(self) -> None:
        with self._file:
            self._file.flush()
            fcntl.flock(self._file, fcntl.LOCK_UN)  # or a forked child would keep the lock
