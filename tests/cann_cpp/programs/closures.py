from pathlib import Path

import dataflow as df
import numpy as np
from _udfs import fetch, udf
from support.onnx_models import affine

df.init({})
weight = np.float32([[1, 2, 3], [4, 5, 6]])
Path("affine.onnx").write_bytes(affine(weight))
inner = df.FlowGraph([udf("add", 2, params={"scale": 5.0})(df.FlowData(), df.FlowData())])
closures = {
    "inner": df.FlowGraphProcessPoint(inner),
    "model": df.GraphProcessPoint(df.Framework.ONNX, "affine.onnx"),
}
data = df.FlowData()
graph = df.FlowGraph([udf("invoke", closures=closures)(data)])
for x in np.float32([[[1, 0]], [[2, 3]]]):
    assert graph.feed_data({data: x}) == 0
    assert fetch(graph) == (10 * x @ weight).tolist()
df.finalize()
