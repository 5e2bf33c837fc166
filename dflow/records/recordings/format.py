"""What the writer and the reader of recordings agree on."""

import enum
import json
from collections.abc import Mapping
from types import ModuleType
from typing import Final, NamedTuple

from dflow._extras import require

VERSION: Final = 1
ENCODING: Final = "dflow"  # of every channel's messages
OPENING: Final = "dflow"  # the names of the two metadata records
CLOSING: Final = "dflow.end"

ENDINGS: Final = ("closed", "ended")  # of a stream, by whether it came to its end
OUTCOMES: Final = ("delivered", "skipped", "dropped", "failed", "cancelled")
POSITION_BITS: Final = 40


class Happening(enum.IntEnum):
    """The first column of an event."""

    FINISHED = 0
    SHED = 1
    CHOSE = 2
    EXPIRED = 3
    WENT_UNREAD = 4
    INTERRUPTED = 5
    ENDED_INPUT = 6


class Description(NamedTuple):
    """Of the recorded stream and its graph."""

    name: str | int
    inputs: list[str]
    outputs: int
    steps: list[str]  # an event's second column counts in these
    on_error: str
    depth: int

    def as_metadata(self) -> dict[str, str]:
        fields = {"version": VERSION} | self._asdict()
        return {key: json.dumps(value) for key, value in fields.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "Description":
        return cls(*(json.loads(metadata[field]) for field in cls._fields))


def mcap(module: str) -> ModuleType:
    return require(f"mcap.{module}", "record", "A recording")
