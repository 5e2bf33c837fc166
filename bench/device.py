"""What the simulated device's queue and memory cost on top of ONNX Runtime."""

import numpy as np

from bench.harness import compare, optional, timed
from dflow.device import GraphBuilder, create_context
from dflow.models import session_options


def built(context, x, weights):
    builder = GraphBuilder(context)
    hidden = builder.input("x", "float32", x.shape)
    for weight in weights:
        hidden = builder.relu(builder.matmul(hidden, builder.constant(weight)))
    return builder.build({"y": hidden})


def bare_session(x, weights):
    onnx, layers, kind = optional("onnx"), len(weights), f"float{list(x.shape)}"
    body = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Relu(m{i})" for i in range(layers))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> g ({kind} h0) => ({kind} h{layers}) {{{body}}}'
    )
    for i, weight in enumerate(weights):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return optional("onnxruntime").InferenceSession(model.SerializeToString(), session_options())


def perceptron(context, rows, width, layers):
    """An input, the network on the device with two tensors for it, and the same in a session."""
    random = np.random.default_rng(0)
    x = random.random((rows, width), np.float32)
    weights = random.dirichlet(np.ones(width), (layers, width)).astype(np.float32)  # no overflow
    tensors = [context.create_tensor("float32", x.shape, True, True) for _ in range(2)]
    return x, built(context, x, weights), tensors, bare_session(x, weights)


@compare(
    "Write, dispatch and read, a graph of a few ms", peer="ONNX Runtime", within=1.1, rounds=21
)
def round_trip():
    with create_context() as context:
        x, graph, (source, target), session = perceptron(context, 64, 512, 8)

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
    with create_context() as context:
        x, graph, tensors, session = perceptron(context, 1, 16, 1)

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
