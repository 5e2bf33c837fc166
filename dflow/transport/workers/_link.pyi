from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

from dflow._core.data import FlowInfo
from dflow.transport.shared._memory import Lease, Pool
from dflow.transport.workers._pickling import Pickler

__all__ = [
    "CHANNEL_BYTES",
    "Caller",
    "Channel",
    "Link",
    "Server",
    "hold_lifeline",
    "watch_lifeline",
]

def hold_lifeline(fd: int) -> None: ...
def watch_lifeline(fd: int, parent: int) -> None: ...

CHANNEL_BYTES: int

@final
class Channel:
    def __new__(cls, fd: int, in_worker: bool) -> Channel: ...

@disjoint_base
class Link: ...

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

@final
class Server(Link):
    def __init__(self, channel: Channel, pool: Pool, pickler: Pickler, name: str) -> None: ...
    def run(self, start: Callable[[], Callable[..., Any]]) -> None: ...
    def call_parent(self, args: tuple[Any, ...]) -> Any: ...
    def lease(self, size: int, align: int) -> Lease | None: ...
