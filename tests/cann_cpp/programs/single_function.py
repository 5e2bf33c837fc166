import dataflow as df
import numpy as np
from _udfs import WAIT, WORKSPACE, feed, fetch, udf

df.init({})
a, b = df.FlowData(), df.FlowData()
first, second = udf("add", 2, params={"scale": 2.0}), udf("add", 2, params={"scale": 0.5})
graph = df.FlowGraph([second(first(a, b), a)])
x, y = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones((2, 3), np.float32)
for other in (y, y[0], y):
    assert graph.feed_data({a: x, b: other}, df.FlowInfo(start_time=3, end_time=4)) == 0
(result,), info, code = graph.fetch_data(timeout=WAIT)
assert code == 0 and (info.transaction_id, info.start_time, info.end_time) == (1, 3, 4)
np.testing.assert_array_equal(result.numpy(), ((x + y) * 2 + x) / 2, strict=True)
assert graph.fetch_data(timeout=WAIT)[2] == 164000  # it marks one message, and the graph lives on
assert fetch(graph) == result.numpy().tolist()

params = {
    "bool": True,
    "int": -(2**40),
    "float": 0.1,
    "type": df.DT_UINT16,
    "text": "größe",
    "bools": [True, False],
    "ints": [1, 2],
    "floats": [0.5],
    "none": [],
    "types": [df.DT_BOOL, df.DT_DOUBLE],
    "texts": ["a", ""],
    "shapes": [[1], [], [2, 3]],
    "name": "reader",
    "path": WORKSPACE,
}
graph = df.FlowGraph([udf("params", 1, 2, params=params, name="reader")(a)[0]])
feed(graph, {a: 1})
assert fetch(graph) == [1]

graph = df.FlowGraph([udf("threads")(a)])
graph.set_contains_n_mapping_node(True)
feed(graph, {a: 8})
assert sorted(fetch(graph) for _ in range(8)) == [[number] for number in range(8)]
df.finalize()
