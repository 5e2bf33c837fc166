"""Classes that rely on each instance having the arguments as they were at `fnode`, to itself."""

import threading

import dataflow as df
from support.cann import deploy_options

import dflow


@df.pyflow
class Shard:
    def __init__(self, config, seen, lock=None):
        self.config, self.seen, self.lock = config, seen, lock
        config["device"] = df.get_running_device_id()

    @df.method()
    def note(self, value):
        self.seen.append(value)
        return self.config, self.seen


df.init(deploy_options({"Shard_fnode": "0:0:2~3:0", "Shard_fnode_1": "0:0:5:0"}))
data, config, seen, outputs = df.FlowData(), {}, [], []
for rank in range(2):
    config["rank"] = rank
    outputs.append(Shard.fnode(config, seen=seen, lock=threading.Lock()).note(data))
dag = df.FlowGraph(outputs)

assert [dag.feed({data: value}) for value in "abcd"] == [0] * 4
results = [dag.fetch()[0] for _ in range(4)]
assert [first for first, _ in results[2:]] == [
    ({"rank": 0, "device": 3}, ["a", "c"]),
    ({"rank": 0, "device": 2}, ["b", "d"]),
]
assert results[3][1] == ({"rank": 1, "device": 5}, ["a", "b", "c", "d"])
assert (config, seen) == ({"rank": 1}, [])

df.finalize()
assert dflow.FlowGraph(outputs[:1])("by reference")[1] is seen
