"""Compiles C against dflow.h, and loads the nodes of tests/native/nodes.c."""

import atexit
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import dflow as df

NODES = Path(__file__).parents[1] / "native" / "nodes.c"


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=100, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def compile_library(source, target, *flags):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    run(*compiler, "-shared", "-fPIC", f"-I{df.get_include()}", source, "-o", target, *flags)
    return target


@functools.cache
def library():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    flags = "-D_GNU_SOURCE", "-Wall", "-Werror", "-ldl"
    return compile_library(NODES, Path(folder) / "libnodes.so", *flags)


def node(symbol, **options):
    return df.native(library(), symbol, **options)


def chain(*nodes, **options):
    port = df.FlowData()
    for each in nodes:
        port = each(port)
    return df.FlowGraph(list(port) if isinstance(port, tuple) else [port], **options)
