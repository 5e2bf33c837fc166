import dataflow as df
import numpy as np
from _udfs import WAIT, feed, fetch, udf

df.init({})
data = df.FlowData()
graph = df.FlowGraph(list(udf("describe", 1, 2)(data)))
info = df.FlowInfo(start_time=5, end_time=6, flow_flags=2)
info.set_user_data(bytearray(b"abc"))
arrays = [
    (np.ones((2, 3), np.float16), 1, 12),
    (np.array(True), 12, 1),
    (np.zeros((0, 4), np.uint64), 10, 0),
    (np.array(["ab", ""]), 13, 36),
]
for number, (array, dtype, size) in enumerate(arrays, 1):
    assert graph.feed_data({data: array}, info) == 0
    (same, facts), _, code = graph.fetch_data(timeout=WAIT)
    np.testing.assert_array_equal(same.numpy(copy=True), array, strict=True)
    assert facts.numpy().tolist() == [0, size, dtype, array.size, number, 5, 6, 2, *b"bc"]
for value, msg_type in ((None, 0), ({"any": "object"}, 65535)):
    assert graph.feed({data: value}) == 0
    (same, facts), code = graph.fetch(timeout=WAIT)
    kind, size, dtype = facts.numpy()[:3]
    assert (same, kind, size > 0, dtype) == (value, msg_type, value is not None, -1)


class Word(str):
    pass


df.msg_type_register.register(1024, Word, str.encode, lambda raw: Word(bytes(raw).decode()))
graph = df.FlowGraph([udf("make")(data)])
graph.set_contains_n_mapping_node(True)
feed(graph, {data: 0})
(table,), info, code = graph.fetch_data(timeout=WAIT)
np.testing.assert_array_equal(table.numpy(), np.int16([[0, 1, 2], [3, 4, 5]]), strict=True)
assert (info.transaction_id, info.start_time, info.end_time, info.flow_flags) == (1, 7, 9, 2)
assert graph.fetch(timeout=WAIT) == (["abc"], 0)
assert graph.fetch(timeout=WAIT) == ([None], 0)

graph = df.FlowGraph([udf("delay")(data), udf("delay")(data)])
for number in (1, 2, 3):
    feed(graph, {data: number})
assert [fetch(graph, index) for index in (0, 0, 1, 1)] == [[2], [4], [2], [4]]
df.finalize()
