"""The nodes of docs/native.md, and the program of docs/examples/embed_in_c, are built and run."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from support.c_nodes import compile_library, run
from support.graphs import ROOT

import dflow as df

PAGE = ROOT / "docs" / "native.md"
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": str(Path(df.__file__).parents[1]),
    "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
}


def blocks(languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)


def test_the_c_and_cython_nodes_build_and_give_what_the_page_shows(tmp_path):
    pytest.importorskip("Cython")
    for source in blocks("c|cython"):
        (tmp_path / source.split()[1]).write_text(source)  # the first line names the file
    for commands in blocks("sh"):
        run("sh", "-ec", commands, cwd=tmp_path, env=ENVIRONMENT)
    doctest = sys.executable, "-m", "doctest", "-v", "-o", "ELLIPSIS", PAGE
    assert "[3.0, 5.0]\nok" in run(*doctest, cwd=tmp_path, env=ENVIRONMENT).stdout


def test_a_c_program_feeds_its_own_frames_and_gets_each_back(tmp_path):
    example = ROOT / "docs" / "examples" / "embed_in_c"
    settings = f"PYTHON={sys.executable}", f"OUT={tmp_path}", "CFLAGS=-Wall -Wextra -Werror"
    run("make", "-C", example, *settings, env=ENVIRONMENT)
    done = run(tmp_path / "camera", env=ENVIRONMENT)
    levels = [f"frame {n}: red level {(n - 128) / 64:.6f}" for n in range(100)]
    assert done.stdout.splitlines() == [*levels, "100 of 100 frames were given back"]
    assert done.stderr == ""


def test_c_gets_the_table_before_any_native_node_is_loaded(tmp_path):
    source = tmp_path / "version.c"
    source.write_text(
        "#include <Python.h>\n#include <dflow.h>\n"
        "int version(void) { return dflow_import() ? dflow_import()->version : 0; }"
    )
    library = compile_library(source, tmp_path / "v.so", f"-I{sysconfig.get_path('include')}")
    program = "import ctypes, sys; print(ctypes.PyDLL(sys.argv[1]).version())"
    assert run(sys.executable, "-c", program, library, env=ENVIRONMENT).stdout == "2\n"


def test_the_pxd_declares_all_of_the_header():
    include = Path(df.get_include())
    names = re.compile(r"\b(?:dflow|DFLOW)_\w*[a-zA-Z0-9]\b|(?<=\(\*)\w+")
    header = re.sub(r"/\*.*?\*/", "", (include / "dflow.h").read_text(), flags=re.S)
    declared = set(names.findall((include / "dflow_node.pxd").read_text()))
    only_for_c = {"DFLOW_H", "DFLOW_EXPORT", "DFLOW_NODE", "DFLOW_TRY", "DFLOW_MODULE"}
    assert set(names.findall(header)) - only_for_c == declared
