"""Builds a graph of WebNN operators and compiles it for a context."""

from __future__ import annotations

import numbers
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dflow.device.context import Context
from dflow.device.descriptor import Descriptor
from dflow.device.errors import InvalidStateError, OperationError
from dflow.device.operators import _values
from dflow.device.operators._call import Operand, OperatorCall
from dflow.device.operators._constants import convert
from dflow.device.operators._export import to_onnx
from dflow.device.operators.activation import Activation
from dflow.device.operators.binary import Binary
from dflow.device.operators.convolution import Convolution
from dflow.device.operators.indexing import Indexing
from dflow.device.operators.logical import Logical
from dflow.device.operators.matrix import Matrix
from dflow.device.operators.movement import Movement
from dflow.device.operators.normalization import Normalization
from dflow.device.operators.pooling import Pooling
from dflow.device.operators.quantization import Quantization
from dflow.device.operators.recurrent import Recurrent
from dflow.device.operators.reduction import Reduction
from dflow.device.operators.resampling import Resampling
from dflow.device.operators.unary import Unary
from dflow.device.tensor import DeviceTensor
from dflow.device.work import MATRIX_OPERATORS, NO_WORK, Work

if TYPE_CHECKING:
    from dflow.device.compiled import CompiledGraph

__all__ = ["GraphBuilder", "Operand"]

# An ONNX model is one protocol buffer, which holds under 2 GiB. The rest is room for its nodes.
_MAX_CONSTANT_BYTES = 2**31 - 2**26

# These multiply matrices in float64, and some releases of ONNX Runtime fuse such a product with
# its neighbours into an operator that they have no kernel for.
_RECURRENT = frozenset({"gru", "gru_cell", "lstm", "lstm_cell"})
_MATMUL_FUSIONS = ("MatMulScaleFusion", "MatmulTransposeFusion")


def trace(
    outputs: Iterable[Operand], stop: Container[Operand] = ()
) -> tuple[list[OperatorCall], set[Operand]]:
    """The calls that `outputs` depend on, and the inputs, constants or `stop` that those read."""
    calls: dict[OperatorCall, None] = {}
    leaves = set()
    pending = list(outputs)
    while pending:
        operand = pending.pop()
        if operand._call is None or operand in stop:
            leaves.add(operand)
        elif operand._call not in calls:
            calls[operand._call] = None
            pending.extend(operand._call.operands)
    return list(calls), leaves


class GraphBuilder(
    Activation,
    Binary,
    Convolution,
    Indexing,
    Logical,
    Matrix,
    Movement,
    Normalization,
    Pooling,
    Quantization,
    Recurrent,
    Reduction,
    Resampling,
    Unary,
):
    """Builds one graph for `context`, with a method for each of WebNN's 95 operators.

    A call checks its arguments at once, and raises TypeError with the operator's `label` if they
    are wrong or beyond the device's profile. The builder stays usable after that. After `build`,
    or once the context is lost, every call raises InvalidStateError.
    """

    def __init__(self, context: Context) -> None:
        if not isinstance(context, Context):
            raise TypeError(
                f"GraphBuilder takes a context from create_context(), not {type(context).__name__}"
            )
        context._new_builder()
        self._context = context
        self._profile = context.profile
        self._inputs: dict[str, Operand] = {}
        self._built = False

    def _check_can_build(self) -> None:
        self._context._check_alive()
        if self._built:
            raise InvalidStateError("this builder has built its graph; make a new GraphBuilder")

    def _leaf(self, what: str, descriptor: Descriptor, value: _values.Value) -> Operand:
        profile = self._profile
        if descriptor.data_type not in profile.data_types:
            raise TypeError(
                f"{what} is {descriptor.data_type}, which the device profile {profile.name!r} lacks"
            )
        return Operand(self, descriptor, value)

    def input(self, name: str, dtype: DTypeLike, shape: Iterable[int]) -> Operand:
        """A value that each dispatch supplies under `name`, if an output depends on it."""
        self._check_can_build()
        if not isinstance(name, str) or not name:
            raise TypeError(f"an input's name must be a str that is not empty, not {name!r}")
        if name in self._inputs:
            raise TypeError(f"there already is an input named {name!r}")
        try:
            descriptor = Descriptor(dtype, shape)
        except TypeError as error:
            raise TypeError(f"input {name!r}: {error}") from None
        value = _values.Value(_values.Node("Input"), descriptor.dtype)
        operand = self._inputs[name] = self._leaf(f"input {name!r}", descriptor, value)
        return operand

    def constant(self, array: ArrayLike | DeviceTensor, dtype: Any = None) -> Operand:
        """A copy of an array, a number or a constant tensor of this context.

        Without `dtype`, an array keeps its type, and Python's numbers become float32 or int32.
        A number saturates to an integer `dtype`, and may also follow it: `constant("int8", 3)`.
        An array must fit its type, and holds 4-bit values one to an element.
        """
        self._check_can_build()
        data: Any = array
        if isinstance(array, str) and isinstance(dtype, numbers.Real):  # WebNN's own order
            data, dtype = dtype, array
        try:
            if isinstance(array, DeviceTensor):
                data = self._context._constant_data(array)
                dtype = array.descriptor.data_type if dtype is None else dtype
            descriptor, copy = convert(data, dtype)
        except TypeError as error:
            raise TypeError(f"constant: {error}") from None
        return self._leaf("a constant", descriptor, _values.constant(copy, copy.dtype))

    def build(self, outputs: Mapping[str, Operand]) -> CompiledGraph:
        """Compile the graph that computes `outputs`, waiting for the device. Ends the builder."""
        self._check_can_build()
        self._check_outputs(outputs)
        calls, leaves = trace(outputs.values())
        constants = leaves.difference(self._inputs.values())
        return self._compile(
            outputs,
            Work.total(map(self._work, calls)),
            sum(operand._descriptor.nbytes for operand in constants),
        )

    def _compile(
        self, outputs: Mapping[str, Operand], work: Work, constant_bytes: int
    ) -> CompiledGraph:
        calls, leaves = trace(outputs.values())
        recurrent = any(call.operator in _RECURRENT for call in calls)
        inputs = {name: operand for name, operand in self._inputs.items() if operand in leaves}
        constants = leaves.difference(inputs.values())
        held = sum(np.asarray(operand._value.node.data).nbytes for operand in constants)
        if held > _MAX_CONSTANT_BYTES:
            raise OperationError(
                f"the graph's constants take {held} bytes, and one graph holds at most "
                f"{_MAX_CONSTANT_BYTES}; pass the largest as inputs, or split the graph"
            )
        model = to_onnx(
            [(operand._value, operand.shape) for operand in inputs.values()],
            [(operand._value, operand.shape) for operand in outputs.values()],
        )
        self._built = True
        self._inputs = {}
        return self._context._load(
            model,
            {name: operand._descriptor for name, operand in inputs.items()},
            {name: operand._descriptor for name, operand in outputs.items()},
            constant_bytes=constant_bytes,
            work=work,
            disabled_optimizers=_MATMUL_FUSIONS if recurrent else (),
        )

    def _check_outputs(self, outputs: Mapping[str, Operand]) -> None:
        if not isinstance(outputs, Mapping) or not outputs:
            raise TypeError(f"build takes a dict of one or more named operands, not {outputs!r}")
        for name, operand in outputs.items():
            if not isinstance(name, str) or not name:
                raise TypeError(f"an output's name must be a str that is not empty, not {name!r}")
            if not isinstance(operand, Operand):
                raise TypeError(f"output {name!r} must be an Operand, not {type(operand).__name__}")
            if operand._builder is not self:
                raise TypeError(f"output {name!r} belongs to another builder")
            if operand._call is None:
                raise TypeError(
                    f"output {name!r} is an input or a constant; pass it through identity()"
                )

    def _work(self, call: OperatorCall) -> Work:
        """The roofline of one operator that reads its operands and writes its results once."""
        if call.operator in ("identity", "reshape"):
            return NO_WORK
        read = [operand._descriptor.nbytes for operand in call.operands]
        written = sum(result.nbytes for result in call.results)
        if call.operator.startswith(("gather", "slice")):
            read[0] = written  # only what is taken is read
        pairs = zip(read, call.operands, strict=True)
        weights = sum(size for size, operand in pairs if operand._value.node.op == "Constant")
        return Work.of_operator(
            self._profile,
            call.operations,
            sum(read),
            written,
            call.operands[0].dtype,
            is_matrix=call.operator in MATRIX_OPERATORS,
            is_depthwise=call.is_depthwise,
            weights=weights,
        )
