"""Reads a user's model and brings it into the one form that the compiler works on."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter

from dflow.device.errors import OperationError
from dflow.device.whole_model import operators, qdq
from dflow.device.whole_model.branches import find_guards, flatten
from dflow.device.whole_model.network import Network, all_graphs, empty_like, untyped, writes
from dflow.errors import GraphError
from dflow.models import Session, describe, open_session, session_options
from dflow.models.source import Source, graphs, label, read_onnx, resolve

_OLDEST_OPSET = 7  # that ONNX Runtime runs
_LARGEST_MODEL = 2**31 - 1  # that protobuf can hold

# These would rename the user's operators, add new ones, or move the model's own quantization.
_UNWANTED_OPTIMIZERS = (
    "DoubleQDQPairsRemover",
    "EnsureUniqueDQForNodeUnit",
    "GeluFusionL1",
    "LayerNormFusionL1",
    "MatMulAddFusion",
    "QDQPropagationTransformer",
    "TransposeOptimizer",
    "WeightBiasQuantization",
)


def load(source: Source, *, as_is: bool = False, name: str | None = None) -> Network:
    """Read a model, fold its constants and batch normalizations, and type its tensors.

    With `as_is`, its own quantization is lifted out of the graph.
    """
    source = resolve(source)
    name, description = name or label(source), describe(source)
    if description.nbytes > _LARGEST_MODEL:
        raise OperationError(
            f"{name} holds {description.nbytes:,} bytes, and at most 2 GiB can be compiled; "
            "split it with onnx.utils.extract_model"
        )
    for port in (*description.inputs, *description.outputs):
        if port.dtype.isbuiltin == 2:  # one of ml_dtypes'
            raise OperationError(
                f"{name} has the port {port.name!r} of type {port.dtype}, which the device cannot "
                "exchange; export it with float32 or float16 inputs and outputs"
            )
    model = _upgrade(read_onnx(source, external_data=True), name)
    if model.graph.sparse_initializer:
        raise OperationError(f"{name} has sparse weights; export it with dense ones")
    _freeze_weights(model)
    _name_nodes(model.graph.node)
    originals = [(n.name, n.op_type, list(n.output)) for n in model.graph.node]
    _widen_float16(model.graph)
    model = _simplify(model, name)
    if _has_constant_work(model.graph):  # functions are inlined only after the folding
        model = _simplify(model, name)
    _freeze_weights(model)
    graph = model.graph
    flatten(graph)
    _restore_names(graph, {out: node for node, _, outputs in originals for out in outputs})
    grids, weights = {}, {}
    if as_is:
        originals += [(node.name, node.op_type, []) for node in graph.node]
        weights = qdq.lift_weights(model, lambda part: _open(part, name, _plain_options()))
        grids = qdq.lift_activations(graph)
    _infer_types(model, name)
    kept = {node.name for node in graph.node}
    gone = {node: op for node, op, _ in originals if node not in kept and op != "Constant"}
    guards = find_guards(graph.node, [value.name for value in graph.output])
    guarded = dict(zip((node.name for node in graph.node), guards, strict=True))
    return Network(model, name, description, list(gone.items()), guarded, grids, weights)


def is_quantized(model: onnx.ModelProto) -> bool:
    nodes = (node for graph in graphs(model) for node in graph.node)
    return any(operators.QUANTIZED.search(node.op_type) for node in nodes)


def _plain_options() -> Any:
    return session_options(1, optimize=False)


def _upgrade(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version < _OLDEST_OPSET:
            try:
                return version_converter.convert_version(model, _OLDEST_OPSET)
            except Exception as error:  # the converter's C++ errors arrive under several types
                raise OperationError(
                    f"{name} has opset {opset.version} and cannot be converted to opset "
                    f"{_OLDEST_OPSET} ({str(error).strip()}); export it with a newer opset"
                ) from error
    return model


def _freeze_weights(model: onnx.ModelProto) -> None:
    """Old exporters list the weights among the inputs, which keeps them from being constants."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in weights:
            del graph.input[index]
    model.ir_version = max(model.ir_version, 4)


def _has_constant_work(graph: onnx.GraphProto) -> bool:
    constants = {tensor.name for tensor in graph.initializer}
    return any(n.op_type == "Cast" and n.input[0] in constants for n in graph.node)


def _name_nodes(nodes: Iterable[onnx.NodeProto]) -> None:
    """Call a node that has no name, or another's, after its first output."""
    taken: set[str] = set()
    for node in nodes:
        if not node.name or node.name in taken:
            node.name = next(iter(writes([node])), node.op_type)
        while node.name in taken:
            node.name += "'"
        taken.add(node.name)


def _restore_names(graph: onnx.GraphProto, writers: dict[str, str]) -> None:
    """Name the operators that ONNX Runtime wrote after the user's that they stand for."""
    free = set(writers.values()) - {node.name for node in graph.node}
    originals = set(writers.values())
    parts: dict[str, str] = {}  # new tensors, and the operator that each lies within
    for node in reversed(graph.node):
        original = writers.get(node.output[0]) or parts.get(node.output[0])
        if node.name not in originals and original:
            node.name = original if original in free else f"{original}/{node.op_type}"
            free.discard(original)
            parts.update(dict.fromkeys(node.input, original))
    _name_nodes(graph.node)


def _widen_float16(main: onnx.GraphProto) -> None:
    """Make a float16 model a float32 one with the same ports, to have something to compare with."""
    half = TensorProto.FLOAT16
    inputs, outputs = (
        [value.name for value in ports if value.type.tensor_type.elem_type == half]
        for ports in (main.input, main.output)
    )
    passed_on = set(outputs) - set(writes(main.node))
    inner = {name: f"{name}@float32" for name in (*inputs, *outputs)}
    for graph in all_graphs(main):
        # Declared shapes are often stale, and inference brings back the right ones.
        del graph.value_info[:]
        tensors = list(graph.initializer)
        for tensor in tensors:
            tensor.name = inner.get(tensor.name, tensor.name)
        for node in graph.node:
            node.input[:] = [inner.get(name, name) for name in node.input]
            node.output[:] = [inner.get(name, name) for name in node.output]
            for item in node.attribute:
                tensors.append(item.t)
                if item.name in ("to", "dtype", "output_dtype") and item.i == half:
                    item.i = TensorProto.FLOAT
        for tensor in tensors:
            if tensor.data_type == half:
                wide = numpy_helper.to_array(tensor).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
        for value in () if graph is main else (*graph.input, *graph.output):
            value.name = inner.get(value.name, value.name)
            if value.type.tensor_type.elem_type == half:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    for name in inputs:
        cast = helper.make_node("Cast", [name], [inner[name]], inner[name], to=TensorProto.FLOAT)
        main.node.insert(0, cast)
    for name in outputs:
        if not (name in passed_on and name in inputs):
            main.node.append(helper.make_node("Cast", [inner[name]], [name], f"{name}@16", to=half))


def _infer_types(model: onnx.ModelProto, name: str) -> None:
    """Fill in `value_info`. ONNX Runtime does it, since it also knows its own operators."""
    probe = empty_like(model)
    probe.graph.node.extend(model.graph.node)
    probe.graph.input.extend(model.graph.input)
    probe.graph.output.extend(untyped(output) for output in writes(model.graph.node))
    for tensor in model.graph.initializer:
        if np.prod(tensor.dims) <= 1024:  # may be a shape, whose values inference reads
            probe.graph.initializer.append(tensor)
        else:
            stand_in = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            probe.graph.input.append(stand_in)
    del model.graph.value_info[:]
    if probe.graph.output:
        session = _open(probe, name, _plain_options())
        for output, (text, shape) in zip(session.output_names, session.output_types(), strict=True):
            model.graph.value_info.append(helper.make_value_info(output, _type(text, shape)))


def _type(text: str, shape: Sequence[int | str | None] = ()) -> onnx.TypeProto:
    """Parse a type such as "seq(map(int64,tensor(float)))"."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(_type(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(_type(inner))
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _type(value))
    return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), shape or None)


def _simplify(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """The model after ONNX Runtime's basic passes, sorted and with its functions inlined."""
    options = session_options(1, optimize="basic")
    with tempfile.TemporaryDirectory(prefix="dflow-") as folder:
        options.optimized_model_filepath = path = os.path.join(folder, "model.onnx")
        _open(model, name, options).close()
        return onnx.load_model(path, load_external_data=False)


def _open(model: onnx.ModelProto, name: str, options: Any) -> Session:
    options.add_session_config_entry("session.disable_prepacking", "1")  # it will never run
    try:
        return open_session(
            model.SerializeToString(),
            options=options,
            disabled_optimizers=_UNWANTED_OPTIMIZERS,
            name=name,
        )
    except GraphError as error:
        raise OperationError(f"compilation failed: {error}") from error
