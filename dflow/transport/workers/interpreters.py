"""Starts the interpreter of a worker: Python's own, or a frozen program's."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping

from dflow.errors import TransportError
from dflow.transport.workers import green

# Uses built-in modules only, since nothing else can be trusted to import until sys.path is set.
BOOTSTRAP = """\
import marshal, sys
with open(int(sys.argv[-2]), "rb", closefd=False) as file:
    file.seek(int(sys.argv[-1]))
    start = marshal.load(file)
sys.path[:] = [*start["path"], start["home"]]
from dflow.transport.workers._child import main
main(start)
"""


def spawn(args: list[str], fds: tuple[int, ...], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, *_options(), *args]
    if green.has_gevent_replaced("subprocess"):
        raise TransportError(
            "gevent has replaced subprocess, which then cannot start a worker; patch with "
            "gevent.monkey.patch_all(thread=False, subprocess=False)"
        )
    # The mask is inherited, so these cannot reach the worker before it is ready for them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=fds, env={**os.environ, **env}
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _options() -> list[str]:
    if not getattr(sys, "frozen", False):
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        return [*flags, "-c", BOOTSTRAP]
    option: str | None = getattr(sys, "_dflow_worker_option", None)  # from dflow/_pyinstaller
    if option is None:
        raise TransportError(
            "this program is frozen, and starting a worker process would only start it again; "
            "freeze it with PyInstaller where dflow is installed, so that dflow's hook is found, "
            'or use run_on="thread"'
        )
    return [option]
