"""How workers end, and what they have started with them."""

import multiprocessing
import os
import signal
import subprocess
import threading
import time

import pytest
from support.ailments import failure_of, node_stats, note, notes, wait_for_file
from support.placed import eventually, graph_of, is_gone, kill
from support.workers import spawn_script

import dflow as df
from dflow.runtime import unloading
from dflow.transport.workers.descendants import Descendants

# Each prints the id of a process that would go on for ever.
SPAWN = """
import pathlib, subprocess, time
from support.placed import *

def start_descendants():
    def start(script, **options):
        shell = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, **options)
        return int(shell.stdout.readline())

    return [
        start("echo $$; exec sleep 1000", env={"PATH": os.environ["PATH"]}),
        start("sleep 1000 & echo $!"),  # an orphan
        start("trap '' TERM INT; echo $$; exec sleep 1000"),
        start("sleep 1000 & echo $!", start_new_session=True),
    ]

def node(hangs):
    print(os.getpid(), *start_descendants(), flush=True)
    time.sleep(1000 * hangs)

graph = graph_of(node, run_on="process")
"""


@pytest.fixture
def program():
    """Starts a script after SPAWN. Gives its process, its worker's id and the descendants'."""
    processes, pids = [], []

    def start(source):
        process = spawn_script(SPAWN + source, stdin=subprocess.PIPE, start_new_session=True)
        processes.append(process)
        pids.extend(map(int, process.stdout.readline().split()))
        assert len(pids) == 5, process.stderr.read()
        return process, pids[0], pids[1:]

    yield start
    for pid in pids:
        if not is_gone(pid):
            os.kill(pid, signal.SIGKILL)
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize(
    "source",
    [
        "graph(False); graph.close(); os._exit(0)",
        "graph(False)",
        "graph(False); 1 / 0",
        "graph.submit(True); input()",
    ],
    ids=["close", "exit", "exception", "exit in a call"],
)
def test_descendants_have_ended_when_the_program_has(program, source):
    process, _, descendants = program(source)
    process.stdin.close()
    process.wait(60)
    assert all(map(is_gone, descendants))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_descendants_end_with_a_program_that_is_signalled(program, number):
    process, worker, descendants = program("graph(True)")
    os.killpg(process.pid, number)
    eventually(lambda: all(map(is_gone, [worker, *descendants])), 20)


@pytest.mark.parametrize("is_busy", [True, False])
def test_descendants_end_with_a_worker_that_is_killed(program, is_busy):
    process, worker, descendants = program(f"graph.submit({is_busy}); input()")
    kill(worker)
    eventually(lambda: all(map(is_gone, descendants)), 20)
    assert process.poll() is None


def test_the_workers_group_ends_when_both_are_killed_at_once(program):
    process, worker, descendants = program("graph(True)")
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    kill(worker)
    process.kill()
    eventually(lambda: all(map(is_gone, descendants[:3])), 20)


def test_a_group_that_has_come_by_a_dead_workers_number_is_left_alone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        descendants = Descendants()
        descendants.pid = stranger.pid
        descendants.end()
    assert stranger.returncode == 0


def test_descendants_end_with_a_call_that_overruns_and_no_others_do(remote, tmp_path):
    def node(hangs):
        note(tmp_path / "pids", subprocess.Popen(["sleep", "1000"]).pid)
        time.sleep(1000 * hangs)

    with graph_of(node, run_on="process") as other:
        other(False)
        with graph_of(node, run_on=remote, call_timeout=1) as graph:
            assert isinstance(failure_of(graph, True), TimeoutError)
            others, own = (int(pid) for (pid,) in notes(tmp_path / "pids"))
            eventually(lambda: is_gone(own), 20)
        assert not is_gone(others)


@pytest.mark.parametrize(
    ("script", "drain"),
    [
        ("cat >/dev/null; echo whole", True),
        ("trap 'echo whole; exit' TERM; sleep 1000 & wait", False),
    ],
    ids=["at the end of its input", "on SIGTERM"],
)
def test_a_descendant_gets_to_finish_its_file(tmp_path, script, drain):
    class Writer:
        def __call__(self, _):
            with open(tmp_path / "out", "w") as out:
                self.child = subprocess.Popen(
                    ["sh", "-c", script], stdin=subprocess.PIPE, stdout=out
                )

    graph = df.FlowGraph([df.pyflow(Writer, run_on="process").fnode()(df.FlowData())])
    graph(0)
    graph.close(drain)
    assert (tmp_path / "out").read_text() == "whole\n"


def test_a_nodes_children_can_be_interrupted_and_terminated():
    def node(_):
        child = subprocess.Popen(["sleep", "1000"])
        child.send_signal(signal.SIGINT)
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,))
        fork.start(), fork.terminate(), fork.join()
        return child.wait(), fork.exitcode

    with graph_of(node, run_on="process") as graph:
        assert graph(0) == (-signal.SIGINT, -signal.SIGTERM)


@pytest.mark.parametrize(
    ("run_on", "to"),
    [
        ("process", "group"),
        ("process", "all"),
        pytest.param("ray", "group", marks=pytest.mark.extras),
    ],
)
def test_a_drain_finishes_after_sigterm_to_the_programs_processes(tmp_path, run_on, to):
    source = f"""
        import pathlib, subprocess
        from support.placed import *

        def node(n):
            gate = pathlib.Path({str(tmp_path)!r})
            wait = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
            (gate / "part").write_text(str(os.getpid()))
            (gate / "part").rename(gate / "pid")
            eventually((gate / "go").exists)
            wait.communicate()
            return n + wait.returncode

        stop = []
        signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
        with graph_of(node, run_on={run_on!r}, max_restarts=0) as graph:
            futures = [graph.submit(n) for n in range(3)]
            eventually(lambda: stop, 100)
            pathlib.Path({str(tmp_path / "go")!r}).touch()
        os.kill(os.getpid(), signal.SIGTERM)  # the handler outlasts dflow's own Ray
        print([future.result() for future in futures], len(stop))
    """
    with spawn_script(source, start_new_session=True) as process:
        eventually((tmp_path / "pid").exists, 100)
        if to == "all":  # as systemd does
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
        os.killpg(process.pid, signal.SIGTERM)
        out, err = process.communicate(timeout=100)
    assert out == "[0, 1, 2] 2\n", err


def test_the_program_itself_can_terminate_a_worker():
    with graph_of(abs, run_on="process") as graph:
        graph.start()
        (pid,) = node_stats(graph).pids
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: is_gone(pid))


@pytest.mark.parametrize("shape", ["replicas", "nested"])
def test_workers_are_stopped_side_by_side(tmp_path, monkeypatch, shape):
    """Each has a thread that ends only once all of them have begun to exit."""

    def hold():
        threading.main_thread().join()
        note(tmp_path / "exiting", os.getpid())
        eventually(lambda: len(notes(tmp_path / "exiting")) == 3, 10)
        note(tmp_path / "met", os.getpid())

    class Holder:
        def __init__(self):
            threading.Thread(target=hold).start()

        def __call__(self, value):
            return value

    def holder(**options):
        return df.pyflow(Holder, run_on="process", **options).fnode()

    monkeypatch.setattr(unloading, "GRACE_SECONDS", 20)
    data = df.FlowData()
    if shape == "replicas":
        outputs = [holder(replicas=3)(data)]
    else:
        inner = [df.pyflow(df.FlowGraph([holder()(df.FlowData())]))(data) for _ in range(2)]
        outputs = [holder()(data), *inner]
    with df.FlowGraph(outputs) as graph:
        graph.start()
    assert len(notes(tmp_path / "met")) == 3


def test_workers_that_never_exit_share_one_deadline(tmp_path, monkeypatch):
    def hold(_):
        threading.Thread(target=wait_for_file, args=(tmp_path / "never",)).start()

    waits, wait = [], subprocess.Popen.wait

    def note_wait(process, timeout=None):
        try:
            return wait(process, timeout)
        except subprocess.TimeoutExpired:
            waits.append(timeout)
            raise

    graph = graph_of(hold, run_on="process", replicas=4)
    list(graph.map(range(40)))
    pids = node_stats(graph).pids
    monkeypatch.setattr(subprocess.Popen, "wait", note_wait)
    graph.close(timeout=0.5)
    assert len(waits) > 1 and sum(waits) <= 2 and all(map(is_gone, pids))
