"""Gives an ONNX model other inputs or outputs than it declares."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dflow.errors import GraphError
from dflow.models.load_options import LoadOptions
from dflow.models.onnx_model import Model
from dflow.models.ports import Port, warn_of_rounding
from dflow.models.settings import Settings
from dflow.models.source import check_fits_in_bytes, describe, graphs, read_onnx

if TYPE_CHECKING:
    import onnx


def load_onnx(path: str, options: LoadOptions, threads: int | None, settings: Settings) -> Model:
    description = describe(path)
    inputs = options.inputs(description.inputs)
    if not options.output_names and tuple(inputs) == description.inputs:
        return Model(path, threads=threads, settings=settings)
    check_fits_in_bytes(path, description.nbytes, "rewritten", "export it with the ports you need")
    model = read_onnx(path, external_data=True)
    if options.output_names:
        _choose_outputs(model.graph, options)
    return with_inputs(model, inputs, options.model, threads, settings)


def with_inputs(
    model: "onnx.ModelProto",
    inputs: Sequence[Port],
    name: str,
    threads: int | None,
    settings: Settings,
) -> Model:
    """Open `model` with exactly these inputs.

    A new type is carried through the graph, so that a float Add given int32 adds and gives int32.
    If the graph cannot take it, as with float weights, the input is cast to the declared type.
    """
    try:
        return Model(
            _rewrite(model, inputs, cast=False), threads=threads, name=name, settings=settings
        )
    except GraphError:
        casting = Model(
            _rewrite(model, inputs, cast=True), threads=threads, name=name, settings=settings
        )
    warn_of_rounding(name, inputs, describe(model.SerializeToString()).inputs)
    return casting


def _rewrite(original: "onnx.ModelProto", inputs: Sequence[Port], *, cast: bool) -> bytes:
    import onnx
    from onnx import helper

    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    declared = {value.name: value for value in original.graph.input}
    _forget_inferred_types(model, keep_element_types=cast)
    del graph.input[:]
    for port in inputs:
        if port.optional or not port.is_tensor:
            graph.input.append(declared[port.name])
            continue
        wanted = helper.np_dtype_to_tensor_dtype(port.dtype)
        graph.input.append(helper.make_tensor_value_info(port.name, wanted, port.shape))
        own = declared[port.name].type.tensor_type.elem_type if port.name in declared else wanted
        if cast and own != wanted:
            inner = f"{port.name}/as_declared"
            for node in (node for body in graphs(model) for node in body.node):
                node.input[:] = [inner if used == port.name else used for used in node.input]
            graph.node.insert(0, helper.make_node("Cast", [port.name], [inner], to=own))
    weights = {tensor.name for tensor in graph.initializer}
    graph.input.extend(value for name, value in declared.items() if name in weights)
    model = onnx.shape_inference.infer_shapes(model)
    # What inference cannot follow, such as a vendor's operator, keeps its declared type.
    for value, before in zip(model.graph.output, original.graph.output, strict=True):
        if before.type.HasField("tensor_type") and not value.type.tensor_type.elem_type:
            value.type.tensor_type.elem_type = before.type.tensor_type.elem_type
    content: bytes = model.SerializeToString()
    return content


def _forget_inferred_types(model: "onnx.ModelProto", *, keep_element_types: bool) -> None:
    for graph in graphs(model):
        del graph.value_info[:]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
                if not keep_element_types:
                    value.ClearField("type")


def _choose_outputs(graph: "onnx.GraphProto", options: LoadOptions) -> None:
    """Make the outputs those of `out_nodes`: tensors' names, or "node:index"."""
    tensors = {name: name for node in graph.node for name in node.output}
    for node in graph.node:
        for index, name in enumerate(node.output):
            tensors.setdefault(f"{node.name}:{index}", name)
    chosen = [tensors[options.pick("out_nodes", name, tensors)] for name in options.output_names]
    del graph.output[:]
    for name in chosen:
        graph.output.add(name=name)
