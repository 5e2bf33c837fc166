"""What `graph.stats()` and `stream.stats()` give."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeStats:
    """A batch counts as one call. `queued` is for all streams together, `max_queued` for one."""

    calls: int
    busy_seconds: float
    queued: int
    max_queued: int
    dropped: int
    failed: int
    copied_bytes: int


@dataclass(frozen=True)
class GraphStats:
    """Transactions, at one instant. Each that was fed counts in exactly one of the other six."""

    fed: int
    delivered: int
    skipped: int
    dropped: int
    failed: int
    cancelled: int
    in_flight: int
    nodes: dict[str, NodeStats]
