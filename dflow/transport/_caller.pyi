from collections.abc import Callable
from typing import Any

from typing_extensions import disjoint_base

from dflow._core.message import FlowInfo
from dflow.transport._channel import Channel
from dflow.transport._packet import Link
from dflow.transport._pickling import Pickler
from dflow.transport._pool import Pool

__all__ = ["Caller"]

@disjoint_base
class Caller(Link):
    @property
    def copied_bytes(self) -> int: ...
    def call(self, op: int, header: FlowInfo | None, args: tuple[Any, ...]) -> Any: ...
    def wait_ready(self, timeout: float | None = None) -> None: ...
    def _attach(
        self,
        channel: Channel,
        pool: Pool,
        pid: int,
        pickler: Pickler,
        handler: Callable[..., Any] | None,
    ) -> None: ...
    def _ask_to_stop(self) -> None: ...
    def _detach(self) -> None: ...
