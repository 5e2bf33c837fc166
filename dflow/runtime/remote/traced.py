"""Calls to a remote instance while the profiler is on: each reply brings the call's events."""

import time
from collections.abc import Sequence
from typing import Any

from dflow._core.message import FlowInfo
from dflow.profiler import hooks
from dflow.runtime.remote.protocol import TRACED


class TracedPeer:
    """Stands in for a peer, for one call."""

    def __init__(self, peer: Any) -> None:
        from dflow.profiler import remote

        self._peer, self._adopt, self._settings = peer, remote.adopt, remote.settings()

    def call(self, op: int, info: FlowInfo | None, args: tuple[Any, ...]) -> Any:
        sent = time.monotonic_ns()
        result, events = self._peer.call(TRACED, info, (self._settings, op, *args))
        self._adopt([events], sent)
        return result

    def call_many(self, calls: Sequence[tuple[int, Any, tuple[Any, ...]]]) -> list[Any]:
        sent = time.monotonic_ns()
        wrapped = [(TRACED, info, (self._settings, op, *args)) for op, info, args in calls]
        outcomes = self._peer.call_many(wrapped)
        self._adopt([reply[1] for error, reply in outcomes if error is None], sent)
        return [(error, reply[0] if error is None else None) for error, reply in outcomes]


def watched(peer: Any) -> Any:
    return peer if hooks.active is None else TracedPeer(peer)
