"""`acall`: one transaction whose result an asyncio task awaits."""

import threading
import weakref
from asyncio import AbstractEventLoop, Future, get_running_loop
from collections import deque
from functools import partial
from typing import Any, Protocol

from dflow._core.readers import Ticket
from dflow.runtime.readers.early import EarlyTicket, StartingGraph


class ExplainedGraph(StartingGraph, Protocol):
    def explain(self) -> str: ...


class Waker:
    """Wakes one event loop, once for all the calls that have ended meanwhile, of any graph."""

    __slots__ = ("__weakref__", "_ended", "_is_due", "loop")

    def __init__(self, loop: AbstractEventLoop) -> None:
        self.loop = loop
        self._ended: deque[Future[bool]] = deque()
        self._is_due = False

    def wake(self, ended: Future[bool]) -> None:
        """A ticket's listener, on any thread. If Ctrl-C cuts it short, it is called again."""
        if ended.done():
            return
        self._ended.append(ended)
        if self._is_due:
            return
        try:
            self._is_due = True
            self.loop.call_soon_threadsafe(self._deliver)
        except RuntimeError:  # the loop has closed
            pass
        except BaseException:
            self._is_due = False
            raise

    def _deliver(self) -> None:
        # The flag falls first, so whoever appends after the last pop sees that, and calls again.
        self._is_due = False
        pop = self._ended.popleft
        try:
            while True:
                ended = pop()
                if not ended.done():
                    ended.set_result(True)
        except IndexError:
            pass
        except (KeyboardInterrupt, SystemExit):  # the loop may be run again
            self.loop.call_soon(self._deliver)
            raise


class _ThisThread(threading.local):
    waker: "weakref.ref[Waker] | None" = None  # weak, so that it does not keep a closed loop


_this_thread = _ThisThread()


class Tasks:
    """One graph's door for tasks, of any event loop."""

    def __init__(self, graph: ExplainedGraph) -> None:
        self._graph = graph
        self._is_open = False  # it has started, and the calls that waited for that have entered

    async def call(self, inputs: tuple[object, ...], timeout: float | None) -> Any:
        loop = get_running_loop()
        known = _this_thread.waker
        waker = None if known is None else known()
        if waker is None or waker.loop is not loop:
            waker = Waker(loop)
            _this_thread.waker = weakref.ref(waker)
        ended: Future[bool] = loop.create_future()
        listener = partial(waker.wake, ended)
        ticket: Ticket | EarlyTicket
        if self._is_open or self._has_opened():
            ticket = Ticket(self._graph.entrance)
            ticket.start(inputs, listener, timeout, False)
        else:
            ticket = EarlyTicket(self._graph)
            ticket.start(inputs, listener, timeout)
        timer = None if timeout is None else loop.call_later(timeout, _time_out, ended)
        try:
            if not await ended:
                raise TimeoutError(f"no result within {timeout} s. {self._graph.explain()}")
        except BaseException:
            ticket.cancel()
            raise
        finally:
            if timer is not None:
                timer.cancel()
        result, error = ticket.outcome()
        if error is not None:
            raise error
        return result

    def _has_opened(self) -> bool:
        if self._graph.early_calls.have_entered and self._graph.refusal() is None:
            self._is_open = True
        return self._is_open


def _time_out(ended: Future[bool]) -> None:
    if not ended.done():
        ended.set_result(False)
