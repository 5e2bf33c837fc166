"""Operations that complete in order, on a thread that exists only while there are some.

Waking that thread, and being woken by it, costs many times what a small message does. So one who
asks for a result first tries to do the operation itself. While callers keep doing that, the thread
is not woken for new operations, and only looks each tick for one that has been left.
"""

import contextlib
import math
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from dflow._core.engine.signals import is_interrupt
from dflow._core.system import Deadline

_LINGER_SECONDS = 0.5
TICK_SECONDS = 0.001
_LONGEST_POLL_SECONDS = 3600.0
_thread_state = threading.local()


class AttendedFuture(Future[Any]):
    """`soon()` may wait for a tick, and says whether the operation could then run at once."""

    def __init__(self, queue: "OperationQueue", soon: Callable[[], bool]) -> None:
        super().__init__()
        self._queue, self._soon = queue, soon

    def result(self, timeout: float | None = None) -> Any:
        self._attend(timeout)
        try:
            return super().result(timeout)
        finally:
            del self  # or a traceback would make a cycle with it

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._attend(timeout)
        return super().exception(timeout)

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        super().add_done_callback(fn)
        self._queue.stop_deferring()

    def _attend(self, timeout: float | None) -> None:
        if timeout is None or timeout > 2 * TICK_SECONDS:
            self._queue.attend(self, self._soon)


class Operation:
    """What one call of a pipe or listener asks for. `work(operation)` gives its result."""

    def __init__(
        self,
        what: str,
        work: Callable[["Operation"], Any],
        timeout: float | None,
        future: Future[Any] | None = None,
    ) -> None:
        self.what = what
        self.work = work
        self.timeout = timeout
        self.deadline = math.inf if timeout is None else Deadline(timeout).moment
        self.future = future or Future()
        self.is_urgent = timeout is not None and timeout <= 2 * TICK_SECONDS
        self.begun = False

    def begin(self) -> None:
        """From here on it cannot be cancelled, and if it fails so does the connection."""
        if not self.begun:
            if not self.future.set_running_or_notify_cancel():
                raise Withdrawn
            self.begun = True

    def fail(self, error: BaseException) -> None:
        with contextlib.suppress(Withdrawn, InvalidStateError):
            self.begin()
            self.future.set_exception(error)

    def timed_out(self) -> TimeoutError:
        how = "the peer stalled in the middle of a message" if self.begun else "nothing was lost"
        return TimeoutError(f"{self.what} did not finish in {self.timeout:g} s; {how}")


class Withdrawn(Exception):
    """The operation was cancelled before it began."""


class Declined(Exception):
    """The operation fails with `args[0]`, and the connection is none the worse."""


class OperationQueue:
    """Runs operations in order.

    The first error is final, and goes to `on_error`. Once the queue has failed and no operation
    touches the connection any more, `on_end` runs, once.
    """

    def __init__(
        self, name: str, on_error: Callable[[BaseException], None], on_end: Callable[[], None]
    ) -> None:
        self._name = name
        self._on_error = on_error
        self._on_end = on_end
        self._lock = threading.RLock()  # the collector may close a pipe from anywhere
        self._queued: deque[Operation] = deque()
        self._earliest = math.inf  # no queued operation's deadline is before this
        self._paused = False
        self._busy = False  # an operation is using the connection, or its callbacks are running
        self._error: BaseException | None = None
        self._ended = False
        self._thread: threading.Thread | None = None
        self._last_thread: threading.Thread | None = None  # which may be on its way out
        self._wake_fd = -1  # open while the thread runs
        self._defers = False  # the last caller came for its result, so the next probably will
        self._deferred: Operation | None = None  # queued, and the thread has not been told
        self._wants_ticks = False  # one has been deferred since the last tick
        self._is_ticking = False  # the thread will look again within a tick

    def submit(
        self,
        operation: Operation,
        *,
        resume: bool = False,
        instant: Callable[[], bool] | None = None,
    ) -> Future[Any]:
        """Queue `operation`, or with `resume` put it first and end the pause.

        If the queue is idle and `instant()` says that the operation cannot wait, it runs here.
        """
        with self._lock:
            if self._error is not None:
                operation.fail(self._error)  # it has no callbacks yet
                return operation.future
            self._paused &= not resume
            is_idle = not (self._busy or self._paused or self._queued)
            if instant is None or not is_idle or not instant():
                can_defer = isinstance(operation.future, AttendedFuture) and not operation.is_urgent
                defers = is_idle and self._defers and can_defer
                if not (defers and self._is_ticking):
                    self._wake()
                self._deferred = operation if defers else None
                self._wants_ticks |= defers
                self._queued.appendleft(operation) if resume else self._queued.append(operation)
                self._earliest = min(self._earliest, operation.deadline)
                return operation.future
            self._busy = True
        self._perform(operation)
        return operation.future

    def run_if_idle(self, work: Callable[[Any], bool], argument: object) -> bool:
        """Do what is too quick to need an operation. `work` says if it did, and never waits."""
        try:
            with self._lock:
                is_idle = not (self._busy or self._paused or self._queued or self._error)
                return is_idle and work(argument)
        except BaseException as error:
            self._on_error(error)
            if not isinstance(error, Exception) or is_interrupt(error):
                raise
            return False

    def attend(self, future: Future[Any], soon: Callable[[], bool]) -> None:
        """Run the operation of `future` here, if it is next and `soon()` says that it can."""
        with self._lock:
            self._defers = self._defers or not future.done()
            if self._busy or self._paused or not self._queued:
                return
            if self._queued[0].future is not future or self._queued[0].is_urgent:
                return
            operation, self._deferred, self._busy = self._queued.popleft(), None, True
        is_instant = False
        try:
            is_instant = soon()
        except Exception as error:
            if is_interrupt(error):  # any other, the thread will meet again
                raise
        finally:
            if not is_instant:
                with self._lock:
                    self._busy = False
                    self._queued.appendleft(operation)
                    self._earliest = min(self._earliest, operation.deadline)
                    self._wake()
        if is_instant:
            self._perform(operation)

    def stop_deferring(self) -> None:
        with self._lock:
            if self._deferred is not None:
                self._defers, self._deferred = False, None
                self.nudge()

    def pause(self) -> None:
        """Start no operation until one is submitted with `resume`."""
        with self._lock:
            self._paused = True

    def wait(self, operation: Operation, fd: int, event: int) -> None:
        """For an operation's work: sleep until `fd` may be ready. Raises if it must end."""
        if operation.future.cancelled():
            operation.begin()
        if time.monotonic() >= operation.deadline:
            raise operation.timed_out() if operation.begun else Declined(operation.timed_out())
        self.check()
        self._sleep(operation.deadline, (fd, event))

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def fail(self, error: BaseException) -> None:
        """End the running operation, those queued and all later ones with `error`."""
        with self._lock:
            if self._error is None:
                self._error = error
            self.nudge()
        self._end_if_done()

    def nudge(self) -> None:
        with self._lock:
            if self._thread is not None:
                os.eventfd_write(self._wake_fd, 1)

    def join(self) -> None:
        """After `fail`: wait for the thread, unless this is a callback that it may wait for."""
        thread = self._last_thread
        if thread is not None and not hasattr(_thread_state, "runs_a_queue"):
            thread.join()

    def _wake(self) -> None:
        if self._thread is not None:
            self.nudge()
            return
        self._wake_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        thread = threading.Thread(target=self._run, name=self._name, daemon=True)
        try:
            thread.start()
        except RuntimeError:
            os.close(self._wake_fd)
            raise
        self._thread = self._last_thread = thread

    def _run(self) -> None:
        _thread_state.runs_a_queue = True
        leave_at = time.monotonic() + _LINGER_SECONDS
        while True:
            if self._run_next():
                leave_at = time.monotonic() + _LINGER_SECONDS
                continue
            if self._error is not None and not self._busy:
                self._end()
            with self._lock:
                self._is_ticking, self._wants_ticks = self._wants_ticks and not self._ended, False
                if self._is_ticking:
                    leave_at = time.monotonic() + _LINGER_SECONDS
                if not self._queued and (self._ended or time.monotonic() >= leave_at):
                    os.close(self._wake_fd)
                    self._thread = None
                    break
                until = math.inf if self._queued else leave_at
                if self._is_ticking or self._deferred is not None:
                    until = time.monotonic() + TICK_SECONDS
            self._sleep(until)
        self._end_if_done()

    def _run_next(self) -> bool:
        with self._lock:
            if not self._queued or self._busy or (self._paused and self._error is None):
                return False
            operation = self._queued.popleft()
            self._busy = True
            if operation is self._deferred:  # its caller has not come
                self._defers, self._deferred = False, None
        operation.future.add_done_callback(
            lambda future: self.nudge() if future.cancelled() else None
        )
        self._perform(operation)
        return True

    def _perform(self, operation: Operation) -> None:
        try:
            self.check()
            result = operation.work(operation)
        except Withdrawn:
            pass
        except Declined as declined:
            operation.fail(declined.args[0])
        except BaseException as error:
            self._on_error(error)
            operation.fail(self._error or error)
            if not isinstance(error, Exception):
                raise
        else:
            operation.future.set_result(result)
        finally:
            with self._lock:
                self._busy = False
                has_news = self._queued or self._error is not None
                if has_news and self._thread is not threading.current_thread():
                    self.nudge()
            self._end_if_done()

    def _sleep(self, until: float, *awaited: tuple[int, int]) -> None:
        poller = select.poll()
        for fd, event in (self._wake_fd, select.POLLIN), *awaited:
            poller.register(fd, event)
        seconds = min(until, self._earliest) - time.monotonic()
        limit = None if seconds == math.inf else 1000 * min(max(seconds, 0), _LONGEST_POLL_SECONDS)
        if any(fd == self._wake_fd for fd, _ in poller.poll(limit)):
            os.eventfd_read(self._wake_fd)
        if time.monotonic() >= self._earliest:
            self._expire_queued()

    def _expire_queued(self) -> None:
        now = time.monotonic()
        with self._lock:
            # The next to run gets its one look at the connection, even with a timeout of 0.
            first = int(not self._busy and not self._paused)
            late = [
                operation for operation in list(self._queued)[first:] if operation.deadline <= now
            ]
            for operation in late:
                self._queued.remove(operation)
            self._earliest = min(
                (operation.deadline for operation in self._queued), default=math.inf
            )
        for operation in late:
            operation.fail(operation.timed_out())

    def _end_if_done(self) -> None:
        if self._error is None:
            return
        with self._lock:
            done = self._thread is None and not self._busy
        if done:
            self._end()

    def _end(self) -> None:
        with self._lock:
            if self._ended:
                return
            self._ended = True
        self._on_end()
