import dataflow as df
import dataflow.flow_func as ff
from _udfs import WAIT, feed, fetch, udf


class Mark:
    @ff.proc_wrapper("i0,o0")
    def proc(self, context, messages):
        if messages[0].get_tensor().numpy()[0] < 0:
            messages[0].set_ret_code(1000)
        return context.set_output(0, messages[0])


df.init({})
count, item = df.FlowData(), df.FlowData()
mark = df.FlowNode(1, 1)
mark.add_process_point(df.FuncProcessPoint(py_func=Mark))
graph = df.FlowGraph([udf([{"func_name": "sum", "stream_input": True}], 2)(count, mark(item))])
for number, (items, total) in enumerate([([1, 2, 3], 6), ([], 0), ([5, -1], 1005)], 1):
    feed(graph, {count: len(items)})
    for each in items:
        feed(graph, {item: each})
    (result,), info, code = graph.fetch_data(timeout=WAIT)
    assert (result.numpy().tolist(), info.transaction_id, code) == ([total, 0, 128], number, 0)

graph = df.FlowGraph([udf([{"func_name": "endless", "stream_input": True}])(item)])
feed(graph, {item: 9})
assert fetch(graph) == [9]
df.finalize()
