"""A finished recording, and how to read its events a few at a time."""

import enum
import heapq
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflow._core.tracing import Recording
from dflow.profiler.outline import TracedGraph


class Kind(enum.IntEnum):
    """_core/tracing/trace.pxd says what each kind keeps in an event's fields."""

    CALLED = 0
    WAITED = 1
    QUEUED = 2
    DROPPED = 3
    FAILED = 4
    COPIED = 5
    WORKED = 6
    RANGE_BEGAN = 7
    RANGE_ENDED = 8
    MARKED = 9
    AWAITED_GIL = 10
    DEVICE_RAN = 11


_FIELDS = {"start": "q", "end": "q", "key": "Q", "value": "q", "subject": "I"}
_FIELDS |= {"kind": "H", "instance": "H"}
LAYOUT: Final = struct.Struct("=" + "".join(_FIELDS.values()))
DTYPE: Final = np.dtype(list(_FIELDS.items()))
COUNT_BITS: Final = 21  # of each count in a WORKED event's key
INSTANCE_BITS: Final = 16  # a place is 0, a stage and an instance, or negative in another process


class Label(NamedTuple):
    tag: str
    name: str
    stack: str


class DeviceLabel(NamedTuple):
    tag: str
    device: str
    kind: str
    name: str
    units: tuple[tuple[str, float], ...]


_UNNAMED = "(too many different names)"


class Trace:
    def __init__(
        self,
        recording: Recording,
        graphs: Sequence[TracedGraph],
        thread_names: Mapping[int | None, str],
        elsewhere: Mapping[tuple[str, str], int],
        lost_elsewhere: int,
    ) -> None:
        self.began, self.ended = recording.began, recording.ended
        self.graphs = graphs
        self.elsewhere = {place: names for names, place in elsewhere.items()}
        rings = recording.threads()
        self._rings = [(ring, written) for ring, _, _, written, _ in rings]
        self.thread_names = [
            thread_names.get(identity, f"thread {number}")
            for number, (_, identity, *_) in enumerate(rings)
        ]
        self.count = sum(written for _, written in self._rings)
        self.lost = lost_elsewhere + sum(lost for *_, lost in rings)
        self._labels = {number: key for key, number in recording.labels.copy().items()}

    def label(self, subject: int) -> Label:
        key = self._labels.get(subject, _UNNAMED)
        return Label("user", key, "") if isinstance(key, str) else Label(*key)

    def device_label(self, subject: int) -> DeviceLabel:
        return self._labels.get(subject) or DeviceLabel("device", "device", "", _UNNAMED, ())

    def _pieces(self, thread: int, size: int) -> Iterator[bytes]:
        ring, written = self._rings[thread]
        for first in range(0, written, size):
            yield ring.copy(first, min(first + size, written))

    def arrays(self) -> Iterator[NDArray[Any]]:
        """All events, thread by thread."""
        for thread in range(len(self._rings)):
            for piece in self._pieces(thread, 2**15):
                yield np.frombuffer(piece, DTYPE)

    def in_order(self, kinds: Sequence[Kind] = ()) -> Iterator[tuple[int, ...]]:
        """By when they ended: (end, thread, kind, start, key, value, subject, instance)."""

        def of(thread: int) -> Iterator[tuple[int, ...]]:
            for piece in self._pieces(thread, 2**10):
                if kinds:
                    events = np.frombuffer(piece, DTYPE)
                    piece = events[np.isin(events["kind"], kinds)].tobytes()
                for start, end, key, value, subject, kind, instance in LAYOUT.iter_unpack(piece):
                    yield end, thread, kind, start, key, value, subject, instance

        return heapq.merge(*map(of, range(len(self._rings))))
