"""A frozen float graph whose config file makes it add integers, feeding a UDF."""

import dataflow as df
import numpy as np
import tensorflow.compat.v1 as tf
from support.cann import write

with tf.Graph().as_default() as frozen:
    tf.add(tf.placeholder(tf.float32, [1]), tf.placeholder(tf.float32, [1]))
write("add.pb", frozen.as_graph_def().SerializeToString())
write("add.json", {"inputs_tensor_desc": [{"data_type": "DT_INT32", "shape": [3]}] * 2})


@df.pyflow
def negate(tensor):
    return df.Tensor(-tensor.numpy())


df.init({})
params = {"input_data_names": "Placeholder,Placeholder_1"}
pp = df.GraphProcessPoint(df.Framework.TENSORFLOW, "add.pb", params, "add.json")
x, y = df.FlowData(), df.FlowData()
total = pp.fnode(2, 1)(x, y)
dag = df.FlowGraph([total, negate.fnode()(pp.fnode(2, 1)(total, y))], graphpp_builder_async=True)
assert dag.feed_data({x: np.int32([1, 2, 2**24]), y: np.int32([3, 4, 1])}) == 0
first, second = (tensor.numpy() for tensor in dag.fetch_data()[0])
assert (first.dtype, first.tolist()) == (np.int32, [4, 6, 2**24 + 1])
assert second.tolist() == [-7, -10, -(2**24) - 2]
df.finalize()
