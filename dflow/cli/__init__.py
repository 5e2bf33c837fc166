"""The `dflow` command. Each subcommand is a module with `declare(parser)` and `run(options)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from dflow import __version__
from dflow.cli import check, decode, fit, mapping, replay, run, show
from dflow.cli.failures import Failed, WrongUse, describe, report
from dflow.errors import DfException

__all__ = ["main"]

_COMMANDS = {
    "run": run,
    "map": mapping,
    "show": show,
    "check": check,
    "fit": fit,
    "replay": replay,
    "decode": decode,
}
_INTERRUPTED = 130  # as a shell reports SIGINT


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        report(self.prog, f"{message}; see '{self.prog} --help'")
        raise SystemExit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dflow",
        description="Run, draw and profile dflow graphs, and check models against a simulated NPU.",
        epilog="Exit status: 0 for success, 1 for a failure, 2 for wrong use.",
    )
    parser.add_argument("--version", action="version", version=f"dflow {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error was raised")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.DESCRIPTION,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.declare(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status."""
    options = _parser().parse_args(arguments)
    program = f"dflow {options.command}"
    if options.command != "run" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack µ, or a name
    try:
        status: int = _COMMANDS[options.command].run(options)
        if not sys.stdout.closed:
            sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; the interpreter would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        report(program, "interrupted")
        return _INTERRUPTED
    except (Failed, DfException, OSError, ImportError, UnicodeError, MemoryError) as error:
        if options.traceback:
            raise
        report(program, describe(error))
        return 2 if isinstance(error, WrongUse) else 1
    return status
