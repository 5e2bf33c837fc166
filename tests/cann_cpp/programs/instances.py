import dataflow as df
from _udfs import deployed, feed, fetch, udf

df.init({})
data = df.FlowData()
graph = df.FlowGraph([udf("identity", name="who")(data)], deployed(who="0:0:2~4:0"))
for number in range(6):
    feed(graph, {data: number})
seen = sorted(fetch(graph) for _ in range(6))
# Each instance counts its calls in static variables of its own.
assert seen == [[2 + i, i, 3, calls, calls] for i in range(3) for calls in (1, 2)], seen

scatter, part = udf("scatter", name="scatter"), udf("identity", name="part")
scatter.set_balance_scatter()
graph = df.FlowGraph([part(scatter(data))], deployed(scatter="0:0:0:0", part="0:0:0~2:0"))
graph.set_contains_n_mapping_node(True)
feed(graph, {data: 0})
assert sorted(fetch(graph)[1] for _ in range(3)) == [0, 1, 2]

graph = df.FlowGraph([udf("identity").options(run_on="process")(data)])
feed(graph, {data: 0})
assert fetch(graph) == [0, 0, 1, 1, 1]
df.finalize()
