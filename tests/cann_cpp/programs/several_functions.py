import dataflow as df
from _udfs import feed, fetch, udf

df.init({})
count, question, price = df.FlowData(), df.FlowData(), df.FlowData()
functions = [
    {"func_name": "deposit", "inputs_index": [0, 2], "outputs_index": [0]},
    {"func_name": "read", "inputs_index": [1], "outputs_index": [1]},
]
account = udf(functions, 3, 2, params={"gift": 100})
graph = df.FlowGraph(list(account(count, question, price)))
feed(graph, {question: 0})
assert fetch(graph, 1) == [100]  # one Init
feed(graph, {count: 3, price: 7})
assert fetch(graph, 0) == [121]
feed(graph, {question: 0})
assert fetch(graph, 1) == [121]  # one object
df.finalize()
