"""What the simulated device's queue and memory cost on top of ONNX Runtime."""

import numpy as np

from bench.harness import compare, optional, timed
from dflow.device import create_context
from dflow.device.descriptor import Descriptor
from dflow.models import session_options


def perceptron(rows, width, layers):
    onnx = optional("onnx")
    body = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Relu(m{i})" for i in range(layers))
    kind = f"float[{rows}, {width}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> g ({kind} h0) => ({kind} h{layers}) {{{body}}}'
    )
    random = np.random.default_rng(0)
    for i in range(layers):
        weight = random.dirichlet(np.ones(width), width).astype(np.float32)  # keeps values in range
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return model.SerializeToString(), random.random((rows, width), np.float32)


def both_sides(context, model, x):
    port = Descriptor("float32", x.shape)
    graph = context._load(model, {"x": port}, {"y": port}, constant_bytes=len(model))
    tensors = [context.create_tensor("float32", x.shape, True, True) for _ in range(2)]
    options = session_options()
    return graph, tensors, optional("onnxruntime").InferenceSession(model, options)


@compare(
    "Write, dispatch and read, a graph of a few ms", peer="ONNX Runtime", within=1.1, rounds=21
)
def round_trip():
    model, x = perceptron(64, 512, 8)
    with create_context() as context:
        graph, (source, target), session = both_sides(context, model, x)

        def ours():
            context.write_tensor(source, x)
            context.dispatch(graph, {"x": source}, {"y": target})
            return context.read_tensor(target)

        def theirs():
            return session.run(None, {"h0": x})[0]

        np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
        yield timed(ours, repeat=20), timed(theirs, repeat=20)


@compare("1,000 chained small dispatches, each", peer="bare run() calls", within=2, rounds=21)
def chain():
    model, x = perceptron(1, 16, 1)
    with create_context() as context:
        graph, tensors, session = both_sides(context, model, x)

        def ours():
            source, target = tensors
            context.write_tensor(source, x)
            for _ in range(1000):
                context.dispatch(graph, {"x": source}, {"y": target})
                source, target = target, source
            return context.read_tensor(source)

        def theirs():
            value = x
            for _ in range(1000):
                (value,) = session.run(None, {"h0": value})
            return value

        np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
        yield timed(ours, per=1000, repeat=3), timed(theirs, per=1000, repeat=3)
