"""What is particular to run_on="process"."""

import ctypes
import linecache
import os
import signal
import sys

import numpy as np
import pytest
from support.placed import eventually, graph_of, hung_pid, is_gone
from support.workers import run_script, spawn_script

import dflow as df

PRELUDE = "from support.placed import *\nimport pathlib, time\n"
seen = []


def script(source):
    return PRELUDE + "if True:" + source


def remember(value):
    seen.append(value)


@df.pyflow(run_on="process")
def recall(value):
    remember(value)
    return seen


def test_a_decorated_function_shares_the_globals_of_its_module():
    with df.FlowGraph([recall(df.FlowData())]) as graph:
        assert graph(1) == [1]
    assert seen == []


@pytest.mark.parametrize(
    ("end", "words"),
    [(lambda: ctypes.string_at(0), "killed by SIGSEGV"), (lambda: sys.exit(3), "status 3")],
)
def test_a_death_is_reported_with_the_node_and_its_cause(end, words):
    with graph_of(lambda _: end(), run_on="process", name="native", max_restarts=0) as graph:
        with pytest.raises(df.NodeError, match=f"'native'.*{words}"):
            graph(0)
        assert graph.stats().failed == 1


def test_copies_are_counted_and_allocated_tensors_make_none():
    with graph_of(lambda value: value, run_on="process", name="echo") as graph:
        graph({"frame": np.ones(1 << 20, np.uint8)})
        copied = graph.stats().nodes["echo"].copied_bytes
        assert 1 << 20 <= copied < 2 << 20
        tensor = df.alloc_tensor([1 << 20], np.uint8)
        assert graph(tensor).address == tensor.address
    assert graph.stats().nodes["echo"].copied_bytes == copied


def test_by_value_keeps_a_worker_from_writing_to_shared_memory():
    def scribble(tensor):
        tensor.numpy()[:] = 1

    with graph_of(scribble, run_on="process", graph={"by_value": True}) as graph:
        graph.start()
        tensor = df.alloc_tensor([1 << 16], np.uint8)
        tensor.numpy()[:] = 0
        graph(tensor)
        assert not tensor.numpy().any()


@pytest.mark.parametrize("limit", ["", "1M"])
def test_kept_results_stay_as_they_are_with_few_descriptors_or_little_memory(limit):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        with graph_of(lambda n: np.full(2000, n), run_on="process") as graph:
            results = list(graph.map(range(5000)))
        print(all((result == n).all() for n, result in enumerate(results)), len(results))
    """
    env = {**os.environ, "DFLOW_SHARED_MEMORY_LIMIT": limit}
    assert run_script(script(source), env=env) == "True 5000\n"


def test_a_script_may_use_the_decorators_of_functools():
    source = """
        import functools
        @functools.lru_cache(maxsize=7)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        class Term:
            value = functools.cached_property(lambda self: fib(80))
        describe = functools.singledispatch(lambda _: "other")
        describe.register(Term, lambda term: (term.value, fib.cache_info().maxsize))
        expected = [describe(Term()), describe(1)]
        with graph_of(describe, run_on="process") as graph:
            print([graph(Term()), graph(1)] == expected)
    """
    assert run_script(script(source)) == "True\n"


def test_a_traceback_starts_at_the_users_code_and_shows_a_notebooks_cell(monkeypatch):
    cell, name, scope = "def halve(n):\n    return n / 2\n", "<cell 1>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    exec(compile(cell, name, "exec"), scope)
    with graph_of(scope["halve"], run_on="process") as graph:
        (error,) = graph.map(["text"], on_error="return")
    lines = str(error.__cause__.__cause__).splitlines()
    assert lines[2:4] == ['  File "<cell 1>", line 2, in halve', "    return n / 2"]


def test_a_module_may_run_a_graph_while_it_is_imported(tmp_path):
    (tmp_path / "eager.py").write_text(
        "import os, dflow as df\n"
        "assert os.environ.setdefault('EAGER', str(os.getpid())) == str(os.getpid())\n"
        "def double(n): return 2 * n\n"
        "with df.FlowGraph([df.pyflow(double, run_on='process')(df.FlowData())]) as graph:\n"
        "    print(graph(21))\n"
    )
    assert run_script(f"sys.path.append({str(tmp_path)!r}); import eager") == "42\n"


def test_the_hook_runs_before_the_modules_of_the_function_are_imported(tmp_path):
    (tmp_path / "tuned.py").write_text("import os\nLEVEL = os.environ.get('LEVEL')\n")
    source = f"""
        sys.path.append({str(tmp_path)!r})
        import tuned
        hook = lambda: os.environ.update(LEVEL="high")
        print(graph_of(lambda _: tuned.LEVEL, run_on="process", env_hook_func=hook)(0))
    """
    assert run_script(script(source)) == "high\n"


@pytest.mark.parametrize("warm_calls", [0, 2000], ids=["through the pool", "on the caller"])
def test_ctrl_c_in_a_remote_call_prints_one_traceback_and_ends_the_worker(tmp_path, warm_calls):
    source = f"""
        with graph_of(fragile, run_on="process") as graph:
            for n in range({warm_calls}):
                graph(n)
            graph(pathlib.Path({str(tmp_path / "pid")!r}))
    """
    with spawn_script(script(source), start_new_session=True) as process:
        pid = hung_pid(tmp_path / "pid")
        os.killpg(process.pid, signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert err.count("Traceback") == 1 and err.endswith("KeyboardInterrupt\n")
    assert is_gone(pid)


def test_the_graph_works_on_after_ctrl_c(tmp_path):
    source = f"""
        gate = pathlib.Path({str(tmp_path / "gate")!r})
        def interrupting(value):
            if value == "now":
                os.kill(os.getppid(), signal.SIGINT)
                eventually(gate.exists)
            return value
        with graph_of(interrupting, run_on="process") as graph:
            for n in range(2000):
                graph(n)
            try:
                graph("now")
            except KeyboardInterrupt:
                gate.touch()
            print(graph("next"), graph.stats().cancelled)
    """
    assert run_script(script(source)) == "next 1\n"


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_a_stuck_worker_does_not_outlive_its_parent(tmp_path, ending):
    source = f"""
        graph, path = graph_of(fragile, run_on="process"), pathlib.Path({str(tmp_path / "pid")!r})
        graph.submit(path)
        hung_pid(path)
        {ending}
    """
    with spawn_script(script(source)) as process:
        pid = hung_pid(tmp_path / "pid")
        process.wait(60)
        eventually(lambda: is_gone(pid), 2)
        assert process.stderr.read() == ""
