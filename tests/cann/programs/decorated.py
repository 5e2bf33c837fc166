"""pyflow functions and classes that rely on each node having its own copy of a message."""

import json
import threading
from typing import Tuple  # noqa: UP035

import dataflow as df
import numpy as np


class Reading:
    """Only its serializer can copy it."""

    def __init__(self, value):
        self.value, self.lock = value, threading.Lock()


df.msg_type_register.register(
    1026, Reading, lambda r: str(r.value).encode(), lambda data: Reading(int(bytes(data)))
)


@df.pyflow(resources={"memory": 100, "num_cpus": 1})
def split(reading, scale=1) -> Tuple[list, Reading]:  # noqa: UP006
    return [reading.value * scale], Reading(-reading.value)


@df.pyflow
def append_one(items):
    items.append(1)
    return items


@df.pyflow
class Repeater:
    def __init__(self, times):
        self.times, self.buffer = times, np.zeros(1, np.int64)

    @df.method()
    def repeat(self, items):
        for i in range(self.times):
            self.buffer[0] = sum(items) + i
            yield self.buffer

    @df.method(num_returns=2, choice_output=lambda value: value is not None)
    def by_sign(self, reading):
        return (reading, None) if reading.value >= 0 else (None, reading)


df.init({"ge.experiment.data_flow_deploy_info_path": "./deploy.json"})
readings, scales = df.FlowData(), df.FlowData()
items, negated = split.fnode()(readings, scales)
repeater = Repeater.fnode(times=2).set_alias("repeater")
outputs = [append_one.fnode()(items), repeater.repeat(items), *repeater.by_sign(negated)]
dag = df.FlowGraph(outputs)
dag.set_contains_n_mapping_node(True)

df.utils.generate_deploy_template(dag, "./deploy.json")
with open("deploy.json") as file:
    assert json.load(file)["batch_deploy_info"] == [
        {"flow_node_list": [name], "logic_device_list": "0:0:0:0"}
        for name in ("split_fnode", "repeater", "append_one_fnode")
    ]

reading = Reading(3)
assert dag.feed({readings: reading, scales: 10}) == 0
reading.value = 0
assert dag.fetch([0]) == ([[30, 1]], 0)
assert [dag.fetch([1])[0][0].tolist() for _ in range(2)] == [[30], [31]]
assert dag.fetch([3])[0][0].value == -3
assert dag.fetch([2], timeout=0) == ([], 207013)
