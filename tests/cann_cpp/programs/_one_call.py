"""Feeds a number to one function, and prints the code that comes back."""

import json
import sys

import dataflow as df
import numpy as np
from _udfs import WAIT, udf

df.init({})
function, params, number = json.loads(sys.argv[1])
data = df.FlowData()
graph = df.FlowGraph([udf([function], params=params, name="mine")(data)])
print("code", graph.feed_data({data: np.int64([number])}) or graph.fetch_data(timeout=WAIT)[2])
