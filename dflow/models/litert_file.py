"""Reads LiteRT's `.tflite` files: their ports, and what is wrong with a broken one."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from dflow._extras import require
from dflow.dtypes import DT_BF16
from dflow.errors import GraphError
from dflow.models.ports import Port, encoding_of
from dflow.models.source import Description, is_litert, label, read_bytes

_NUMBERS = "bool float16 float32 float64 complex64 complex128"
_INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_DTYPES = {name.upper(): name for name in f"{_NUMBERS} {_INTEGERS}".split()} | {"STRING": "object"}


def litert(module: str = "interpreter") -> ModuleType:
    return require(f"ai_edge_litert.{module}", "litert", "Running a .tflite model")


class LiteRTFile(NamedTuple):
    """The first graph of a file, which is the one that runs."""

    content: bytes
    description: Description
    input_tensors: tuple[int, ...]  # the index of each port's
    output_tensors: tuple[int, ...]
    has_variables: bool  # in which a recurrent operator leaves its state


def read_litert(source: str | bytes) -> LiteRTFile:
    """Raises GraphError for a broken file, and for one whose runs would affect each other."""
    name = label(source)
    if not is_litert(source):
        raise GraphError(f"{name} is not a LiteRT model; download or convert it again")
    try:  # it maps the file, and verifies that all its offsets lie within it
        litert().Interpreter(
            **{"model_path" if isinstance(source, str) else "model_content": source}
        )
    except (ValueError, RuntimeError) as error:
        raise GraphError(
            f"{name} is truncated, damaged or too new for LiteRT ({str(error).strip()}); "
            "download or convert it again"
        ) from None
    content, schema = read_bytes(source), litert("schema_py_generated")
    model = schema.Model.GetRootAs(content)
    if _assigns_variables(schema, model):
        raise GraphError(
            f"{name} keeps state in variables of its own, which would carry one caller's data to "
            "the next; convert it with its state as inputs and outputs, and name those in state="
        )
    graph = model.Subgraphs(0)
    types = {number: kind for kind, number in vars(schema.TensorType).items() if kind.isupper()}
    try:
        inputs, outputs = _named_tensors(model, "Inputs"), _named_tensors(model, "Outputs")
        ports = [
            tuple(_port(each, graph.Tensors(index), types) for each, index in side)
            for side in (inputs, outputs)
        ]
    except ValueError as error:
        raise GraphError(f"{name} cannot be used: {error}; convert it again") from None
    return LiteRTFile(
        content,
        Description(ports[0], ports[1], False, len(content)),
        tuple(index for _, index in inputs),
        tuple(index for _, index in outputs),
        any(tensor.IsVariable() for tensor in _each(graph, "Tensors")),
    )


def _each(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def _named_tensors(model: Any, side: str) -> list[tuple[str, int]]:
    """As the signature has them, if there is one: a converter shuffles and renames the tensors."""
    graph = model.Subgraphs(0)
    own = list(_each(graph, side))
    if not own and side == "Outputs":
        raise ValueError("it has no outputs")
    if not all(0 <= index < graph.TensorsLength() for index in own):
        raise ValueError("a port has no tensor")
    for signature in _each(model, "SignatureDefs"):
        named = [(entry.Name() or b"", entry.TensorIndex()) for entry in _each(signature, side)]
        if signature.SubgraphIndex() == 0 and {index for _, index in named} == set(own):
            break
    else:
        named = [(graph.Tensors(index).Name() or b"", index) for index in own]
    return [(name.decode() or f"tensor_{index}", index) for name, index in named]


def _port(name: str, tensor: Any, types: dict[int, str]) -> Port:
    kind = types.get(tensor.Type(), "unknown")
    dtype = DT_BF16.to_numpy() if kind == "BFLOAT16" else _DTYPES.get(kind)
    if dtype is None:
        raise ValueError(f"{name!r} has the type {kind}, which LiteRT does not exchange with NumPy")
    sizes = list(_each(tensor, "ShapeSignature")) or list(_each(tensor, "Shape"))
    shape = tuple(None if size < 0 else size for size in sizes)
    port = Port(name, np.dtype(dtype), shape if shape or tensor.HasRank() else None)
    if (quantization := tensor.Quantization()) is None:
        return port
    scales, zero_points = (list(_each(quantization, field)) for field in ("Scale", "ZeroPoint"))
    axis = quantization.QuantizedDimension()
    return port.with_traits(encoding=encoding_of(port, scales, zero_points, axis))


def _assigns_variables(schema: ModuleType, model: Any) -> bool:
    """Other than in the graphs that give them their first values."""
    codes = {
        index: max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        for index, code in enumerate(_each(model, "OperatorCodes"))
    }
    if schema.BuiltinOperator.ASSIGN_VARIABLE not in codes.values():
        return False
    assigning, initializing = set(), set()
    for index, graph in enumerate(_each(model, "Subgraphs")):
        for operator in _each(graph, "Operators"):
            code = codes.get(operator.OpcodeIndex())
            if code == schema.BuiltinOperator.ASSIGN_VARIABLE:
                assigning.add(index)
            elif code == schema.BuiltinOperator.CALL_ONCE and (table := operator.BuiltinOptions()):
                options = schema.CallOnceOptions()
                options.Init(table.Bytes, table.Pos)
                initializing.add(options.InitSubgraphIndex())
    others = {signature.SubgraphIndex() for signature in _each(model, "SignatureDefs")} - {0}
    return bool(assigning - initializing - others)  # the other signatures never run
