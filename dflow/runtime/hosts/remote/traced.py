"""Calls to a remote instance while the profiler is on: each reply brings the call's events."""

import time
from collections.abc import Sequence
from typing import Any

from dflow._core.data import FlowInfo
from dflow._core.tracing import add_copy
from dflow.profiler import hooks, remote
from dflow.runtime.hosts.remote.protocol import TRACED


class _TracedPeer:
    """Stands in for a peer, for one call."""

    def __init__(self, peer: Any) -> None:
        self._peer, self._copied = peer, peer.copied_bytes
        self._settings, self._sent = remote.settings(), time.monotonic_ns()

    def call(self, op: int, info: FlowInfo | None, args: tuple[Any, ...]) -> Any:
        result, events = self._peer.call(TRACED, info, (self._settings, op, *args))
        self._record([events], info)
        return result

    def call_many(self, calls: Sequence[tuple[int, Any, tuple[Any, ...]]]) -> list[Any]:
        wrapped = [(TRACED, info, (self._settings, op, *args)) for op, info, args in calls]
        outcomes = self._peer.call_many(wrapped)
        self._record([reply[1] for error, reply in outcomes if error is None], calls[0][1])
        return [(error, reply[0] if error is None else None) for error, reply in outcomes]

    def _record(self, events: list[remote.Events | None], info: FlowInfo | None) -> None:
        remote.adopt(events, self._sent)
        add_copy(self._peer.copied_bytes - self._copied, info.transaction_id if info else 0)


def watched(peer: Any) -> Any:
    return peer if hooks.active is None else _TracedPeer(peer)
