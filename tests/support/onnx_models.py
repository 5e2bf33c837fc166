"""Small ONNX models, made on the spot."""

import numpy as np
import onnx
from onnx import numpy_helper


def from_text(graph, **weights):
    """The bytes of a graph written in ONNX's text syntax, with arrays as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model.SerializeToString()


def affine(weight):
    """y = x @ weight, for any number of rows."""
    rows, columns = weight.shape
    signature = f"(float[n, {rows}] x) => (float[n, {columns}] y)"
    return from_text(f"affine {signature} {{ y = MatMul(x, w) }}", w=weight.astype(np.float32))


def counting():
    """Adds 1 to `x`, `turns` times over: a run as long as a test needs."""
    return from_text("""
        counting (int64[1] turns, float[1] x) => (float[1] y) {
            y = Loop(turns, "", x)
            <body = step (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
                one = Constant<value = float[1] {1}>()
                on = Identity(go)
                b = Add(a, one)
            }>
        }""")


def summing(state="float[2, n, 3]", following="float[2, n, 3]"):
    """Adds `x` to both rows of its state, whose batch axis is the second. `y` is their sum."""
    return from_text(f"""
        summing ({state} h, float[n, 3] x) => ({following} h2, float[n, 3] y) {{
            h2 = Add(h, x)
            zero = Constant<value = int64[1] {{0}}>()
            y = ReduceSum<keepdims = 0>(h2, zero)
        }}""")
