"""Makes nodes of the C++ UDFs in tests/cann_cpp/interface."""

import os
from pathlib import Path

from support.cann import write

import dflow as df

FOLDER = Path(__file__).parents[1] / "cann_cpp"


def udf(functions, inputs=1, outputs=1, *, name=None, **params):
    config = {
        "workspace": str(FOLDER / "interface"),
        "target_bin": "libinterface.so",
        "input_num": inputs,
        "output_num": outputs,
        "func_list": [{"func_name": functions}] if isinstance(functions, str) else functions,
    }
    point = df.FuncProcessPoint(write(f"{len(os.listdir())}.json", config))
    for key, value in params.items():
        point.set_init_param(key, value)
    node = df.FlowNode(inputs, outputs, name)
    node.add_process_point(point)
    return node
