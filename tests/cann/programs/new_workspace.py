"""Makes a workspace with the tool, fills it in, and runs it here and in worker processes."""

import builtins
import os
import sys
from pathlib import Path

import dataflow as df
from dataflow.tools import create_func_ws
from support.expect import raises


def create(answer, *args):
    sys.argv[1:], builtins.input = args, lambda prompt="": answer
    create_func_ws.main()


for functions in "f:i0", "1f:i0:o0", "f:i0:o0,g:i0:o1", "f:i1:o0", "f:i0:o1", "f:i0:x0":
    raises(ValueError, create, "y", "-f", functions)
raises(ValueError, create, "y", "-f", "f:i0:o0", "-c", "my class")
create("no", "-f", "f:i0:o0", "-w", "ws")
assert not os.path.exists("ws")

create("Yes", "--functions", "sub:i0:i2:o0,neg:i1:o1", "--workspace", "ws")
create("y", "-f", "other:i0:o0", "-c", "MyOther", "-w", "ws")
assert sorted(str(path) for path in Path("ws").rglob("*sub_neg*")) == [
    "ws/func_sub_neg.json",
    "ws/src_cpp/func_sub_neg.cpp",
    "ws/src_python/func_sub_neg.py",
]
source = Path("ws/src_python/func_sub_neg.py")
source.with_name("arithmetic.py").write_text("def values(m): return m.get_tensor().numpy()")
source.write_text(
    source.read_text()
    + """
    def sub(self, run_context, msgs):
        return run_context.set_output(0, values(msgs[0]) - values(msgs[1]))

    def neg(self, run_context, msgs):
        return run_context.set_output(1, -values(msgs[0]))

from arithmetic import values
"""
)
create("y", "-f", "sub:i0:i2:o0,neg:i1:o1", "-w", "ws")  # keeps the edited class

for placement in "process", "pool":
    node = df.FlowNode(3, 2).options(run_on=placement)
    node.add_process_point(df.FuncProcessPoint(compile_config_path="ws/func_sub_neg.json"))
    data = [df.FlowData() for _ in range(3)]
    dag = df.FlowGraph([*node(*data)])
    assert dag.feed_data(dict(zip(data, ([9], [4], [2]), strict=True))) == 0
    assert [tensor.numpy().tolist() for tensor in dag.fetch_data()[0]] == [[7], [-4]]
