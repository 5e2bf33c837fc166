"""Gives each window of samples the times that it spans."""

from collections import deque

LATEST = 2**64 - 1


class SampleClock:
    """One sample takes `rate` units of time, and a window starts every `hop` samples.

    A sample's time is counted from the start of the chunk that brought it. A chunk that is no later
    than the one before, as when chunks have no times, is taken to follow it without a gap.
    """

    def __init__(self, rate: float, hop: int) -> None:
        self._rate, self._hop = rate, hop
        self._anchors: deque[tuple[int, int]] = deque()  # a chunk's first sample, and its time
        self._received = self._next_window = 0

    def reset(self) -> None:
        self._anchors.clear()
        self._received = self._next_window = 0

    def add_chunk(self, time: int, samples: int) -> None:
        if samples and (not self._anchors or time > self._anchors[-1][1]):
            self._anchors.append((self._received, time))
        self._received += samples

    def next_span(self, samples: int) -> tuple[int, int]:
        """The start and end of the next window, which has so many samples."""
        anchors, first = self._anchors, self._next_window
        self._next_window += self._hop
        while len(anchors) > 1 and anchors[1][0] <= first:
            anchors.popleft()
        sample, time = anchors[0]
        start, end = (round((first + n - sample) * self._rate) for n in (0, samples))
        return min(time + start, LATEST), min(time + end, LATEST)
