"""Describes a plan for its pictures and for the profiler."""

from typing import Any

from dflow.plan.batches import DynamicBatch
from dflow.plan.chunks import ChunkBody, TimeWindowBody
from dflow.plan.nodes import (
    GRAPH_INPUT,
    GatherBody,
    GraphBody,
    ModelBody,
    Node,
    Plan,
    Port,
    WindowBody,
    Wire,
    is_async,
    runs_in_c,
    state_of,
)
from dflow.plan.sides import name_of
from dflow.profiler.advice import Traits
from dflow.profiler.outline import Arrow, Box, Outline


def outline(plan: Plan) -> Outline:
    """The boxes are the inputs, the nodes and the outputs, in that order."""
    boxes = [Box(each.name, "input") for each in plan.inputs]
    boxes += [Box(node.name, "node", ", ".join(_details(node))) for node in plan.nodes]
    arrows = [
        _arrow(plan, wire, len(plan.inputs) + index)
        for index, node in enumerate(plan.nodes)
        for wire in node.inputs
    ]
    for number, port in enumerate(plan.outputs):
        arrows.append(_arrow(plan, Wire(port), len(boxes)))
        boxes.append(Box(f"output {number}", "output"))
    return Outline(plan.name, tuple(boxes), tuple(arrows))


def traits(node: Node) -> Traits:
    is_batched = isinstance(node.options.batch, DynamicBatch)
    is_remote = node.options.run_on in ("process", "ray")
    is_timed = node.options.call_timeout is not None
    return Traits(node.name, _kind(node), node.instances, is_batched, is_remote, is_timed)


def _kind(node: Node) -> Any:
    body = node.body
    if isinstance(body, ModelBody):
        return "model" if body.weight else "device model"
    if isinstance(body, WindowBody | GatherBody):
        return "window"
    if isinstance(body, GraphBody):
        return "graph"
    if is_async(node):
        return "async"
    return "native" if runs_in_c(body) else "function"


def _details(node: Node) -> list[str]:
    body, options = node.body, node.options
    details = []
    if isinstance(body, ChunkBody):
        details.append(f"lists of {body.size}")
    elif isinstance(body, TimeWindowBody):
        details.append(f"time spans of {body.size}, hop {body.hop}")
    elif isinstance(body, WindowBody):
        details.append(f"window of {body.size}, hop {body.hop}")
    elif isinstance(body, GatherBody):
        details.append("gather")
    elif _kind(node) != "function":
        details.append(_kind(node))
    if any(function.yields for function in node.functions):
        details.append("generator")
    if any(function.stream_input for function in node.functions):
        details.append("stream input")
    if isinstance(options.batch, DynamicBatch):
        details.append(f"batches of {options.batch.max_size}")
    if options.per_stream or state_of(node):
        details.append("per stream" if options.per_stream else "with state")
    if node.instances > 1:
        details.append(f"{node.instances} replicas")
    if options.run_on != "pool":
        details.append(f"on {options.run_on}")
    if options.call_timeout:
        details.append(f"{options.call_timeout:g} s a call")
    if options.retry:
        details.append(f"{options.retry.attempts} attempts")
    if options.max_age:
        details.append(f"up to {options.max_age:g} s old")
    if options.depth is not None:
        details.append(f"depth {options.depth}")
    if options.on_full not in (None, "block"):
        details.append(f"{options.on_full}")
    return details


def _arrow(plan: Plan, wire: Wire, target: int) -> Arrow:
    source: Port = wire.source
    labels = []
    if source.node != GRAPH_INPUT and plan.nodes[source.node].outputs > 1:
        labels.append(f"[{source.number}]")
    if wire.side is not None:
        labels.append(name_of(wire.side))
    if wire.batch is not None:
        labels.append(type(wire.batch).__name__)
    box = source.number if source.node == GRAPH_INPUT else len(plan.inputs) + source.node
    return Arrow(box, target, " ".join(labels), wire.side is not None)
