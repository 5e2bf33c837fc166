"""Gathers and scatters. An index is clamped to [-N, N - 1]; a negative one counts from the end."""

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall, Shape
from dflow.device.operators._numerics import maximum, minimum
from dflow.device.operators._values import Value, constant


def _positions(indices: Operand, sizes: int | Shape) -> Value:
    limit = np.asarray(sizes, np.int64)
    x = indices._value.cast(np.int64)
    x = minimum(maximum(x, constant(-limit, np.int64)), constant(limit - 1, np.int64))
    return x.apply("Mod", constant(limit, np.int64))


def _element_axis(call: OperatorCall, input: Operand, indices: Operand, axis: int) -> int:
    axis = call.axis(axis, len(input.shape))
    expected = list(input.shape)
    if len(indices.shape) == len(expected):
        expected[axis] = indices.shape[axis]
    call.expect_shape("indices", indices, expected)
    return axis


def _addressed(call: OperatorCall, input: Operand, indices: Operand) -> tuple[Value, Shape]:
    """The positions that the last axis of `indices` spells out, and the shape of what is there."""
    depth = indices.shape[-1]
    if depth > len(input.shape):
        call.fail(f"each index has {depth} coordinates, but the input has rank {len(input.shape)}")
    return _positions(indices, input.shape[:depth]), indices.shape[:-1] + input.shape[depth:]


class Indexing(Family):
    def gather(
        self, input: Operand, indices: Operand, *, axis: int = 0, label: str = ""
    ) -> Operand:
        """Take slices along `axis`, as `numpy.take` does."""
        call = OperatorCall(self, "gather", label, input=input, indices=indices)
        axis = call.axis(axis, len(input.shape))
        shape = input.shape[:axis] + indices.shape + input.shape[axis + 1 :]
        taken = input._value.apply("Gather", _positions(indices, input.shape[axis]), axis=axis)
        return call.result(taken, shape, operations=0)

    def gather_elements(
        self, input: Operand, indices: Operand, *, axis: int = 0, label: str = ""
    ) -> Operand:
        """Take one element for each index, as `numpy.take_along_axis` does."""
        call = OperatorCall(self, "gather_elements", label, input=input, indices=indices)
        axis = _element_axis(call, input, indices, axis)
        positions = _positions(indices, input.shape[axis])
        taken = input._value.apply("GatherElements", positions, axis=axis)
        return call.result(taken, indices.shape, operations=0)

    def gather_nd(self, input: Operand, indices: Operand, *, label: str = "") -> Operand:
        """Take the slices whose leading coordinates lie along the last axis of `indices`."""
        call = OperatorCall(self, "gather_nd", label, input=input, indices=indices)
        positions, shape = _addressed(call, input, indices)
        return call.result(input._value.apply("GatherND", positions), shape, operations=0)

    def scatter_elements(
        self, input: Operand, indices: Operand, updates: Operand, *, axis: int = 0, label: str = ""
    ) -> Operand:
        """A copy of `input` with `updates` where `gather_elements` would read."""
        call = OperatorCall(
            self, "scatter_elements", label, input=input, indices=indices, updates=updates
        )
        axis = _element_axis(call, input, indices, axis)
        call.expect_shape("updates", updates, indices.shape)
        positions = _positions(indices, input.shape[axis])
        updated = input._value.apply("ScatterElements", positions, updates._value, axis=axis)
        return call.result(updated, operations=0)

    def scatter_nd(
        self, input: Operand, indices: Operand, updates: Operand, *, label: str = ""
    ) -> Operand:
        """A copy of `input` with `updates` where `gather_nd` would read."""
        call = OperatorCall(
            self, "scatter_nd", label, input=input, indices=indices, updates=updates
        )
        positions, shape = _addressed(call, input, indices)
        call.expect_shape("updates", updates, shape)
        return call.result(input._value.apply("ScatterND", positions, updates._value), operations=0)
