"""An event loop of the graph's own, for coroutines that come with none."""

import contextlib
import threading
from typing import TYPE_CHECKING

from dflow.errors import GraphClosed
from dflow.runtime.services.threads import Threads

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class OwnLoop:
    """Its thread starts when the loop is first asked for."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._lock = threading.RLock()  # a finaliser may call `stop`
        self._loop: AbstractEventLoop | None = None
        self._stopped = False

    def get(self) -> "AbstractEventLoop":
        import asyncio

        with self._lock:
            if self._stopped:
                raise GraphClosed("the graph is closed; build a new FlowGraph to run it again")
            if self._loop is None:
                loop = asyncio.new_event_loop()
                self._threads.start("loop", lambda: _serve(loop))
                self._loop = loop
            return self._loop

    def stop(self) -> None:
        """Its tasks are cancelled, and then its thread ends."""
        with self._lock:
            loop, self._loop, self._stopped = self._loop, None, True
        if loop is not None:
            loop.call_soon_threadsafe(loop.stop)


def _serve(loop: "AbstractEventLoop") -> None:
    import asyncio

    with contextlib.closing(loop):
        loop.run_forever()
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
        loop.run_until_complete(loop.shutdown_asyncgens())
