"""Batches that a remote instance stacks and splits, because the graph has not seen their arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dflow._core.data import Tensor
from dflow._core.runners import Batcher
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import ModelBody, Node, state_of
from dflow.runtime.hosts.remote.situations import Situation

Items = list[tuple[Any, ...]]


def batched(
    node: Node,
    position: int,
    function: Callable[..., Any],
    situation: Situation,
    outgoing: Callable[[Any], Any],
) -> Callable[[Items], list[Any]]:
    """`function` as a Batcher, but for items of any shapes. Each result goes through `outgoing`."""
    batch = node.options.batch
    assert isinstance(batch, DynamicBatch)
    converters = node.body.converters if isinstance(node.body, ModelBody) else None
    axes = tuple(state.axis for state in state_of(node))
    outputs = len(node.functions[position].outputs) + len(axes)
    batcher = Batcher(function, outputs, batch, converters, axes)

    def call(items: Items) -> list[Any]:
        groups: dict[object, list[int]] = {}
        for row, item in enumerate(items):
            inputs = item[: len(item) - len(axes)]
            signature = tuple(_signature(value, batch.pad is not None) for value in inputs)
            groups.setdefault(signature, []).append(row)
        results: dict[int, Any] = {}
        for rows in groups.values():
            part = situation.call_for_rows(rows, batcher, [items[row] for row in rows])
            results.update(zip(rows, part, strict=True))
        return [outgoing(results[row]) for row in range(len(items))]

    return call


def _signature(value: object, padded: bool) -> object:
    if not isinstance(value, np.ndarray | Tensor):
        return None
    shape = tuple(value.shape)
    return type(value) is Tensor, value.dtype.type, len(shape), shape[1:] if padded else shape
