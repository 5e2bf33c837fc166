"""Compiles a list of op wrappers through the graph builder."""

import dataclasses
import graphlib
import math
from collections.abc import Iterable

from dflow.device.builder import GraphBuilder, Operand, trace
from dflow.device.compiled import CompiledGraph
from dflow.device.context import Context
from dflow.device.descriptor import DATA_TYPES
from dflow.device.errors import NotSupportedError
from dflow.device.limits import MAX_RANK
from dflow.device.profile import DeviceProfile
from dflow.device.qnn import _beyond_webnn, _coding, _elementwise, _layers, _movement, enums
from dflow.device.qnn._data import device_type, is_fixed_point, numpy_type
from dflow.device.qnn._op import Op
from dflow.device.qnn.op_wrappers import QNN_OP_PACKAGE_NAME_QTI_AISW, OpWrapper
from dflow.device.qnn.tensor_wrappers import TensorWrapper
from dflow.device.work import MATRIX_OPERATORS, Work
from dflow.dtypes import DType

TRANSLATIONS = {
    **_beyond_webnn.TRANSLATIONS,
    **_elementwise.TRANSLATIONS,
    **_layers.TRANSLATIONS,
    **_movement.TRANSLATIONS,
}

_INPUTS = (enums.QNN_TENSOR_TYPE_APP_WRITE, enums.QNN_TENSOR_TYPE_APP_READWRITE)
_OUTPUTS = (enums.QNN_TENSOR_TYPE_APP_READ, enums.QNN_TENSOR_TYPE_APP_READWRITE)
_UNLIMITED = DeviceProfile()


def compile(context: Context, op_wrappers: Iterable[OpWrapper]) -> CompiledGraph:
    """Compile ops, given in any order and joined by their tensors' names. Blocks.

    The graph's inputs are the APP_WRITE tensors and its outputs the APP_READ ones, in the order
    of their first mention. They hold stored values: quantized ones as integers, 16-bit ones as
    int32. Raises NotSupportedError, naming every op type that is not covered, and TypeError,
    naming the op, for anything else that is wrong.
    """
    ops = list(op_wrappers)
    for op in ops:
        if not isinstance(op, OpWrapper):
            raise TypeError(f"compile takes a list of op wrappers, which holds {op!r}")
    _check_covered(ops)
    graph = _Graph(context)
    producers = _producers(ops)
    tensors = _tensors(ops)
    for name, tensor in tensors.items():
        graph.declare(tensor, produced=name in producers)
    for op in _in_order(ops, producers):
        try:
            graph.translate(op)
        except TypeError as error:
            raise TypeError(f"{op._op_type} {op._name!r}: {error}") from None
    outputs = [name for name in producers if tensors[name]._role in _OUTPUTS]
    if not outputs:
        raise TypeError("the graph has no output; make a tensor QNN_TENSOR_TYPE_APP_READ")
    return graph.build(outputs)


def _check_covered(ops: list[OpWrapper]) -> None:
    missing: dict[str, str] = {}
    for op in ops:
        if op._package_name != QNN_OP_PACKAGE_NAME_QTI_AISW:
            missing.setdefault(f"{op._op_type} of the package {op._package_name!r}", op._name)
        elif op._op_type not in TRANSLATIONS:
            missing.setdefault(op._op_type, op._name)
    if missing:
        listed = ", ".join(f"{kind} (op {name!r})" for kind, name in missing.items())
        raise NotSupportedError(
            f"dflow does not cover {listed}; run that part outside the graph, or express it in "
            "the op types that docs/qnn.md lists"
        )


def _tensors(ops: list[OpWrapper]) -> dict[str, TensorWrapper]:
    """Each tensor by name. Several wrappers may describe one tensor, if they agree."""

    def description(t: TensorWrapper) -> tuple[object, ...]:
        values = t._values()
        data = None if values is None else values.tobytes()
        return t._role, t._data_type, t._dims, t._encoding, data

    tensors: dict[str, TensorWrapper] = {}
    for op in ops:
        for tensor in op._inputs + op._outputs:
            if tensor._role != enums.QNN_TENSOR_TYPE_NULL:
                known = tensors.setdefault(tensor._name, tensor)
                if known is not tensor and description(known) != description(tensor):
                    raise TypeError(f"two different tensors are named {tensor._name!r}")
    return tensors


def _producers(ops: list[OpWrapper]) -> dict[str, OpWrapper]:
    producers: dict[str, OpWrapper] = {}
    for op in ops:
        for tensor in op._outputs:
            if tensor._role not in (*_OUTPUTS, enums.QNN_TENSOR_TYPE_NATIVE):
                raise TypeError(
                    f"op {op._name!r} writes {tensor._name!r}, which is {tensor._role.name}; "
                    "an op's output is NATIVE or APP_READ"
                )
            if tensor._name in producers:
                first = producers[tensor._name]._name
                raise TypeError(f"ops {first!r} and {op._name!r} both write {tensor._name!r}")
            producers[tensor._name] = op
    return producers


def _in_order(ops: list[OpWrapper], producers: dict[str, OpWrapper]) -> list[OpWrapper]:
    needs = {op: [producers[t._name] for t in op._inputs if t._name in producers] for op in ops}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(repr(op._name) for op in error.args[1])
        raise TypeError(f"the ops form a cycle: {cycle}") from None


def _nbytes(tensor: TensorWrapper) -> int:
    return math.prod(tensor._dims) * numpy_type(tensor._data_type).itemsize


class _Graph:
    """A graph being translated.

    The float32 arithmetic between quantized tensors stands for the device's integer arithmetic.
    So the profile limits the operators that an op needs and the types and ranks of its tensors,
    and the roofline counts those tensors, but neither sees the values within an op.
    """

    def __init__(self, context: Context) -> None:
        self._builder = GraphBuilder(context)
        self._device = context.profile
        self._for_ops = dataclasses.replace(self._device, data_types=DATA_TYPES, max_rank=MAX_RANK)
        self._builder._profile = _UNLIMITED
        self._stored: dict[str, Operand] = {}
        self._decoded: dict[str, Operand] = {}
        self._work: list[Work] = []
        self._constant_bytes = 0

    def declare(self, tensor: TensorWrapper, *, produced: bool) -> None:
        try:
            dtype = self._checked_type(tensor)
            if not produced:
                self._stored[tensor._name] = self._source(tensor, dtype)
        except (TypeError, ValueError) as error:
            raise TypeError(f"tensor {tensor._name!r}: {error}") from None
        if (rank := len(tensor._dims)) > self._device.max_rank:
            problem = (
                f"tensor {tensor._name!r}: it has rank {rank}, and the device profile "
                f"{self._device.name!r} allows {self._device.max_rank}"
            )
            self._builder._exceed(problem, self._device)

    def _checked_type(self, tensor: TensorWrapper) -> str:
        dtype = device_type(tensor._data_type)
        if dtype not in self._device.data_types:
            raise TypeError(f"the device profile {self._device.name!r} lacks {dtype}")
        if tensor._encoding is not None:
            tensor._encoding.check(tensor._dims, DType.from_numpy(numpy_type(tensor._data_type)))
            if dtype.endswith("64"):
                raise TypeError("quantized values have at most 32 bits")
        elif is_fixed_point(tensor._data_type):
            raise TypeError(f"{tensor._data_type.name} needs an encoding")
        return dtype

    def _source(self, tensor: TensorWrapper, dtype: str) -> Operand:
        if tensor._role in _INPUTS:
            return self._builder.input(tensor._name, dtype, tensor._dims)
        values = tensor._values()
        if values is None:
            raise TypeError(
                "no op writes it; make it QNN_TENSOR_TYPE_APP_WRITE, or STATIC with data"
            )
        self._constant_bytes += _nbytes(tensor)
        return self._builder.constant(values, dtype)

    def _operand(self, tensor: TensorWrapper, *, raw: bool) -> Operand | None:
        name = tensor._name
        if tensor._role == enums.QNN_TENSOR_TYPE_NULL:
            return None
        if not raw and name not in self._decoded:
            self._decoded[name] = _coding.decode(self._builder, self._stored[name], tensor)
        return self._stored[name] if raw else self._decoded[name]

    def translate(self, wrapper: OpWrapper) -> None:
        builder, outputs, raw = self._builder, wrapper._outputs, wrapper._op_type == "Cast"
        if not outputs:
            raise TypeError("it has no outputs; call AddOutputTensors")
        operands = [self._operand(tensor, raw=raw) for tensor in wrapper._inputs]
        op = Op(wrapper, operands)
        builder._profile = self._for_ops
        translated = TRANSLATIONS[wrapper._op_type](builder, op)
        builder._profile = _UNLIMITED
        results = translated if isinstance(translated, list) else [translated]
        if op.unread:
            raise TypeError(f"it has no parameter {', '.join(map(repr, sorted(op.unread)))}")
        if len(results) != len(outputs):
            raise TypeError(f"the number of outputs is {len(outputs)}, expected {len(results)}")
        for result, tensor in zip(results, outputs, strict=True):
            # ExecuTorch declares a scalar as a vector of one.
            if result.shape != tensor._dims and (result.shape, tensor._dims) != ((), (1,)):
                raise TypeError(
                    f"the output {tensor._name!r} has dims {list(tensor._dims)}, "
                    f"but the result has {list(result.shape)}"
                )
            convert = _coding.cast if raw else _coding.encode
            self._stored[tensor._name] = convert(
                builder, builder.reshape(result, tensor._dims), tensor
            )
        calls, _ = trace(results, stop={operand for operand in operands if operand})
        present = [t for t in wrapper._inputs + outputs if t._role != enums.QNN_TENSOR_TYPE_NULL]
        written = sum(_nbytes(t) for t in outputs if t._role != enums.QNN_TENSOR_TYPE_NULL)
        work = Work.of_operator(
            self._device,
            sum(call.operations for call in calls),
            sum(map(_nbytes, present)) - written,
            written,
            device_type(present[0]._data_type),
            is_matrix=any(call.operator in MATRIX_OPERATORS for call in calls),
            is_depthwise=any(call.is_depthwise for call in calls),
            weights=sum(_nbytes(t) for t in present if t._role == enums.QNN_TENSOR_TYPE_STATIC),
        )
        self._work.append(work)

    def build(self, outputs: list[str]) -> CompiledGraph:
        named = {name: self._stored[name] for name in outputs}
        self._builder._check_outputs(named)
        return self._builder._compile(named, Work.total(self._work), self._constant_bytes)
