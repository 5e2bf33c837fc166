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


def random_array(rng, dtype, shape):
    """Floats near zero, or integers of which half are small and half from the whole range."""
    shape = tuple(shape)
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.uniform(-3, 3, shape)).astype(dtype)
    limits = np.iinfo(dtype)
    small = rng.integers(max(limits.min, -4), 5, shape, dtype)
    large = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    shift = rng.choice([0, limits.bits // 2 - 1], shape).astype(dtype)
    return np.where(rng.random(shape) < 0.5, small, large >> shift).astype(dtype)


def assert_matches(result, expected):
    """Equal after wrapping to an integer type, or close after rounding to a float type."""
    expected = np.asarray(expected).astype(result.dtype)
    assert result.shape == expected.shape
    if result.dtype.kind == "f":
        tolerance = 1e-3 if result.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-5)
    else:
        np.testing.assert_array_equal(result, expected)
