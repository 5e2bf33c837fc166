from collections.abc import Callable
from typing import Any, final

from dflow.transport._channel import Channel
from dflow.transport._packet import Link
from dflow.transport._pickling import Pickler
from dflow.transport._pool import Lease, Pool

__all__ = ["Server"]

@final
class Server(Link):
    def __init__(self, channel: Channel, pool: Pool, pickler: Pickler, name: str) -> None: ...
    def run(self, start: Callable[[], Callable[..., Any]]) -> None: ...
    def call_parent(self, args: tuple[Any, ...]) -> Any: ...
    def lease(self, size: int, align: int) -> Lease | None: ...
