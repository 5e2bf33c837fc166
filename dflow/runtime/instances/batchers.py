"""Makes what stacks and splits a node's batches, in whichever process that happens."""

from collections.abc import Callable, Mapping
from typing import Any

from dflow._core.runners import Batcher, ModelBatcher
from dflow.plan.axes import ModelAxes
from dflow.plan.batches import DynamicBatch, pad_of_each
from dflow.plan.nodes import Function, ModelBody, Node


def batchers(node: Node, function: Function) -> Callable[[Callable[..., Any]], Batcher]:
    """What makes the Batcher of each instance's function. They share their warnings."""
    from dflow._core.runners.batch_results import Doubts

    body, batch, axes = node.body, node.options.batch, model_axes(node, function)
    assert isinstance(batch, DynamicBatch)
    lengths = length_axes(node, function)
    common = Doubts(node.name), len(function.outputs), batch, _pads(node, function), lengths
    if axes is None or not isinstance(body, ModelBody):
        return lambda target: Batcher(target, *common)
    return lambda target: ModelBatcher(
        target,
        *common,
        axes=axes,
        converters=body.converters,
        state_axes=tuple(each.axis for each in body.state),
        # Only a dict asks for padding on an item's inner axis. Else it must go unnoticed.
        tries_padding=max(lengths) > 0 and not isinstance(batch.pad, Mapping),
    )


def length_axes(node: Node, function: Function) -> tuple[int, ...]:
    """For each input, the axis of its items that is padded, or -1."""
    axes = model_axes(node, function)
    return tuple(
        -1 if pad is None else 0 if axes is None else axes.inputs[port].length
        for port, pad in enumerate(_pads(node, function))
    )


def model_axes(node: Node, function: Function) -> ModelAxes | None:
    if not isinstance(node.body, ModelBody):
        return None
    return node.body.axes or ModelAxes.unknown(len(function.inputs), len(function.outputs))


def _pads(node: Node, function: Function) -> tuple[object, ...]:
    batch, axes = node.options.batch, model_axes(node, function)
    assert isinstance(batch, DynamicBatch)
    names = () if axes is None else [each.name for each in axes.inputs]
    return pad_of_each(batch.pad, len(function.inputs), names)
