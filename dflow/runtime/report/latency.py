"""Reads the core's counts of latencies, whose layout _core/engine/latency.pxd gives."""

import struct
from bisect import bisect_left
from itertools import accumulate

from dflow.plan.stats import Latency

_UNIT_SECONDS = 2.0**-30
_PARTS = 16  # of each doubling
_BOUNDS = range(7, 30)  # the doublings at which `Latency.buckets` end: from 15 us to 64 s


def latency_of(kept: bytes) -> Latency:
    if not kept:
        return Latency(buckets=tuple((_start(_PARTS * bound), 0) for bound in _BOUNDS))
    (total,) = struct.unpack_from("d", kept)
    up_to = list(accumulate(memoryview(kept)[8:].cast("q")))
    count = up_to[-1]

    def quantile(share: float) -> float | None:
        bucket = bisect_left(up_to, share * count)
        return (_start(bucket) + _start(bucket + 1)) / 2 if count else None

    buckets = tuple((_start(_PARTS * bound), up_to[_PARTS * bound - 1]) for bound in _BOUNDS)
    seconds = total * _UNIT_SECONDS
    return Latency(count, seconds, quantile(0.5), quantile(0.9), quantile(0.99), buckets)


def _start(bucket: int) -> float:
    """In seconds."""
    doubling, part = divmod(bucket, _PARTS)
    units = part << 4 if doubling == 0 else (_PARTS + part) << (doubling + 3)
    return units * _UNIT_SECONDS
