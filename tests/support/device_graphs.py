"""Runs graphs on the simulated device, from arrays to arrays."""

import numpy as np

from dflow.device import GraphBuilder


def storage(dtype):
    """The NumPy type of one value of a WebNN type."""
    return np.dtype({"int4": "int8", "uint4": "uint8"}.get(dtype, dtype))


def run(graph, arrays):
    """Run a compiled graph on named arrays. Gives its outputs by name."""
    results = graph.run(*(arrays[port.name] for port in graph.inputs))
    return {port.name: result for port, result in zip(graph.outputs, results, strict=True)}


def evaluate(context, function, *arrays):
    """`function(builder, *operands)` on arrays. Gives an array, or a list for a list.

    Checks that each result has the shape and type that the builder inferred.
    """
    builder = GraphBuilder(context)
    named = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    built = function(builder, *(builder.input(n, a.dtype, a.shape) for n, a in named.items()))
    operands = built if isinstance(built, list) else [built]
    graph = builder.build({f"y{i}": operand for i, operand in enumerate(operands)})
    results = list(run(graph, named).values())
    for operand, result in zip(operands, results, strict=True):
        assert (result.shape, result.dtype) == (operand.shape, storage(operand.dtype))
    return results if isinstance(built, list) else results[0]
