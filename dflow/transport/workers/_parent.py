"""A worker as its parent sees it: the process, from its start to its end."""

import contextlib
import marshal
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from dflow._core.system import Origin
from dflow.errors import TransportError
from dflow.transport.shared._memory import committed_file
from dflow.transport.workers import _shared_pool, startup
from dflow.transport.workers._link import CHANNEL_BYTES, Caller, Channel
from dflow.transport.workers._pickling import Pickler

# Where dflow was imported from, which a relative entry of sys.path may no longer lead to.
_HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))

_DYING_SECONDS = 2.0

# Uses built-in modules only, since nothing else can be trusted to import until sys.path is set.
_BOOTSTRAP = """\
import marshal, sys
with open(int(sys.argv[1]), "rb", closefd=False) as file:
    file.seek(int(sys.argv[2]))
    start = marshal.load(file)
sys.path[:] = [*start["path"], start["home"]]
from dflow.transport.workers._child import main
main(start)
"""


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
            self._process = _Process(start, env or {})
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
            self._ask_to_stop()
            self._process.end(timeout)
            self._detach()

    def kill(self) -> None:
        """As `close`, without the wait. A call in progress raises WorkerDied."""
        self.close(0)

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
    """What a worker takes from the system. Holds no descriptor of its own."""

    def __init__(self, start: dict[str, Any], env: Mapping[str, str]) -> None:
        self._origin = Origin()
        self._lock = threading.Lock()
        self.ended = False
        self.shared = _shared_pool.acquire()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(_shared_pool.release, self.shared)
            with open(committed_file("dflow-worker", CHANNEL_BYTES), "r+b") as file:
                fd = file.fileno()
                self.channel = Channel(fd, False)
                file.seek(CHANNEL_BYTES)
                marshal.dump(start | {"channel": fd, "pool": self.shared.fd}, file)
                file.flush()
                self.popen = _spawn([str(fd), str(CHANNEL_BYTES)], (fd, self.shared.fd), env)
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
                self.popen.wait(patience)
        finally:
            self.popen.kill()
            self.reap()
            if first:
                _shared_pool.release(self.shared)

    def reap(self) -> int:
        """Its exit status. One that hangs in a driver cannot die, though it will run no more."""
        try:
            return self.popen.wait(_DYING_SECONDS)
        except subprocess.TimeoutExpired:
            return -signal.SIGKILL


def _spawn(
    args: list[str], fds: tuple[int, ...], env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # The mask is inherited, so Ctrl-C cannot reach the worker before it has come to ignore it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return subprocess.Popen(
            [sys.executable, *flags, "-c", _BOOTSTRAP, *args],
            stdin=subprocess.DEVNULL,
            pass_fds=fds,
            env={**os.environ, **env},
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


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
