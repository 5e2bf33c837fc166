"""Programs that are not plain Python: those that gevent has patched, and frozen ones."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import dflow
from dflow._pyinstaller import hook_folders

GRAPH = """
import logging, sys
import dflow as df

def double(n):
    logging.warning("doubling %d", n)
    return 2 * n

def attempt(graph=None, **options):
    try:
        with df.FlowGraph([df.pyflow(double, **options)(df.FlowData())], **graph or {}) as graph:
            print(graph(1, timeout=60), *graph.map([2]))
    except df.GraphError as error:
        print(error)

logging.basicConfig(stream=sys.stdout, format="%(message)s")
"""
DONE = "doubling 1\ndoubling 2\n2 4\n"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def under_gevent(patch, source):
    pytest.importorskip("gevent")
    prelude = f"from gevent import monkey\nmonkey.patch_all({patch})\n"
    return run(sys.executable, "-c", prelude + GRAPH + textwrap.dedent(source))


def test_green_threads_are_refused_at_once_and_a_graph_with_no_threads_works():
    refusal, rest = under_gevent("", "attempt(); attempt({'workers': 0})").split("\n", 1)
    assert "patch_all(thread=False, subprocess=False)" in refusal and "workers=0" in refusal
    assert rest == DONE


def test_the_way_out_works_for_every_placement_and_for_streams():
    source = """
        import gevent
        attempt(), attempt(run_on="thread"), attempt(run_on="process"), attempt(call_timeout=60)
        with df.FlowGraph([df.pyflow(abs)(df.FlowData())]) as graph:
            call = lambda n: gevent.get_hub().threadpool.apply(graph, (n,))
            print([each.get() for each in [gevent.spawn(call, -n) for n in range(3)]])
            print(list(graph.stream([-1, -2])))
    """
    assert (
        under_gevent("thread=False, subprocess=False", source) == 4 * DONE + "[0, 1, 2]\n[1, 2]\n"
    )


def test_gevents_subprocess_is_refused_only_for_a_process_node():
    out = under_gevent("thread=False", "attempt(); attempt(run_on='process')")
    assert out.startswith(DONE) and "subprocess=False" in out


def test_a_worker_can_be_used_among_green_threads():
    source = """
        from dflow.transport.worker import Worker
        with Worker(lambda: lambda op, header, args: 2 * args[0], name="double") as worker:
            print(worker.call(0, None, (2,)))
    """
    assert under_gevent("subprocess=False", source) == "4\n"


def test_a_frozen_program_without_the_hook_is_refused():
    out = run(sys.executable, "-c", GRAPH + "sys.frozen = True; attempt(run_on='process')")
    assert "this program is frozen" in out and 'run_on="thread"' in out


@pytest.mark.extras
@pytest.mark.timeout(500)
def test_a_program_frozen_by_pyinstaller_starts_once_and_has_process_nodes(tmp_path):
    source = """
        print("started")
        attempt(), attempt(run_on="process", replicas=2)
    """
    (tmp_path / "app.py").write_text(GRAPH + textwrap.dedent(source))
    unused = "ray", "torch", "tensorflow", "tf2onnx", "mindspore", "onnx", "onnxruntime", "pyarrow"
    options = [f"--exclude-module={name}" for name in (*unused, "scipy", "pandas", "tqdm")]
    options += ["--paths", str(Path(dflow.__file__).parents[1])]
    options += ["--additional-hooks-dir", *hook_folders()]  # a checkout may not be installed
    run(sys.executable, "-m", "PyInstaller", "app.py", *options, cwd=tmp_path)
    bare = {"PATH": os.defpath}
    assert run(tmp_path / "dist/app/app", cwd="/", env=bare) == "started\n" + 2 * DONE
