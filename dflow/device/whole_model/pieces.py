"""Runs a few nodes of a model by themselves."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from dflow.device.whole_model.branches import is_choice, is_taken, sides
from dflow.device.whole_model.network import Network, empty_like, reads, untyped
from dflow.models import open_session, session_options

Values: TypeAlias = dict[str, Any]

_SMALL = 1024  # values


class Piece:
    """Hundreds are open at once, so none keeps spare memory or a copy of its weights.

    `weights` holds the constants that the network lacks. Pieces add the network's large ones to
    it, and so share them. An input such as "x@npu" has the type of "x".
    """

    def __init__(
        self,
        network: Network,
        nodes: Sequence[onnx.NodeProto],
        outputs: Iterable[str],
        weights: dict[str, NDArray[Any]],
        threads: int | None,
    ) -> None:
        model = empty_like(network.model)
        graph = model.graph
        graph.node.extend(nodes)
        graph.output.extend(map(untyped, outputs))
        self.input_names: list[str] = []
        self._weights: Values = {}
        for name in reads(nodes):
            if name in network.constants and name not in weights:
                tensor = network.constants[name]
                if not network.is_float(name) or math.prod(tensor.dims) <= _SMALL:
                    graph.initializer.append(tensor)
                    continue
                weights[name] = network.array(name)
            if name not in weights:
                known = network.values[name if name in network.values else name.rpartition("@")[0]]
                value = graph.input.add(name=name, type=known.type)
                if network.types[known.name].element:
                    value.type.tensor_type.ClearField("shape")
                self.input_names.append(name)
            elif weights[name].size <= _SMALL:
                graph.initializer.append(numpy_helper.from_array(weights[name], name))
            else:
                self._weights[name] = weights[name]
                graph.input.append(
                    helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
                )
        options = session_options(threads, optimize=False)
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        self._session = open_session(model.SerializeToString(), options=options, name=network.name)

    def run(self, values: Mapping[str, Any]) -> Values:
        results = self._session.run({n: values[n] for n in self.input_names} | self._weights)
        return dict(zip(self._session.output_names, results, strict=True))


class Choice:
    """The If of a flat graph, as a piece. Only the branch that is taken has made its tensors."""

    def __init__(self, network: Network, node: onnx.NodeProto) -> None:
        self.input_names = [name for name in reads([node]) if name not in network.constants]
        self._constants = {n: network.array(n) for n in reads([node]) if n in network.constants}
        self._outputs = list(node.output)
        self._sides = {side: [each.input[0] for each in body.node] for side, body in sides(node)}

    def run(self, values: Mapping[str, Any]) -> Values:
        known = {**self._constants, **values}
        (names,) = (names for side, names in self._sides.items() if is_taken((side,), known))
        return {output: known[name] for output, name in zip(self._outputs, names, strict=True)}


def open_piece(
    network: Network,
    nodes: Sequence[onnx.NodeProto],
    outputs: Iterable[str],
    weights: dict[str, NDArray[Any]],
    threads: int | None = 1,
) -> Piece | Choice:
    if is_choice(nodes[0]):
        return Choice(network, nodes[0])
    return Piece(network, nodes, outputs, weights, threads)
