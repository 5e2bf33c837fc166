"""Batches that a remote instance stacks and splits, because the graph has not seen their arrays."""

from collections.abc import Callable
from typing import Any

from dflow.plan.nodes import Node
from dflow.runtime.hosts.remote.situations import Situation
from dflow.runtime.instances.batchers import batchers

Items = list[tuple[Any, ...]]


def batched(
    node: Node,
    position: int,
    function: Callable[..., Any],
    situation: Situation,
    outgoing: Callable[[Any], Any],
) -> Callable[[Items], list[Any]]:
    """`function` as a Batcher, but for items of any shapes. Each result goes through `outgoing`."""
    batcher = batchers(node, node.functions[position])(function)

    def call(items: Items) -> list[Any]:
        results: dict[int, Any] = {}
        while rows := [row for row in range(len(items)) if row not in results]:
            alike = batcher.rows_with_first([items[row] for row in rows])
            rows = rows if alike is None else [rows[index] for index in alike]
            part = situation.call_for_rows(rows, batcher, [items[row] for row in rows])
            results.update(zip(rows, part, strict=True))
        return [outgoing(results[row]) for row in range(len(items))]

    return call
