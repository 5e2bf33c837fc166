"""Writes a planned model as standard ONNX: integer weights, and QDQ pairs around its layers."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, version_converter

from dflow.device.errors import OperationError
from dflow.device.whole_model.network import all_graphs, defined, empty_like, rename
from dflow.device.whole_model.numerics import MICROSOFT, Rewriter, on_npu, unrounded
from dflow.device.whole_model.planning import Plan
from dflow.device.whole_model.weights import Levels, Stored

_PAIR = ("QuantizeLinear", "DequantizeLinear")
_LARGEST_COPIED = 1024  # values of a constant that the converter may need to read


def qdq_model(plan: Plan) -> onnx.ModelProto:
    network, writer = plan.assignment.network, _Writer(plan)
    nodes = writer.model_nodes()
    types = {values.dtype.name for values in writer.constants.values()}
    model = network.assemble(nodes, writer.constants)
    # The first opsets in which DequantizeLinear has these types, and an axis.
    opset = 21 if types & {"uint16", "int4"} else 13 if types & {"uint8", "int8"} else 0
    for value in network.values.values():  # the converter cannot infer through another domain
        for name in (value.name, on_npu(value.name), unrounded(value.name)):
            model.graph.value_info.add(name=name, type=value.type)
    model = _at_opset(model, opset, network.name)
    _plain_names(model.graph)
    domains = {""}
    for graph in all_graphs(model.graph):
        del graph.value_info[:]
        for node in graph.node:
            if node.op_type in _PAIR and not node.name:
                node.domain = ""
                node.name = f"{node.output[0]}/{node.op_type}"
            domains.add(node.domain)
    used = [each for each in model.opset_import if each.domain in domains or model.functions]
    used = [helper.make_opsetid(each.domain, each.version) for each in used]
    del model.opset_import[:]
    model.opset_import.extend(used)
    model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(used, True))
    model.metadata_props.extend(network.model.metadata_props)
    model.producer_name = "dflow"
    return model


def _plain_names(main: onnx.GraphProto) -> None:
    """The compiler marks its own tensors with "@", so a file that it may read must have none."""
    names = dict.fromkeys(name for graph in all_graphs(main) for name in defined(graph))
    ports, plain = {value.name for value in (*main.input, *main.output)}, {}
    for name in [name for name in names if "@" in name and name not in ports]:
        plain[name] = name.replace("@", "/")
        while plain[name] in names:
            plain[name] += "_"
        names[plain[name]] = None
    rename(main, plain)


def _at_opset(model: onnx.ModelProto, opset: int, name: str) -> onnx.ModelProto:
    (own,) = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    if own >= opset:
        return model
    outline, weights = empty_like(model), []
    for part in ("node", "input", "output", "value_info"):
        getattr(outline.graph, part).extend(getattr(model.graph, part))
    for tensor in model.graph.initializer:
        if np.prod(tensor.dims) <= _LARGEST_COPIED and tensor.data_type != TensorProto.INT4:
            outline.graph.initializer.append(tensor)
        else:
            weights.append(tensor)
            stand_in = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            outline.graph.input.append(stand_in)
    try:
        converted = version_converter.convert_version(outline, opset)
    except Exception as error:  # the converter's C++ errors arrive under several types
        raise OperationError(
            f"{name} has opset {own}, and cannot be converted to the opset {opset} that its "
            f"encodings need ({str(error).strip()}); export the float model with that opset"
        ) from error
    for part in ("input", "output"):
        del getattr(converted.graph, part)[:]
        getattr(converted.graph, part).extend(getattr(model.graph, part))
    converted.graph.initializer.extend(weights)
    return converted


class _Writer(Rewriter):
    """Keeps weights in their stored types, and also rounds what is only moved: that changes no
    value, but tells a chip's compiler that the move is one of integers."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.assignment, plan.grids)
        self.results.update(self.grids.keys() - plan.grids.keys())

    def provide(self, stored: Stored) -> list[NodeProto]:
        name = stored.name
        if f"{name}@stored" in self.constants:
            return []
        made = stored.make()
        if not isinstance(made, Levels):
            halves = self.constant(f"{name}@stored", made)
            return [helper.make_node("Cast", [halves], [name], to=TensorProto.FLOAT)]
        values, scale, zero_point, axis = made
        if stored.weight.bits == 4:
            int4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
            values, zero_point = values.astype(int4), zero_point.astype(int4)
        elif values.dtype == np.int8:
            # ONNX Runtime's kernels for signed weights saturate on x86 CPUs without VNNI.
            values, zero_point = (a.view(np.uint8) ^ np.uint8(128) for a in (values, zero_point))
        if values.ndim == 2 and axis == 1:
            axis = -1  # with 1, ONNX Runtime picks a kernel that rounds the other factor to 8 bits
        parts = {"stored": values, "scale": scale, "zero": zero_point}
        names = [self.constant(f"{name}@{part}", array) for part, array in parts.items()]
        return [helper.make_node("DequantizeLinear", names, [name], domain=MICROSOFT, axis=axis)]
