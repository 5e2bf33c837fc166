"""Errors of one line."""

import sys

from dflow._core.engine.outcomes import summary
from dflow.profiler.text import printable


class Failed(Exception):
    """Ends the command with status 1."""


class WrongUse(Failed):
    """Ends the command with status 2."""


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, Failed | ImportError) else summary(error)


def line(program: str, message: str) -> str:
    return printable(f"{program}: " + " ".join(part.strip() for part in message.splitlines()))


def report(program: str, message: str) -> None:
    print(line(program, message), file=sys.stderr)
