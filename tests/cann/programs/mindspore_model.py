"""A MindIR file with two outputs, on two devices."""

import dataflow as df
import mindspore as ms
import numpy as np
from support.cann import deploy_options


class Net(ms.nn.Cell):
    def construct(self, x, y):
        return x + y, x * y


example = ms.Tensor(np.ones(2, np.float32))
ms.export(Net(), example, example, file_name="net", file_format="MINDIR")

df.init(deploy_options({"net": "0:0:0~1:0"}))
x, y = df.FlowData(), df.FlowData()
node = df.GraphProcessPoint(df.Framework.MINDSPORE, "net.mindir").fnode(2, 2, "net")
dag = df.FlowGraph(list(node(x, y)))
for k in range(4):
    assert dag.feed_data({x: np.float32([k, 1]), y: np.float32([2, 3])}) == 0
for k in range(4):
    assert [t.numpy().tolist() for t in dag.fetch_data()[0]] == [[k + 2, 4], [2 * k, 3]]
