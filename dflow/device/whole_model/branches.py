"""Takes the branches of an If into the main graph and back, so that they can be placed and timed.

In a flat graph an If only chooses between tensors that other nodes make. Each of those nodes has a
guard: the branches that must be taken for it to run. Guards follow from what reads a node's
results, so nodes can be added to a flat graph with no thought of them.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import NodeProto, helper

from dflow.device.whole_model.network import (
    Branch,
    Guard,
    all_graphs,
    attribute,
    copied,
    defined,
    reads,
    rename,
    writes,
)


def is_choice(node: NodeProto) -> bool:
    return node.op_type == "If" and node.domain in ("", "ai.onnx")


def sides(node: NodeProto) -> Iterator[tuple[Branch, onnx.GraphProto]]:
    for value, name in (True, "then_branch"), (False, "else_branch"):
        yield Branch(node.name, node.input[0], value), attribute(node, name)


def is_taken(guard: Guard, values: Mapping[str, Any]) -> bool:
    """`values` must hold the conditions that have been computed."""
    return all(bool(values[branch.condition].item()) == branch.value for branch in guard)


def flatten(main: onnx.GraphProto) -> None:
    uses = Counter(name for graph in all_graphs(main) for name in defined(graph))
    serials = itertools.count()

    def hoist(graph: onnx.GraphProto) -> None:
        if not any(map(is_choice, graph.node)):
            return
        nodes: list[NodeProto] = []
        for node in graph.node:
            for _, body in sides(node) if is_choice(node) else ():
                hoist(body)
                serial = next(serials)
                rename(body, {n: f"{n}#{serial}" for n in defined(body) if uses[n] > 1})
                nodes += map(copied, _needed(body.node, [value.name for value in body.output]))
                graph.initializer.extend(body.initializer)
                del body.node[:], body.initializer[:], body.value_info[:]
                for index, value in enumerate(body.output):
                    chosen = f"{value.name}#{serial}.{index}"
                    body.node.append(helper.make_node("Identity", [value.name], [chosen]))
                    value.name = chosen
            nodes.append(copied(node))
        del graph.node[:]
        graph.node.extend(nodes)

    hoist(main)


def find_guards(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[Guard]:
    """The guard of each node of a flat graph."""
    if not any(map(is_choice, nodes)):
        return [()] * len(nodes)
    position = {name: index for index, node in enumerate(nodes) for name in node.output}
    readers: dict[str, list[Guard]] = defaultdict(list, {name: [()] for name in outputs})
    guards: list[Guard] = []
    for index, node in reversed(list(enumerate(nodes))):
        shared = []
        for level in zip(*(g for name in writes([node]) for g in readers[name]), strict=False):
            if len(set(level)) > 1 or position.get(level[0].condition, -1) >= index:
                break
            shared.append(level[0])
        guard = tuple(shared)
        guards.append(guard)
        for name in node.input if is_choice(node) else reads([node]):
            readers[name].append(guard)
        for branch, body in sides(node) if is_choice(node) else ():
            for name in reads(body.node):
                readers[name].append((*guard, branch))
    return guards[::-1]


def nest(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes of a flat graph, with each in its branch again."""
    scopes: dict[Guard, list[NodeProto]] = defaultdict(list)
    for node, guard in zip(nodes, find_guards(nodes, outputs), strict=True):
        if is_choice(node):
            node = copied(node)
            for branch, body in sides(node):
                inner = [*scopes[(*guard, branch)], *map(copied, body.node)]
                del body.node[:]
                body.node.extend(inner)
        scopes[guard].append(node)
    return scopes[()]


def deciding_inputs(nodes: Sequence[NodeProto], inputs: Iterable[str]) -> list[str]:
    """Those of the `inputs` whose values, and not just shapes, choose a branch."""
    needed = {node.input[0] for node in nodes if is_choice(node)}
    for node in reversed(nodes):
        if needed.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            needed.update(reads([node]))
    return [name for name in inputs if name in needed]


def _needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """A node that nothing reads would have no guard, and run when it must not."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(reads([node]))
            kept.append(node)
    return kept[::-1]
