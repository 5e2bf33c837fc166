"""Reads the nodes that a graph's outputs depend on into plain data."""

from collections.abc import Sequence
from typing import NamedTuple

from dflow.errors import GraphError
from dflow.graph.nodes import FlowData, FlowNode, FlowOutput, Mapping, SidePort
from dflow.graph.session import Names
from dflow.plan.batches import CountBatch, TimeBatch
from dflow.plan.nodes import (
    GRAPH_INPUT,
    Node,
    Port,
    QueueAttributes,
    StartError,
    UdfBody,
    Wire,
)


class Parts(NamedTuple):
    """Each in the order in which they were made."""

    inputs: list[FlowData]
    nodes: list[FlowNode]


def find_parts(outputs: Sequence[FlowOutput]) -> Parts:
    inputs: set[FlowData] = set()
    nodes = {output.node for output in outputs}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if not node._inputs:
            raise GraphError(f"node {node.name!r} has no input, so nothing would ever start it")
        for number, source in enumerate(node._inputs):
            port = source.port if isinstance(source, SidePort) else source
            if port is None and source is not None:
                raise GraphError(
                    f"node {node.name!r}: input {number} is a df.previous that nothing feeds; call "
                    "its connect(port) before you build the graph"
                )
            if port is None:
                raise GraphError(
                    f"node {node.name!r}: input {number} is not wired; call the node, or each of "
                    "its methods, with a port for every input"
                )
            if isinstance(port, FlowData):
                inputs.add(port)
            elif port.node not in nodes:
                nodes.add(port.node)
                pending.append(port.node)
    return Parts(sorted(inputs, key=_serial), sorted(nodes, key=_serial))


def _serial(part: FlowData | FlowNode) -> int:
    return part._serial


def read_nodes(
    parts: Parts, outputs: Sequence[FlowOutput]
) -> tuple[tuple[Node, ...], tuple[Port, ...]]:
    """The plan's nodes and outputs. Their ports are numbered as their process points' are."""
    numbers = {part: i for group in parts for i, part in enumerate(group)}
    orders = {node: _order(node, "output", node._output_map) for node in parts.nodes}

    def port(source: FlowData | FlowOutput) -> Port:
        if isinstance(source, FlowData):
            return Port(GRAPH_INPUT, numbers[source])
        if source.index not in range(source.node.output_num):
            raise GraphError(f"node {source.node.name!r} has no output {source.index}")
        return Port(numbers[source.node], orders[source.node][source.index])

    def wire(node: FlowNode, number: int) -> Wire:
        source = node._inputs[number]
        assert source is not None
        if isinstance(source, SidePort):
            assert source.port is not None
            return Wire(port(source.port), source._how())
        return Wire(port(source), None, _batch(node, number))

    nodes = []
    for node, name in zip(parts.nodes, unique_names(parts.nodes), strict=True):
        if len(node._points) != 1:
            raise StartError(
                f"node {name!r} has {len(node._points)} process points; give it exactly one, "
                "with add_process_point"
            )
        try:
            body, functions = node._points[0]._describe(node)
        except GraphError as error:
            raise type(error)(f"node {name!r}: {error.message}") from error.__cause__
        functions = tuple(f if f.inputs else f._replace(stream_input=True) for f in functions)
        order = _order(node, "input", node._input_map)
        wires = tuple(wire(node, order.index(i)) for i in range(node.input_num))
        nodes.append(
            Node(name, body, functions, wires, node.output_num, node._options, _queues(node))
        )
    _check_closures(nodes)
    return tuple(nodes), tuple(map(port, outputs))


def unique_names(nodes: Sequence[FlowNode]) -> list[str]:
    """The first node of each name keeps it, and no numbered name takes one that was given."""
    names = Names()
    firsts = [names.take_exactly(node.name) for node in nodes]
    return [
        n.name if first else names.take(n.name, "") for n, first in zip(nodes, firsts, strict=True)
    ]


def _order(node: FlowNode, side: str, mappings: dict[int, list[Mapping]]) -> list[int]:
    """The process point's port for each of the node's."""
    count = node.input_num if side == "input" else node.output_num
    if not mappings:
        return list(range(count))
    every = [mapping for port in sorted(mappings) for mapping in mappings[port]]
    order = [mapping.port for mapping in every]
    if any(mapping.point not in node._points for mapping in every):
        problem = "to a process point that it does not hold; call add_process_point"
    elif len(mappings) < count:
        problem = f"{sorted(mappings)} only; map all {count} or none"
    elif len(order) != count or set(order) != set(range(count)):
        problem = f"to {order}; map each to a different one of 0 to {count - 1}"
    else:
        return order
    raise StartError(f"node {node.name!r} maps its {side}s {problem}")


def _batch(node: FlowNode, number: int) -> CountBatch | TimeBatch | None:
    batches = [batch for mapping in node._input_map.get(number, ()) for batch in mapping.batches]
    if isinstance(node._options.batch, CountBatch | TimeBatch):
        batches.append(node._options.batch)
    if len(batches) > 1:
        kinds = " and ".join(type(batch).__name__ for batch in batches)
        raise StartError(f"node {node.name!r}: input {number} has {kinds}; it takes one batch")
    return batches[0] if batches else None


def _queues(node: FlowNode) -> QueueAttributes:
    enabled = node._attributes.get("_flow_attr", True)
    depth = node._attributes.get("_flow_attr_depth")
    policy = node._attributes.get("_flow_attr_enqueue_policy", "FIFO")
    if not isinstance(enabled, bool):
        problem = f"_flow_attr must be a bool, not {enabled!r}"
    elif not enabled:
        return QueueAttributes()
    elif depth is not None and (type(depth) is not int or not 0 < depth < 2**31):
        problem = f"_flow_attr_depth must be an int from 1 up, not {depth!r}"
    elif policy not in ("FIFO", "OVERWRITE"):
        problem = f"_flow_attr_enqueue_policy must be 'FIFO' or 'OVERWRITE', not {policy!r}"
    else:
        return QueueAttributes(depth, policy == "OVERWRITE")
    raise StartError(f"node {node.name!r}: {problem}")


def _check_closures(nodes: Sequence[Node]) -> None:
    owners: dict[str, str] = {}
    for node in nodes:
        for key in node.body.closures if isinstance(node.body, UdfBody) else ():
            if owners.setdefault(key, node.name) != node.name:
                raise StartError(
                    f"nodes {owners[key]!r} and {node.name!r} both have a closure {key!r}; "
                    "a key must be unique in its graph"
                )
