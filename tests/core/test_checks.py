"""Each kind of check in a checked build fires when its fault is planted."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.graphs import ROOT, finish, python
from support.leaks import CHECKED

pytestmark = pytest.mark.skipif(not CHECKED, reason="only a checked build has checks")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the extension `faults`."""
    folder = tmp_path_factory.mktemp("faults")
    shutil.copy(Path(__file__).with_name("faults.pyx"), folder)
    includes = [ROOT, ROOT / "dflow/include", ROOT / "dflow/_core/include", np.get_include()]
    flags = " ".join(["-O0 -DDF_CHECKED=1", *(f"-I{each}" for each in includes)])
    env = os.environ | {"CFLAGS": flags, "PYTHONPATH": f"{ROOT}:{ROOT / 'dflow/include'}"}
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3iq", "faults.pyx"]
    subprocess.run(command, cwd=folder, env=env, check=True)
    return folder


def plant(folder, fault):
    return finish(
        python(f"""
            import resource, sys
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            sys.path.append({str(folder)!r})
            import faults
            from support.graphs import chain, same
            from support.leaks import in_use

            with chain(same, workers=0) as graph:
                graph(1)
                faults.plant(graph._runtime._scheduler, {fault!r})
            del graph
            import gc; gc.collect()
            print(dict(+in_use()))
        """)
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no lock", "the lock is needed, and is not held"),
        ("lock taken twice", "a thread takes the lock that it holds"),
        ("lost transaction", "the totals do not add up"),
        ("stage not advanced", "a lane has changed, and was not advanced"),
        ("miscounted queue", "a queue is miscounted"),
        ("miscounted jobs", "running jobs are miscounted"),
        ("late timer", "a timer would fire late"),
        ("miscounted backlog", "a caller's backlog is miscounted"),
        ("item released twice", "an item is released once too often"),
        ("wrong list", "a record is taken from a list that it is not in"),
        ("write after free", "a record was written to after it was freed"),
        ("freed twice", "a record is freed twice"),
    ],
)
def test_a_fault_ends_the_process_and_is_named(folder, fault, message):
    assert plant(folder, fault) == (-signal.SIGABRT, "", f"dflow: check failed: {message}\n")


def test_following_a_pointer_in_a_freed_record_crashes(folder):
    assert plant(folder, "read after free")[:2] == (-signal.SIGSEGV, "")


@pytest.mark.parametrize(("fault", "left"), [("none", {}), ("leak", {"payloads": 1})])
def test_a_record_that_is_never_freed_stays_in_the_count(folder, fault, left):
    assert plant(folder, fault) == (0, f"{left}\n", "")
