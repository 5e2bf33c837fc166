"""Functions that the graph advances one event at a time, on the far side of a remote instance."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from types import GeneratorType
from typing import Any, Protocol

from dflow.errors import FLOW_FUNC_STATUS_EXIT, DfAbortException
from dflow.runtime.hosts.remote.protocol import REQUESTED, RETURNED, YIELDED

Ask = Callable[..., Any]  # takes the name of a request, then its arguments

_RAISED = -1
_END = object()
_GLANCE_SECONDS = 0.0005
_LONGEST_PAUSE_SECONDS = 0.02


class Run(Protocol):
    def advance(self, answer: Any, error: BaseException | None) -> tuple[int, Any]:
        """Answer the last event, and give the next. Raises what the function raised."""

    def close(self) -> None:
        """End it early."""


def adopt_variables(context: Context) -> None:
    for variable, value in context.items():
        variable.set(value)


class GeneratorRun:
    """A generator, which makes no requests. All of it runs in `context`, its clean-up too.

    With `bequeaths`, the caller of each step gets the variables as that has left them.
    """

    def __init__(self, context: Context, results: Iterable[Any], bequeaths: bool) -> None:
        self._context, self._bequeaths = context, bequeaths
        self._results: Iterator[Any] = context.run(iter, results)

    def advance(self, answer: Any, error: BaseException | None) -> tuple[int, Any]:
        result = self._context.run(next, self._results, _END)
        if self._bequeaths:
            adopt_variables(self._context)
        return (RETURNED, None) if result is _END else (YIELDED, result)

    def close(self) -> None:
        if hasattr(self._results, "close"):
            self._context.run(self._results.close)

    def __del__(self) -> None:
        if isinstance(getattr(self, "_results", None), GeneratorType):
            self.close()


class Dialogue:
    """A function that makes requests, on a thread of its own. Each request ends a call.

    So while it waits for a message, the instance is free for its other functions. `within` calls
    its argument as the instance; `call` is given an `Ask`. A source may wait for one of those
    functions without a request, so while it is silent a request to pause is made for it.
    """

    def __init__(
        self,
        within: Callable[..., Any],
        call: Callable[[Ask], Any],
        *,
        yields: bool,
        is_source: bool,
    ) -> None:
        self._patience = _GLANCE_SECONDS if is_source else None
        self._pause = 0.0  # the last that was asked for, unless the function has spoken since
        self._events: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._turn = threading.Lock()  # the function may hand its queues to threads of its own
        self._started = self._closed = False
        self._thread = threading.Thread(target=within, args=(self._run, call, yields), daemon=True)

    def advance(self, answer: Any, error: BaseException | None) -> tuple[int, Any]:
        if not self._started:
            self._started = True
            self._thread.start()
        elif not self._pause:
            self._answers.put((answer, error))
        try:
            event, value = self._events.get(timeout=self._patience)
        except queue.Empty:
            self._pause = min(2 * self._pause + _GLANCE_SECONDS, _LONGEST_PAUSE_SECONDS)
            return REQUESTED, ("pause", self._pause)
        self._pause = 0.0
        if event == _RAISED:
            raise value
        return event, value

    def close(self) -> None:
        self._closed = True
        self._answers.put((None, None))
        self._thread.join()

    def _run(self, call: Callable[[Ask], Any], yields: bool) -> None:
        try:
            result = call(lambda *request: self._tell(REQUESTED, request))
            for item in result if yields else ():
                self._tell(YIELDED, item)
            self._events.put((RETURNED, None if yields else result))
        except BaseException as error:
            self._events.put((_RAISED, error))
        finally:
            self._closed = True
            self._answers.put((None, None))

    def _tell(self, event: int, value: Any) -> Any:
        with self._turn:
            if not self._closed:
                self._events.put((event, value))
                answer, error = self._answers.get()
        if self._closed:
            raise DfAbortException("the call has ended", FLOW_FUNC_STATUS_EXIT)
        if error is not None:
            raise error
        return answer
