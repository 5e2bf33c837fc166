"""The threads that a graph starts."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any


class Threads:
    """Daemons, so that a stuck node cannot keep the interpreter from exiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []

    def start(self, name: str, target: Callable[[], object]) -> None:
        thread = threading.Thread(target=target, name=f"dflow {name}", daemon=True)
        with self._lock:
            self._threads.append(thread)
        thread.start()

    def has_current(self) -> bool:
        with self._lock:
            return threading.current_thread() in self._threads

    def join(self, deadline: float) -> None:
        """Wait for all but the calling thread, until `deadline` by `time.monotonic`."""
        joined = 0
        while joined < len(self._threads):  # one that is joined may have started another
            thread = self._threads[joined]
            if thread is not threading.current_thread() and thread.ident is not None:
                thread.join(max(0.0, deadline - time.monotonic()))
            joined += 1


class Errand:
    """Calls `function` on a new thread, which then waits to be given more work or dismissed."""

    def __init__(self, threads: Threads, name: str, function: Callable[[], Any]) -> None:
        self._done = threading.Event()
        self._result: Any = None
        self._error: BaseException | None = None
        self._sequel: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        threads.start(name, lambda: self._run(function))

    def _run(self, function: Callable[[], Any]) -> None:
        try:
            self._result = function()
        except BaseException as error:
            self._error = error
        self._done.set()
        sequel = self._sequel.get()
        if sequel is not None:
            sequel()

    def result(self) -> Any:
        """Wait for the call, and return or raise as it did. Once."""
        while not self._done.wait(0.05):  # in slices, for Ctrl-C
            pass
        result, error = self._result, self._error
        self._result = self._error = None
        if error is not None:
            raise error
        return result

    def then(self, sequel: Callable[[], object] | None) -> None:
        """Have the thread call `sequel`, or end. Only the first of these counts."""
        self._sequel.put(sequel)
