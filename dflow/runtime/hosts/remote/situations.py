"""What a remote node may ask about its call: the stream, the headers, and whether it is wanted.

The first two go with the call. A cancellation that comes later cannot, since the far side is busy.
So the thread that waits for the call posts its number on a `Notice`, in memory that both can reach.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from dflow._core.data import FlowInfo
from dflow._core.engine import cancelled, current_infos, current_stream
from dflow._core.runners import set_current_info
from dflow.runtime.hosts.remote.protocol import SITUATED
from dflow.transport.workers._link import Notice

Facts = tuple[str | int | None, tuple[FlowInfo, ...] | None, bool]  # stream, batch, is cancelled

_PLAIN: Facts = None, None, False


def situated(op: int, args: tuple[Any, ...], is_batch: bool) -> tuple[int, tuple[Any, ...]]:
    """On the graph's side: the operation and arguments of a call, with its job's facts if any."""
    infos = current_infos() if is_batch else ()
    facts = current_stream(), tuple(infos) if len(infos) > 1 else None, cancelled()
    return (op, args) if facts == _PLAIN else (SITUATED, (facts, op, *args))


class Situation:
    """On the far side: answers for the call in progress, whose number `running()` gives."""

    def __init__(self, notice: Notice, running: Callable[[], int]) -> None:
        self.notice, self._running = notice, running
        self._facts = _PLAIN

    def call_with(self, facts: Facts, function: Callable[..., Any], *args: Any) -> Any:
        outer, self._facts = self._facts, facts
        try:
            return function(*args)
        finally:
            self._facts = outer

    def call_for_rows(self, rows: Sequence[int], function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` as if only those messages of the batch were in hand."""
        stream, infos, is_cancelled = self._facts
        if infos is not None:
            infos = tuple(infos[row] for row in rows)
            set_current_info(infos[0])
        return self.call_with((stream, infos, is_cancelled), function, *args)

    def stream(self) -> str | int | None:
        return self._facts[0]

    def infos(self) -> list[FlowInfo] | None:
        infos = self._facts[1]
        return None if infos is None else [copy.copy(info) for info in infos]

    def cancelled(self) -> bool:
        return self._facts[2] or self.notice.number == self._running() != 0
