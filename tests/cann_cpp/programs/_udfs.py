"""Makes nodes of the functions in ../workspace."""

import itertools
import json
import os
from pathlib import Path

import dataflow as df
import numpy as np

WORKSPACE = os.environ.get("UDF_WORKSPACE", str(Path(__file__).parents[1] / "workspace"))
WAIT = 60_000
_numbers = itertools.count()


def save(content):
    path = f"config_{next(_numbers)}.json"
    Path(path).write_text(json.dumps(content))
    return path


def udf(functions, inputs=1, outputs=1, *, params=(), closures=(), name=None):
    config = {
        "workspace": WORKSPACE,
        "target_bin": "libudfs.so",
        "input_num": inputs,
        "output_num": outputs,
        "func_list": [{"func_name": functions}] if isinstance(functions, str) else functions,
    }
    point = df.FuncProcessPoint(compile_config_path=save(config), name=name)
    for key, value in dict(params).items():
        point.set_init_param(key, value)
    for key, closure in dict(closures).items():
        point.add_invoked_closure(key, closure)
    node = df.FlowNode(inputs, outputs, name=name)
    node.add_process_point(point)
    return node


def deployed(**devices):
    entries = [{"flow_node_list": [n], "logic_device_list": d} for n, d in devices.items()]
    return {"ge.experiment.data_flow_deploy_info_path": save({"batch_deploy_info": entries})}


def feed(graph, numbers):
    values = {data: np.array([number], np.int64) for data, number in numbers.items()}
    assert graph.feed_data(values, timeout=WAIT, partial_inputs=True) == 0


def fetch(graph, index=0):
    tensors, _, code = graph.fetch_data([index], timeout=WAIT)
    assert code == 0, code
    return tensors[0].numpy().tolist()
