"""The socket over which a worker's reports reach its parent.

The worker waits for the answer to each. So a call's records are handled before its result arrives,
a crash loses none, and a slow handler holds up the node, all as in one process.
"""

import _socket  # `socket` is slow to import, and gevent replaces its class
import contextlib
import os
import pickle
import sys
import threading

from dflow.transport.shared._memory import committed_file
from dflow.transport.workers._link import NOTICE_BYTES, Notice
from dflow.transport.workers.descriptors import above_stdio
from dflow.transport.workers.reports import records
from dflow.transport.workers.reports.catching import Catcher
from dflow.transport.workers.reports.records import Report
from dflow.transport.workers.reports.settings import Follower, Settings, level_changes


class Listener:
    """The parent's end. The worker is to call `report_to_parent(*fds, settings)`."""

    def __init__(self) -> None:
        self._follower = Follower()
        self._lock = threading.RLock()  # keeps `hang_up` from a descriptor that has been reused
        with contextlib.ExitStack() as stack:
            board = committed_file("dflow-levels", NOTICE_BYTES)
            stack.callback(os.close, board)
            self._notice = Notice(board, 0)
            ends = [above_stdio(end.detach()) for end in _socket.socketpair()]
            self._socket, theirs = (_socket.socket(fileno=end) for end in ends)
            for end in self._socket, theirs:
                end.setblocking(True)  # whatever the program's default timeout is
            stack.callback(theirs.close)
            self.close_workers_ends = stack.pop_all().close
        self.fds = theirs.fileno(), board
        level_changes.notices.add(self._notice)
        self.settings = self._follower.news()

    def listen(self) -> None:
        """Until either side hangs up."""
        with (
            open(self._socket.fileno(), "rb", closefd=False) as file,
            contextlib.suppress(EOFError, OSError, pickle.UnpicklingError),
        ):
            while True:
                report = pickle.load(file)
                is_error = report is not None and not records.deliver(report)
                answer = pickle.dumps((is_error, self._follower.news()))
                self._socket.sendall(answer, _socket.MSG_NOSIGNAL)

    def hang_up(self) -> None:
        """Any thread."""
        with self._lock, contextlib.suppress(OSError):
            self._socket.shutdown(_socket.SHUT_RDWR)

    def close(self) -> None:
        level_changes.notices.discard(self._notice)
        self.close_workers_ends()
        with self._lock:
            self._socket.close()


def report_to_parent(fd: int, board: int, settings: Settings) -> None:
    """In the worker, once."""
    _Reporter(fd, board, settings)


class _Reporter:
    def __init__(self, fd: int, board: int, settings: Settings) -> None:
        os.set_inheritable(fd, False)
        self._fd, self._answers = fd, open(fd, "rb", closefd=False)  # noqa: SIM115
        self._lock = threading.RLock()
        self._is_sending = False  # a finaliser or a signal handler may log in the middle of that
        self._owed = 0  # answers; more than one if a signal handler has raised meanwhile
        self._catcher = Catcher(self._send, settings, Notice(board, 0))
        os.close(board)
        os.register_at_fork(after_in_child=self._let_go)

    def _send(self, report: Report | None) -> bool:
        data = memoryview(pickle.dumps(report))
        # A daemon thread may have been frozen with the lock by the interpreter's exit.
        if self._fd < 0 or not self._lock.acquire(not sys.is_finalizing()):
            raise BrokenPipeError
        try:
            if self._is_sending:
                raise BlockingIOError
            self._is_sending = True
            try:
                return self._exchange(data)
            except EOFError:
                raise BrokenPipeError from None
            finally:
                self._is_sending = False
        finally:
            self._lock.release()

    def _exchange(self, data: memoryview) -> bool:
        while data:
            data = data[os.write(self._fd, data) :]
        self._owed += 1
        is_error = False
        while self._owed:
            is_error, settings = pickle.load(self._answers)
            self._owed -= 1
            if settings is not None:
                self._catcher.apply(settings)
        return is_error

    def _let_go(self) -> None:
        """In a fork, which must not keep the parent from seeing the worker's end."""
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)
