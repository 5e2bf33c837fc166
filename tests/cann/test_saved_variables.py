"""What `fnode()` fixes under the name `dataflow`, what it leaves shared, and `--isolate`."""

import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support.cann import run, write

import dflow as df

factor, calls, seen, lock = 1, 0, [], threading.Lock()


@pytest.fixture(autouse=True)
def under_the_name_dataflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "dataflow", df)
    for name, value in ("factor", 1), ("calls", 0), ("seen", []):
        monkeypatch.setitem(globals(), name, value)


def graph_of(node, by_value=True):
    return df.FlowGraph([node(df.FlowData())], by_value=by_value)


def helper(value):
    return value * factor


@df.pyflow
def scale(value):
    with lock:
        seen.append(value)
    return value * factor


@df.pyflow
def count(value):
    global calls
    calls += 1
    return calls * factor


@df.pyflow
@np.errstate(all="raise")
def decorated(value):
    seen.append(value)
    return value * factor


@pytest.mark.parametrize("function", [scale, decorated])
def test_a_variable_is_fixed_even_after_the_start_and_its_object_stays_shared(function):
    with graph_of(function.fnode()) as graph:
        assert graph(5) == 5
        globals()["factor"] = 2
        assert graph(6) == 6
    assert seen == [5, 6]


@pytest.mark.parametrize("make", [lambda: graph_of(scale.fnode(), False), lambda: graph_of(scale)])
def test_dflows_own_graphs_and_calls_fix_nothing(make):
    with make() as graph:
        globals()["factor"] = 2
        assert graph(5) == 10


def test_a_program_that_never_imports_dataflow_has_nothing_fixed_or_warned_of(monkeypatch, recwarn):
    monkeypatch.delitem(sys.modules, "dataflow")
    monkeypatch.setenv("WHO", "a")
    node = df.pyflow(helper, env_hook_func=lambda: monkeypatch.setenv("WHO", "b")).fnode()
    globals()["factor"] = 2
    with graph_of(node) as graph:
        assert graph(5) == 10
    assert not recwarn


def test_the_program_sees_what_a_node_assigns():
    total = 0

    def add(value):
        nonlocal total
        total += value

    with graph_of(count.fnode()) as counter, graph_of(df.pyflow(add).fnode()) as adder:
        assert [counter(0), counter(0), adder(3), adder(4)] == [1, 2, None, None]
    assert (calls, total) == (2, 7)


def test_a_function_that_assigns_a_global_still_has_the_others_fixed():
    node = count.fnode()
    globals()["factor"] = 100
    with graph_of(node) as graph:
        assert [graph(0), graph(0)] == [1, 2]


def test_fixing_a_class_does_not_register_it_again():
    class Plugin:
        def __init_subclass__(cls, *, key):
            seen.append(key)

    @df.pyflow
    class Scale(Plugin, key="scale"):
        @df.method()
        def run(self, value):
            return value * factor

    node = Scale.fnode()
    globals()["factor"] = 100
    with graph_of(node) as graph:
        assert graph(5) == 5
    assert seen == ["scale"]


def test_a_name_that_is_defined_after_the_start_is_found(monkeypatch):
    with graph_of(df.pyflow(lambda _: defined_late * factor).fnode()) as graph:  # noqa: F821
        graph.start()
        monkeypatch.setitem(globals(), "defined_late", 7)
        assert graph(0) == 7


def test_a_helper_can_still_be_pickled_by_name():
    with graph_of(df.pyflow(lambda v: pickle.loads(pickle.dumps(helper))(v)).fnode()) as graph:
        assert graph(3) == 3


def test_a_function_of_a_module_still_goes_to_a_process_by_name():
    with graph_of(scale.fnode().options(run_on="process")) as graph:
        assert graph(3) == 3  # its lock cannot be pickled


def test_isolate_gives_each_instance_a_process():
    run("--isolate", str(Path(__file__).with_name("programs") / "saved_variables.py"), "isolated")


def test_isolate_names_a_node_that_cannot_move():
    script = """
        import dataflow as df

        async def wait(value):
            return value

        print(df.FlowGraph([df.pyflow(wait)(df.FlowData())])(1))
    """
    result = run("--isolate", write("main.py", script))
    assert result.stdout == "1\n" and "leaves node 'wait' in this process" in result.stderr
