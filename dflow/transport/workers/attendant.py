"""The parent's thread for one worker. It takes the worker's reports, and ends its descendants.

So neither has to wait for the next call. The thread sleeps while the worker has nothing to say.
"""

import atexit
import contextlib
import os
import threading
from typing import Any

from dflow.transport.workers import green, reports
from dflow.transport.workers.descendants import Descendants

_JOIN_SECONDS = 0.25  # it may be in a handler of the program's, which may be waiting for us

_finishing: set["Attendant"] = set()


class Attendant:
    """The worker is to be given `start`, `fds` and `env`. In the end it must be finished."""

    def __init__(self, name: str) -> None:
        self.descendants = descendants = Descendants()
        self._listener: reports.Listener | None = None
        self._thread = threading.Thread(target=self._run, name=f"dflow {name} reports", daemon=True)
        try:
            if green.library() is None:  # a green thread would not run while the worker is awaited
                self._listener = reports.Listener()
        except BaseException:
            descendants.end()
            raise
        listener = self._listener
        self.env = descendants.env
        self.fds = (*descendants.tripwire, *(listener.fds if listener else ()))
        self.start: dict[str, Any] = {
            "mark": descendants.mark,
            "tripwire": descendants.tripwire,
            "reports": listener and (*listener.fds, listener.settings),
        }

    def attend(self, pid: int) -> None:
        self.descendants.pid = pid
        if self._listener is not None:
            self._listener.close_workers_ends()
            self._thread.start()

    def finish(self) -> None:
        """Once the worker has ended: wait until its descendants have too. Safe to repeat."""
        self.descendants.end()
        if self._listener is not None:
            self._listener.hang_up()
            if self._thread.ident is None:
                self._listener.close()
            elif self._thread is not threading.current_thread():
                self._thread.join(_JOIN_SECONDS)

    def finish_later(self) -> None:
        """As `finish`, but only the program's exit waits for it."""
        _finishing.add(self)
        if self._listener is not None and self._thread.is_alive():
            self._listener.hang_up()
        else:
            _finishing.discard(self)
            self.finish()

    def _run(self) -> None:
        assert self._listener is not None and self.descendants.pid is not None
        try:
            self._listener.listen()
        finally:
            self._listener.close()
            with contextlib.suppress(ChildProcessError):  # it has been reaped
                os.waitid(os.P_PID, self.descendants.pid, os.WEXITED | os.WNOWAIT)
            self.descendants.end()
            _finishing.discard(self)


def _finish_all() -> None:
    for attendant in _finishing.copy():
        attendant.finish()


atexit.register(_finish_all)
os.register_at_fork(after_in_child=_finishing.clear)
