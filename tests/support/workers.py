"""What the tests of worker processes run in them."""

import os
import subprocess
import sys
import textwrap

from dflow.transport.worker import Worker

ECHO, APPLY, HEADER = range(3)
kept = []


def serve(op, header, args):
    if op == APPLY:
        return args[0](*args[1:])
    return header if op == HEADER else args[0]


def factory():
    return serve


def start(**options):
    return Worker(factory, name="test", **options)


def echo(worker, value):
    return worker.call(ECHO, None, (value,))


def apply(worker, function, *args):
    return worker.call(APPLY, None, (function, *args))


def keep(value):
    kept.append(value)


def kept_values():
    return kept


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


_PRELUDE = f"""
import os, signal, sys, threading
sys.path.insert(0, {os.path.dirname(os.path.dirname(__file__))!r})
import numpy as np
import dflow as df
from dflow.transport.worker import *
from support.workers import *
"""


def spawn_script(source, **options):
    """A Python process with no __main__ guard that has imported this module's names."""
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(source)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def run_script(source, **options):
    """Run a script to a clean end, and give what it printed."""
    with spawn_script(source, **options) as process:
        out, err = process.communicate(timeout=100)
    assert (process.returncode, err) == (0, "")
    return out
