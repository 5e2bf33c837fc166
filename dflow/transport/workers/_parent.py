"""A worker as its parent sees it: the process, from its start to its end."""

import contextlib
import marshal
import math
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from dflow._core.system import Origin
from dflow.errors import TransportError
from dflow.transport.shared._memory import committed_file
from dflow.transport.workers import _shared_pool, interpreters, startup
from dflow.transport.workers._link import CHANNEL_BYTES, Caller, Channel
from dflow.transport.workers._pickling import Pickler
from dflow.transport.workers.attendant import Attendant

# Where dflow was imported from, which a relative entry of sys.path may no longer lead to.
_HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))

_DYING_SECONDS = 2.0


class WorkerDied(TransportError):
    """The worker's process has ended.

    `returncode` is its exit status, or minus the number of the signal that killed it. `started`
    says whether it had begun the call that raises this; if not, that call is safe to send again.
    """

    def __init__(self, obj: object, returncode: int, started: bool) -> None:
        super().__init__(obj)
        self.returncode = returncode
        self.started = started


class Overrun(WorkerDied):
    """A call has reached its time limit, and whatever was running it is given up for dead."""

    def __init__(self, who: str, started: bool) -> None:
        super().__init__(f"{who} was still in a call at its time limit", -signal.SIGKILL, started)


class Worker(Caller):
    """Starts a process that calls `factory()` and keeps the result, which then serves `call`.

    Does not wait for it. `env` is added to this process's environment. `handler` answers the
    worker's `call_parent`, on the thread that is waiting in `call` or `wait_ready`.
    """

    def __init__(
        self,
        factory: Callable[[], Callable[..., Any]],
        *,
        name: str,
        env: Mapping[str, str] | None = None,
        handler: Callable[..., Any] | None = None,
    ) -> None:
        self.name = name
        pickler = Pickler(in_worker=False)
        start = _describe_start(factory, name, pickler)
        try:
            self._process = _Process(name, start, env or {})
        except OSError as error:
            raise TransportError(f"cannot start worker {name!r}: {error}") from error
        self.pid = self._process.popen.pid
        self._attach(self._process.channel, self._process.shared.pool, self.pid, pickler, handler)
        # At exit nothing need be done: a worker does not outlive its parent.
        weakref.finalize(self, self._process.end, 0).atexit = False

    def close(self, timeout: float = 2.0) -> None:
        """Let the worker finish the call in hand and exit; kill it after `timeout` seconds.

        Any thread may call this, more than once. Results stay valid.
        """
        if self._process.is_ours():
            self._process.attendant.descendants.may_linger = timeout > 0
            self._ask_to_stop()
            self._process.end(timeout)
            self._detach()

    def kill(self) -> None:
        """As `close`, without the wait. A call in progress raises WorkerDied."""
        self.close(0)

    def _dismiss(self, deadline: float) -> None:
        """Have it begin to exit. A later `close` kills it at `deadline`, by `time.monotonic`."""
        self._process.deadline = deadline
        self._process.attendant.descendants.may_linger = True
        self._ask_to_stop()

    def _await_descendants(self) -> None:
        """After `kill`, which only tells them to end."""
        self._process.attendant.finish()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _is_alive(self) -> bool:
        return self._process.popen.poll() is None

    def _overrun(self, started: bool) -> Overrun:
        return Overrun(f"worker {self.name!r} (pid {self.pid})", started)

    def _death(self, started: bool) -> WorkerDied:
        code = self._process.reap()
        if self._process.ended:
            how = "was closed"
        elif code >= 0:
            how = f"exited with status {code}"
        else:
            how = f"was killed by {_signal_name(-code)}"
        return WorkerDied(f"worker {self.name!r} (pid {self.pid}) {how}", code, started)


class _Process:
    """What a worker takes from the system."""

    def __init__(self, name: str, start: dict[str, Any], env: Mapping[str, str]) -> None:
        self._origin = Origin()
        self._lock = threading.Lock()
        self.ended = False
        self.deadline = math.inf  # for its exit
        self.shared = _shared_pool.acquire()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(_shared_pool.release, self.shared)
            self.attendant = attendant = Attendant(name)
            on_failure.callback(attendant.finish)
            with open(committed_file("dflow-worker", CHANNEL_BYTES), "r+b") as file:
                fd = file.fileno()
                self.channel = Channel(fd, False)
                file.seek(CHANNEL_BYTES)
                marshal.dump(
                    start | attendant.start | {"channel": fd, "pool": self.shared.fd}, file
                )
                file.flush()
                fds, env = (fd, self.shared.fd, *attendant.fds), {**env, **attendant.env}
                self.popen = interpreters.spawn([str(fd), str(CHANNEL_BYTES)], fds, env)
            attendant.attend(self.popen.pid)
            on_failure.pop_all()

    def is_ours(self) -> bool:
        return not self._origin.is_forked

    def end(self, patience: float) -> None:
        if not self.is_ours():
            return
        with self._lock:
            first, self.ended = not self.ended, True
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(max(0, min(patience, self.deadline - time.monotonic())))
        finally:
            if self.popen.returncode is None:
                self.attendant.descendants.may_linger = False
            self.popen.kill()
            self.reap()
            if first:
                _shared_pool.release(self.shared)
        if patience or not self.attendant.descendants.exist():
            self.attendant.finish()
        else:
            self.attendant.finish_later()

    def reap(self) -> int:
        """Its exit status. One that hangs in a driver cannot die, though it will run no more."""
        try:
            return self.popen.wait(_DYING_SECONDS)
        except subprocess.TimeoutExpired:
            return -signal.SIGKILL


def _describe_start(factory: object, name: str, pickler: Pickler) -> dict[str, Any]:
    return startup.describe(factory, name, pickler) | {
        "parent": os.getpid(),
        "path": [str(entry) for entry in sys.path],
        "home": _HOME,
        "argv": [str(arg) for arg in getattr(sys, "argv", [""])],
        "authkey": _multiprocessing_key(),
    }


def _multiprocessing_key() -> bytes | None:
    """What a child of multiprocessing inherits, and needs to unpickle a pipe's end or a proxy."""
    module = sys.modules.get("multiprocessing.process")
    return None if module is None else bytes(module.current_process().authkey)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
