import dataflow as df
from _udfs import WAIT, feed, fetch, udf

df.init({})
data = df.FlowData()
graph = df.FlowGraph([udf("watch")(udf("check")(data))])
graph.set_inputs_align_attrs(64, -1)
graph.set_exception_catch(True)
feed(graph, {data: 1})
assert fetch(graph) == [1, 0, 0]
feed(graph, {data: -5})
outputs, info, code = graph.fetch_data(timeout=WAIT)
assert (outputs, info.transaction_id, code) == ([], 2, 345103)
feed(graph, {data: 3})
assert fetch(graph) == [3, -5, 2**40]
df.finalize()
