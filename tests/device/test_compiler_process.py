import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from support.device_graphs import evaluate
from support.loaded_graphs import PAIR, adder
from support.onnx_models import from_text

from dflow.device import GraphBuilder, InvalidStateError, OperationError, create_context


def negate(builder):
    return builder.build({"y": builder.neg(builder.input("x", "int32", [2]))})


def test_context_and_graphs_outlive_a_crash_and_the_next_builder_reconnects():
    with create_context(compiler_process=True) as context, ThreadPoolExecutor(1) as pool:
        graph, first = adder(context), context.compiler_pid
        doomed, late = GraphBuilder(context), GraphBuilder(context)
        os.kill(first, signal.SIGSTOP)
        build = pool.submit(negate, doomed)
        assert wait([build], 0.05).not_done
        os.kill(first, signal.SIGKILL)
        with pytest.raises(OperationError, match="SIGKILL"):
            build.result()
        with pytest.raises(OperationError, match="new GraphBuilder"):
            negate(late)
        assert (context.lost.done(), context.memory_used) == (False, graph.nbytes)
        assert graph.run([1, 2], [3, 4])[0].tolist() == [4, 6]

        assert negate(GraphBuilder(context)).run([1, 2])[0].tolist() == [-1, -2]
        second = context.compiler_pid
        assert second != first
        broken = from_text("g (int32[2] x) => (int32[2] y) { y = Imaginary(x) }")
        with pytest.raises(OperationError, match="Imaginary"):
            context._load(broken, {"x": PAIR}, {"y": PAIR}, constant_bytes=0)
        overflowing = evaluate(context, lambda b, x: b.div(b.mul(x, x), x), np.float16([300, 3]))
        assert overflowing.tolist() == [np.inf, 3]
        assert context.compiler_pid == second

        cut_off = GraphBuilder(context)
        os.kill(second, signal.SIGSTOP)
        build = pool.submit(negate, cut_off)
        assert wait([build], 0.05).not_done
        context.destroy()
        assert isinstance(build.exception(), InvalidStateError)
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)


UNGUARDED = """
from dflow.device import GraphBuilder, create_context
context = create_context(compiler_process=True)
GraphBuilder(context)
print(context.compiler_pid, flush=True)
input()
"""


def test_compiler_needs_no_main_guard_and_dies_with_its_parent(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        # The compiler shares this pipe, which therefore ends only when both are gone.
        assert select.select([parent.stdout], [], [], 30)[0]
        assert parent.stdout.read() == b""
