"""Ends the processes that a worker has started, such as an ffmpeg, when the worker ends.

A worker leads a process group, which its descendants inherit. One that leaves the group is known by
a *mark* in the environment, which it inherits too. Whichever of the parent and the worker outlives
the other ends them: the parent here, the worker in `lifeline.pxi`. If both are killed at once, the
kernel ends the group, through a *tripwire*: a pipe that only those two hold, and that is set to
send SIGKILL when one of its ends is closed for the last time.

The parent too signals the group through the tripwire, by writing to it. The kernel then knows the
group itself, and not only its number, which a stranger may have got since the worker ended.
"""

import fcntl
import os
import signal
import threading
import time

from dflow.transport.workers._link import signal_descendants
from dflow.transport.workers.descriptors import above_stdio

LINGER_SECONDS = 0.5  # after a worker's orderly exit, to finish with what it has given them
TERMINATE_SECONDS = 0.5  # between SIGTERM and SIGKILL
_KILL_SECONDS = 0.5  # one that hangs in a driver cannot die
_POLL_SECONDS = 0.01


def lead_group(tripwire: tuple[int, ...]) -> None:
    """In the worker: start a process group, which is killed once nobody holds `tripwire`."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    for number in signal.SIGTTIN, signal.SIGTTOU:  # or using the terminal would stop the group
        signal.signal(number, signal.SIG_IGN)
    for fd in tripwire:
        os.set_inheritable(fd, False)
        fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
    held = list(tripwire)

    def let_go() -> None:
        while held:
            os.close(held.pop())

    os.register_at_fork(after_in_child=let_go)


class Descendants:
    """In the parent: those of one worker, whose `pid` is set once it has one."""

    def __init__(self) -> None:
        name = f"DFLOW_WORKER_{os.urandom(8).hex()}"  # a worker's own workers then have both marks
        self.env, self.mark = {name: "1"}, f"{name}=1".encode()
        self.tripwire = tuple(map(above_stdio, os.pipe()))
        self.pid: int | None = None
        self.may_linger = False
        self._lock = threading.RLock()  # the collector may end a worker from anywhere
        self._have_ended = False

    def exist(self) -> bool:
        return not self._have_ended and self._signal(0)

    def end(self) -> None:
        """Once the worker has ended. Blocks until they have too. Any thread; safe to repeat."""
        with self._lock:
            if self._have_ended:
                return
            self._have_ended = True
            try:
                if self._outlast(LINGER_SECONDS if self.may_linger else 0, 0):
                    self._signal_group(signal.SIGTERM)
                    self._signal(signal.SIGTERM)
                    if self._outlast(TERMINATE_SECONDS, 0):
                        self._signal_group(signal.SIGKILL)
                        self._outlast(_KILL_SECONDS, signal.SIGKILL)
            finally:
                self._signal_group(signal.SIGKILL)  # /proc may not have shown them
                for fd in self.tripwire:
                    os.close(fd)

    def _outlast(self, seconds: float, number: int) -> bool:
        """Whether any is left after getting that signal, again and again, for so long."""
        deadline = time.monotonic() + seconds
        while self._signal(number):
            if time.monotonic() >= deadline:
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def _signal_group(self, number: int) -> None:
        reading, writing = self.tripwire
        fcntl.fcntl(reading, fcntl.F_SETSIG, number)
        os.write(writing, b"!")
        fcntl.fcntl(reading, fcntl.F_SETSIG, signal.SIGKILL)

    def _signal(self, number: int) -> bool:
        """Only those that have left the group get it. Gives whether there is any descendant."""
        return self.pid is not None and signal_descendants(self.pid, self.mark, number) > 0
