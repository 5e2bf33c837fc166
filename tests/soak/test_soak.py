"""A short soak, and the graphs that come and go by the thousand. Each has a process to itself."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import dflow as df

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the gauges read /proc")


def run(*arguments):
    paths = Path(df.__file__).parents[1], Path(__file__).parents[1]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    env["PYTHON_TLBC"] = "0"  # each thread's bytecode, with no GIL, would count as a leak
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(300)
def test_random_graphs_under_random_use():
    assert " 60 graphs" in run("-m", "soak", "--seed=1", "--rounds=60")


@pytest.mark.timeout(600)
def test_ten_thousand_graphs_closed_or_dropped_leak_nothing():
    run("-c", "from soak.many_graphs import check; check(10_000)")
