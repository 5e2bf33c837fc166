"""Reads the ports of an ONNX graph."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dflow.dtypes import Encoding
from dflow.models.ports import Port, encoding_of

if TYPE_CHECKING:
    import onnx


def read_ports(graph: "onnx.GraphProto") -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """The inputs and the outputs. Raises ValueError for one that makes no sense."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    inputs = [_port(value) for value in graph.input if value.name not in weights]
    outputs = [_port(value) for value in graph.output]
    encodings = dict(_encodings(graph, {port.name: port for port in (*inputs, *outputs)}))
    return (
        tuple(port.with_traits(encoding=encodings.get(port.name)) for port in inputs),
        tuple(port.with_traits(encoding=encodings.get(port.name)) for port in outputs),
    )


def _port(value: "onnx.ValueInfoProto") -> Port:
    from onnx.helper import tensor_dtype_to_np_dtype

    if not isinstance(value.name, str):  # protobuf gives bytes where the text is not UTF-8
        raise ValueError(f"a port is named {value.name!r}")
    optional = value.type.HasField("optional_type")
    tensor = (value.type.optional_type.elem_type if optional else value.type).tensor_type
    if not tensor.elem_type:
        port = Port(value.name, np.dtype(object), None, is_tensor=False)
        return port.with_traits(optional=optional)
    shape = tuple(
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in tensor.shape.dim
    )
    try:
        dtype = np.dtype(tensor_dtype_to_np_dtype(tensor.elem_type))
    except KeyError:
        raise ValueError(f"{value.name!r} has the unknown type {tensor.elem_type}") from None
    port = Port(value.name, dtype, shape if tensor.HasField("shape") else None)
    return port.with_traits(optional=optional)


def _encodings(graph: "onnx.GraphProto", ports: dict[str, Port]) -> Iterator[tuple[str, Encoding]]:
    """Of the ports that are dequantized, or were quantized, by constants and in only one way."""
    from onnx.numpy_helper import to_array

    constants = {t.name: t for t in graph.initializer if t.data_location != t.EXTERNAL}
    found: dict[str, set[Encoding | None]] = {}
    for node in graph.node:
        ends = {"DequantizeLinear": node.input, "QuantizeLinear": node.output}.get(node.op_type)
        if not ends or (port := ports.get(ends[0])) is None:
            continue
        names = [name for name in node.input[1:] if name]
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        encoding = None
        if names and constants.keys() >= set(names) and not attributes.get("block_size"):
            scales, *zero_points = (to_array(constants[name]).ravel() for name in names)
            axis = attributes.get("axis", 1)
            axis += len(port.shape or ()) if axis < 0 else 0
            encoding = encoding_of(port, scales, zero_points[0] if zero_points else (), axis)
        found.setdefault(port.name, set()).add(encoding)
    for name, ways in found.items():
        if len(ways) == 1 and (encoding := ways.pop()) is not None:
            yield name, encoding
