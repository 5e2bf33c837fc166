import os
import subprocess
import sys

import pytest
from support.cann import environment, run, write

import dflow as df


def test_a_script_sees_what_the_interpreter_would_show_it():
    write("app/sibling.py", "NAME = 'sibling'")
    write(
        "app/main.py",
        """
        import atexit, pickle, sys, sibling
        class Mine: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine()))), sys.argv))
        print(__name__, __file__, __spec__, __package__, sibling.NAME, sys.path)
        assert vars(sys.modules["__main__"]) is globals()
        """,
    )
    command = ["app/main.py", "--", "--help", "a b", "-m"]
    plain = subprocess.run([sys.executable, *command], capture_output=True, env=environment())
    assert run(*command).stdout == plain.stdout.decode() != ""


@pytest.mark.parametrize(
    ("source", "status", "printed"),
    [
        ("raise SystemExit(7)", 7, ""),
        ("import sys; sys.exit('bad news')", 1, "bad news\n"),
        ("1 / 0", 1, 'Traceback (most recent call last):\n  File "{}", line 1, in <module>\n'),
        ("def (", 1, '  File "{}", line 1\n'),
        ("raise KeyboardInterrupt", 130, "Traceback"),
    ],
)
def test_the_exit_status_and_traceback_are_the_scripts(source, status, printed):
    result = run(write("main.py", source), status=status)
    assert result.stderr.startswith(printed.format(os.path.abspath("main.py")))


def test_the_scripts_own_child_processes_import_dataflow():
    script = """
        import multiprocessing, subprocess, sys
        import dataflow as df

        def size(count):
            return df.Tensor([0] * count).get_element_cnt()

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(size, [3]) == 3
            tool = [sys.executable, "-m", "dataflow.tools.create_func_ws", "-f", "Add:i0:o0"]
            subprocess.run(tool, input=b"y", check=True)
    """
    run(write("main.py", script))
    assert os.path.exists("func_add.json")


def test_install_reaches_workers_and_changes_only_the_dataflow_name():
    script = """
        import importlib.util
        import dflow.compat
        from dflow.transport.worker import Worker

        assert importlib.util.find_spec("dataflow") is None
        dflow.compat.install()
        dflow.compat.install()
        import dataflow

        def shares(api):
            value = [0]
            return api.FlowGraph([api.pyflow(lambda x: x)(api.FlowData())])(value) is value

        def serve():
            import dataflow.utils.log
            return lambda op, info, args: dataflow.utils.log.get_logger().name

        worker = Worker(serve, name="child")
        worker.wait_ready()
        print(shares(dflow), shares(dataflow), worker.call(0, None, ()))
        worker.close()
    """
    command = [sys.executable, write("main.py", script)]
    result = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert (result.stdout, result.stderr) == ("True False DATAFLOW\n", "")


def test_install_refuses_to_replace_another_dataflow(monkeypatch):
    import dflow.compat

    monkeypatch.setitem(sys.modules, "dataflow", df.errors)
    with pytest.raises(ImportError, match="imported already"):
        dflow.compat.install()
