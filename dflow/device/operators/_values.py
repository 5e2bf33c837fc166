"""ONNX expressions as plain Python objects, so that translation reads like arithmetic.

A value points at its inputs and at nothing else. A refused call therefore leaves no trace, and a
graph holds exactly what its outputs depend on.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_serials = itertools.count()


class Node:
    """One ONNX node, or a leaf: `Input`, `Constant` (holding `data`), or `Parameter` of a loop."""

    __slots__ = ("attributes", "body", "data", "in_loop", "inputs", "op", "serial", "width")

    def __init__(self, op: str, inputs: Sequence[Value | None] = (), **attributes: Any) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.attributes = attributes
        self.serial = next(_serials)  # greater than that of every node it depends on
        self.width = 1  # how many results it has
        self.data: NDArray[Any] | None = None
        self.body: tuple[Sequence[Value], Sequence[Value]] = ((), ())  # parameters, results
        self.in_loop: bool = op == "Parameter" or any(v.node.in_loop for v in inputs if v)


class Value:
    """One result of a node. Python numbers beside it become constants of its type."""

    __slots__ = ("dtype", "index", "node")

    def __init__(self, node: Node, dtype: DTypeLike, index: int = 0) -> None:
        self.node = node
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.index = index

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else constant(other, self.dtype)

    def apply(self, op: str, *others: Value | float | None, **attributes: Any) -> Value:
        """The ONNX operator `op` on this value and `others`; its result has this value's type."""
        rest = [None if other is None else self.like(other) for other in others]
        return Value(Node(op, [self, *rest], **attributes), self.dtype)

    def test(self, op: str, *others: Value | float) -> Value:
        """As `apply`, for an operator that gives bool."""
        return Value(self.apply(op, *others).node, np.bool_)

    def select(self, if_true: Value, if_false: Value | float) -> Value:
        return Value(Node("Where", [self, if_true, if_true.like(if_false)]), if_true.dtype)

    def cast(self, dtype: DTypeLike) -> Value:
        target = np.dtype(dtype)
        return self if target == self.dtype else Value(Node("Cast", [self], to=target), target)

    def reshape(self, shape: Iterable[int]) -> Value:
        return self.apply("Reshape", integers(shape))

    def expand(self, shape: Iterable[int]) -> Value:
        return self.apply("Expand", integers(shape))

    def transpose(self, permutation: Sequence[int]) -> Value:
        order = list(permutation)
        return self if order == sorted(order) else self.apply("Transpose", perm=order)

    def relayout(self, source: str, target: str) -> Value:
        """Transpose between two layouts, each written with one letter to an axis."""
        return self.transpose([source.index(letter) for letter in target])

    def slice(self, axis: int, start: int, stop: int, stride: int = 1) -> Value:
        return self.apply("Slice", *(integers([n]) for n in (start, stop, axis, stride)))

    def pad(
        self, before: Sequence[int], after: Sequence[int], fill: Any = 0, mode: str = "constant"
    ) -> Value:
        if not any(before) and not any(after):
            return self
        # Naming the axes stops ONNX Runtime from merging the padding into a pool that follows,
        # which would ignore the zeros or refuse their number.
        axes = integers(range(len(before)))
        return self.apply("Pad", integers([*before, *after]), fill, axes, mode=mode)

    def __add__(self, other: Value | float) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply("Sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.apply("Div", other)

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __lt__(self, other: Value | float) -> Value:
        return self.test("Less", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.test("Greater", other)


def constant(data: Any, dtype: DTypeLike) -> Value:
    """A constant that borrows `data` if that already is an array of the type."""
    node = Node("Constant")
    with np.errstate(over="ignore"):
        node.data = np.asarray(data, dtype)
    return Value(node, dtype)


def integers(items: Iterable[int]) -> Value:
    return constant(list(items), np.int64)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    return values[0].apply("Concat", *values[1:], axis=axis)


def scan(
    body: Callable[[list[Value], Value], list[Value]],
    state: Sequence[Value],
    items: Value,
    *,
    backward: bool,
) -> tuple[list[Value], Value]:
    """Fold `body` over axis 0 of `items`. Loops do not nest.

    Gives the last state, and the first part of every state stacked in the order of `items`.
    """
    parameters = [Value(Node("Parameter"), value.dtype) for value in (*state, items)]
    after = body(parameters[:-1], parameters[-1])
    results = [value.apply("Identity") for value in (*after, after[0])]
    node = Node(
        "Scan",
        [*state, items],
        num_scan_inputs=1,
        scan_input_directions=[int(backward)],
        scan_output_directions=[int(backward)],
    )
    node.body, node.width = (parameters, results), len(results)
    *last, history = (Value(node, value.dtype, i) for i, value in enumerate(results))
    return last, history
