"""A model as the compiler sees it: operators in order, and the type of every tensor."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dflow.device.whole_model.precision import Grid
from dflow.models import Description


class TensorType(NamedTuple):
    element: int  # a TensorProto data type; 0 for a sequence, a map or an unknown type
    shape: tuple[int | None, ...] | None


class GivenWeight(NamedTuple):
    """How a quantized model stores a constant."""

    bits: int
    scales: int  # 0 if one serves all


class Branch(NamedTuple):
    """One side of the If named `choice`."""

    choice: str
    condition: str
    value: bool


#: The branches that a node lies in, the outermost first.
Guard: TypeAlias = tuple[Branch, ...]


class Network:
    """A float32 model whose nodes are sorted and have unique names.

    `name` is how errors call it, and `simplified` lists the user's operators that it no longer has.
    The graph is flat, with `guards` by node name (see `branches`). `grids` and `given_weights` are
    the model's own quantization, if that was lifted (see `qdq`).
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        name: str,
        description: Description,
        simplified: Sequence[tuple[str, str]],
        guards: Mapping[str, Guard],
        grids: Mapping[str, Grid],
        given_weights: Mapping[str, GivenWeight],
    ) -> None:
        graph = model.graph
        self.model = model
        self.name = name
        self.inputs = description.inputs
        self.outputs = description.outputs
        self.dynamically_quantized = description.dynamically_quantized
        self.simplified = tuple(simplified)
        self.guards = guards
        self.grids = grids
        self.given_weights = given_weights
        self.nodes = list(graph.node)
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.values = {v.name: v for v in (*graph.output, *graph.value_info, *graph.input)}
        self.output_names = [value.name for value in graph.output]
        self.types = {name: _type(value) for name, value in self.values.items()}
        for key, tensor in self.constants.items():
            self.types[key] = TensorType(tensor.data_type, tuple(tensor.dims))
        self.consumers: dict[str, list[NodeProto]] = {key: [] for key in self.types}
        for node in self.nodes:
            for key in reads([node]):
                self.consumers[key].append(node)

    @property
    def is_fixed(self) -> bool:
        """Whether every run makes the same tensors, with shapes that are known."""
        shapes = (shape for element, shape in self.types.values() if element)
        return all(s is not None and None not in s for s in shapes) and not any(
            self.guards.values()
        )

    def is_float(self, name: str) -> bool:
        return bool(name) and self.types[name].element == TensorProto.FLOAT

    def array(self, name: str) -> NDArray[Any]:
        """The values of a constant."""
        return numpy_helper.to_array(self.constants[name])

    def scalar(self, name: str) -> float | None:
        """The value of a float constant that has just one."""
        if name in self.constants and self.is_float(name) and set(self.constants[name].dims) <= {1}:
            return float(self.array(name).item())
        return None

    def assemble(
        self,
        nodes: Sequence[NodeProto],
        constants: dict[str, NDArray[Any]],
    ) -> onnx.ModelProto:
        """A model of `nodes`, with this network's ports and the constants that they read.

        Those that the network lacks are taken out of `constants`, to spare memory.
        """
        model = empty_like(self.model)
        graph = model.graph
        graph.node.extend(nodes)
        graph.input.extend(self.model.graph.input)
        graph.output.extend(self.model.graph.output)
        for name in dict.fromkeys([*reads(nodes), *self.output_names]):
            if name in self.constants:
                graph.initializer.append(self.constants[name])
            elif name in constants:
                graph.initializer.append(numpy_helper.from_array(constants.pop(name), name))
        return model


def empty_like(model: onnx.ModelProto) -> onnx.ModelProto:
    return helper.make_model(
        onnx.GraphProto(name="main"),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
        functions=model.functions,
    )


def untyped(name: str) -> onnx.ValueInfoProto:
    """An output whose type ONNX Runtime works out."""
    return helper.make_empty_tensor_value_info(name)


def copied(node: NodeProto) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    return copy


def rename(main: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Rename tensors throughout a graph and its bodies."""
    for graph in all_graphs(main):
        for each in (*graph.initializer, *graph.output):
            each.name = names.get(each.name, each.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(found, default)


def bodies(node: NodeProto) -> Iterator[onnx.GraphProto]:
    """The branches of an If, or the body of a Loop or Scan."""
    for item in node.attribute:
        if item.HasField("g"):
            yield item.g
        yield from item.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def reads(nodes: Iterable[NodeProto]) -> list[str]:
    """The tensors that sorted `nodes` and their bodies take from elsewhere, in order."""
    needed: dict[str, None] = {}
    made = {""}
    for node in nodes:
        names = list(node.input)
        for body in bodies(node):
            own = {value.name for value in body.input} | {t.name for t in body.initializer}
            own.update(writes(body.node))
            used = [*reads(body.node), *(value.name for value in body.output)]
            names += [name for name in used if name not in own]
        needed.update((name, None) for name in names if name not in made)
        made.update(node.output)
    return list(needed)


def writes(nodes: Iterable[NodeProto]) -> list[str]:
    return [name for node in nodes for name in node.output if name]


def defined(graph: onnx.GraphProto) -> list[str]:
    return [*writes(graph.node), *(each.name for each in (*graph.initializer, *graph.input))]


def last_uses(layers: Sequence[Iterable[str]]) -> dict[int, list[str]]:
    """For each layer, given as the tensors that it touches, those that no later one does."""
    last = {name: index for index, names in enumerate(layers) for name in names}
    ends = defaultdict(list)
    for name, index in last.items():
        ends[index].append(name)
    return ends


def _type(value: onnx.ValueInfoProto) -> TensorType:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return TensorType(tensor.elem_type, None)
    sizes = (
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None
        for axis in tensor.shape.dim
    )
    return TensorType(tensor.elem_type, tuple(sizes))
