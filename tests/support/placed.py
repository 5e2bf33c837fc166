"""What the tests of placements share."""

import os
import signal
import time

import dflow as df


def graph_of(function, *, graph=None, **options):
    """A graph of one node with one input."""
    ports = df.pyflow(function, **options)(df.FlowData())
    return df.FlowGraph(list(ports) if isinstance(ports, tuple) else [ports], **(graph or {}))


def graph_of_udf(cls, outputs=1, closures=None, **options):
    point = df.FuncProcessPoint(py_func=cls)
    point.set_init_param("step", 10)
    for key, closure in (closures or {}).items():
        point.add_invoked_closure(key, df.FlowGraphProcessPoint(closure))
    node = df.FlowNode(1, outputs).options(**options)
    node.add_process_point(point)
    ports = node(df.FlowData())
    return df.FlowGraph(list(ports) if outputs > 1 else [ports])


def eventually(condition, seconds=60):
    """For what another process does, which no event of this one can announce."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def is_gone(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            is_zombie = file.read().rpartition(")")[2].split()[0] == "Z"
        return is_zombie and len(os.listdir(f"/proc/{pid}/task")) == 1
    except (FileNotFoundError, ProcessLookupError):
        return True


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: is_gone(pid))


def hang(path):
    """Write this process's id to `path`, and never return."""
    path.with_suffix(".part").write_text(str(os.getpid()))
    path.with_suffix(".part").rename(path)
    time.sleep(1000)


def hung_pid(path):
    eventually(path.exists)
    return int(path.read_text())


def fragile(value):
    """Crashes on "crash", hangs on a path, gives its process's id for "pid", and else echoes."""
    if isinstance(value, os.PathLike):
        hang(value)
    if isinstance(value, str) and value == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return os.getpid() if isinstance(value, str) and value == "pid" else value
