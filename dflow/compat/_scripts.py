"""Runs a program as the interpreter would, with the name `dataflow` installed."""

import builtins
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType

from dflow.compat._import_name import install, install_for_children


def run_script(path: str | os.PathLike[str], args: Sequence[str] = ()) -> int:
    """Do what `python path args...` does, and give its exit status.

    The script's `__main__`, `sys.argv` and `sys.path` stay for the rest of the process, since its
    threads and exit handlers may outlive this call.
    """
    given = os.fspath(path)
    file = os.path.abspath(given)
    if os.path.isdir(file):
        file = os.path.join(file, "__main__.py")
    try:
        with open(file, "rb") as opened:
            source = opened.read()
    except OSError as error:
        print(f"dflow: cannot open the script {file!r}: {error.strerror}", file=sys.stderr)
        return 2
    main = ModuleType("__main__")
    loader = SourceFileLoader("__main__", file)
    vars(main).update(__file__=file, __cached__=None, __loader__=loader, __builtins__=builtins)

    def run() -> None:
        sys.modules["__main__"] = main
        exec(compile(source, file, "exec", dont_inherit=True), vars(main))

    return _status_of(run, [given, *args], os.path.dirname(os.path.realpath(file)))


def run_module(name: str, args: Sequence[str] = ()) -> int:
    """Do what `python -m name args...` does, and give its exit status."""

    def run() -> None:
        runpy.run_module(name, run_name="__main__", alter_sys=True)

    return _status_of(run, [name, *args], os.getcwd())


def _status_of(run: Callable[[], None], argv: list[str], folder: str) -> int:
    install()
    install_for_children()
    sys.argv[:] = argv
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[:1] = [folder]
    try:
        run()
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return int(request.code or 0)
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
