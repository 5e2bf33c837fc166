"""Writes a recording, one whole chunk at a time."""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Iterable

from dflow._core.readers import FORMS, OUTPUT_ZERO, TOPICS
from dflow.records.recordings.format import CLOSING, ENCODING, OPENING, Description, mcap

Message = tuple[int, int, int, int, bytes]  # as a channel gives it


class RecordingWriter:
    """Replaces the file. Raises OSError if that cannot be written, or another stream records to it."""

    def __init__(self, path: str, description: Description) -> None:
        library = mcap("writer")
        self.path = path
        self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb")  # noqa: SIM115
        self._channels: dict[tuple[int, int], int] = {}
        self._epoch = time.time_ns() - time.monotonic_ns()
        try:
            self._take_over()
            self._writer = library.Writer(
                self._file, chunk_size=2**62, compression=library.CompressionType.NONE
            )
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

    def write_chunk(self, messages: Iterable[Message]) -> None:
        add, channels, epoch = self._writer.add_message, self._channels, self._epoch
        for topic, form, sequence, at, data in messages:
            channel = channels.get((topic, form)) or self._add_channel(topic, form)
            add(channel, epoch + at, data, epoch + at, sequence)
        self._writer.flush()

    def _add_channel(self, topic: int, form: int) -> int:
        port = f"input/{topic}" if topic >= 0 else f"output/{OUTPUT_ZERO - topic}"
        channel: int = self._writer.register_channel(
            TOPICS.get(topic, port), ENCODING, 0, {"form": FORMS[form]}
        )
        self._channels[topic, form] = channel
        return channel

    def finish(self, has_ended: bool) -> None:
        """`has_ended` is false for a stream that was closed before its end."""
        self._writer.add_metadata(CLOSING, {"stream": "ended" if has_ended else "closed"})
        self._writer.finish()
        self._file.close()

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
