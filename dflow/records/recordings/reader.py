"""Reads a recording, up to its last whole chunk if it was cut off."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflow._core.data import FlowMsg
from dflow._core.readers import FORMS, restore_value
from dflow.codecs import MSG_TYPE_PICKLED_MSG, MSG_TYPE_RAW_MSG, msg_type_register
from dflow.errors import LayoutError
from dflow.records.recordings.format import (
    CLOSING,
    ENCODING,
    ENDINGS,
    OPENING,
    VERSION,
    Description,
    Happening,
    mcap,
)

MAGIC = b"\x89MCAP0\r\n"

Events = NDArray[np.int64]  # a row for each


class Stored(NamedTuple):
    """One message of a recording."""

    topic: str
    form: str
    sequence: int
    time_ns: int  # since 1970
    data: bytes

    @property
    def kind(self) -> str:
        return self.topic.partition("/")[0]

    @property
    def port(self) -> int:
        return int(self.topic.partition("/")[2])

    def load(self, allow_pickle: bool = False) -> FlowMsg:
        msg = restore_value(self.form, self.data, allow_pickle)
        number = msg.get_msg_type()
        is_users = MSG_TYPE_RAW_MSG < number < MSG_TYPE_PICKLED_MSG
        if is_users and msg.value is not None and not msg_type_register.registered(number):
            raise LayoutError(
                "msg_type", f"{self.topic} has a message of type {number}; register that first"
            )
        return msg

    def events(self) -> Events:
        events: Events = self.load().value
        if events.dtype != np.int64 or events.shape[1:] != (5,):
            raise LayoutError("shape", "events must be rows of five int64")
        return events


class Contents(NamedTuple):
    counts: Counter[tuple[str, str]]  # of messages, by topic and form
    outcomes: Counter[int]
    choices: Events  # all events but the outcomes
    seconds: float
    ending: str | None  # "ended" or "closed"; None if the file is incomplete


class Recording:
    """Raises LayoutError, naming the file, for one that is no recording or is damaged."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fsdecode(path)
        self._types = mcap("records")
        with open(self.path, "rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise self._error("magic", "is not a recording, since it is no MCAP file")
            self._size = file.seek(0, os.SEEK_END)
            file.seek(-len(MAGIC), os.SEEK_END)
            self.is_complete = self._size > len(MAGIC) and file.read() == MAGIC
        metadata = self._metadata(OPENING)
        if metadata is None:
            raise self._error("magic", "is an MCAP file, but not a recording of dflow's")
        if metadata.get("version") != str(VERSION):
            raise self._error(
                "version",
                f"has format {metadata.get('version')}; this release of dflow reads {VERSION}",
            )
        try:
            self.description = Description.from_metadata(metadata)
        except (KeyError, ValueError) as error:
            raise self._error("payload", f"has a damaged description: {error!r}") from error

    def _error(self, field: str, problem: str) -> LayoutError:
        return LayoutError(field, f"{self.path} {problem}")

    def _records(self) -> Iterator[Any]:
        """A file that is still growing is read only as far as it went when it was opened."""
        with open(self.path, "rb") as file:
            reader = mcap("stream_reader").StreamReader(
                file, validate_crcs=True, record_size_limit=self._size
            )
            try:
                for record in reader.records:
                    if file.tell() > self._size or isinstance(record, self._types.DataEnd):
                        return
                    yield record
            except OSError:
                raise
            except Exception as error:  # the library has no one error for bytes that it cannot read
                if self.is_complete:
                    problem = f"is damaged before byte {file.tell()}: {error!r}"
                    raise self._error("payload", problem) from error

    def _metadata(self, name: str) -> dict[str, str] | None:
        found = (each for each in self._records() if isinstance(each, self._types.Metadata))
        return next((each.metadata for each in found if each.name == name), None)

    def _messages(self, closing: dict[str, str]) -> Iterator[Stored]:
        channels: dict[int, tuple[str, str]] = {}
        for record in self._records():
            if isinstance(record, self._types.Message):
                if channel := channels.get(record.channel_id):
                    yield Stored(*channel, record.sequence, record.log_time, record.data)
            elif isinstance(record, self._types.Channel) and record.message_encoding == ENCODING:
                if record.metadata.get("form") not in FORMS:
                    raise self._error("kind", f"has values of an unknown form in {record.topic}")
                channels[record.id] = record.topic, record.metadata["form"]
            elif isinstance(record, self._types.Metadata) and record.name == CLOSING:
                closing.update(record.metadata)

    def entries(self) -> Iterator[list[Stored]]:
        """In order: the inputs of each send, the outputs of each result, and all else singly."""
        for _, messages in groupby(self._messages({}), _entry_of):
            yield list(messages)

    @cached_property
    def contents(self) -> Contents:
        """Reads the whole file, and so finds any damage."""
        counts: Counter[tuple[str, str]] = Counter()
        outcomes: Counter[int] = Counter()
        closing: dict[str, str] = {}
        choices = [np.empty((0, 5), np.int64)]
        first = last = 0
        for message in self._messages(closing):
            counts[message.topic, message.form] += 1
            first, last = first or message.time_ns, max(last, message.time_ns)
            if message.topic == "events":
                events = message.events()
                is_outcome = events[:, 0] == Happening.FINISHED
                outcomes.update(events[is_outcome, 4].tolist())
                choices += [] if is_outcome.all() else [events[~is_outcome]]
        ending = closing.get("stream") if self.is_complete else None
        is_whole = ending in ENDINGS and closing.get("messages") == str(counts.total())
        if self.is_complete and not is_whole:  # no checksum covers what lies between the chunks
            raise self._error(
                "payload",
                f"is damaged, or was edited: it has {counts.total()} messages, but its {CLOSING} "
                f"record says {closing or 'nothing'}",
            )
        return Contents(counts, outcomes, np.concatenate(choices), (last - first) / 1e9, ending)

    def notice(self) -> str | None:
        """What a user must be told of it."""
        if self.is_complete:
            return None
        return (
            f"{self.path} is incomplete: it was cut off, or is still being written. Its first "
            f"{self.contents.seconds:.1f} s can be read."
        )


def _entry_of(message: Stored) -> object:
    return (message.kind, message.sequence) if "/" in message.topic else object()
