"""Finds the values that can go from actor to actor, since the graph need not look at them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dflow.plan.batches import DynamicBatch, has_limits
from dflow.plan.nodes import Node, UdfBody
from dflow.plan.steps import Layout, Step


class Routes(NamedTuple):
    # By function and output: those that only actors read, and whether they share the value.
    forwarded: Mapping[tuple[int, int], bool]
    stacks_batches: bool  # the actor does, since a batch's items or results may pass the graph by
    senders: int  # the instances of the whole graph that forward anything


def routes_of(node: Node, layout: Layout, by_value: bool) -> Routes:
    forwarded, senders, is_consumer = {}, {}, False
    for step in layout.steps:
        for port, consumers in _direct_ports(step):
            assert step.node is not None and step.function is not None
            senders[step.name] = step.node.instances
            is_consumer |= any(consumer.name == node.name for consumer in consumers)
            if step.name == node.name:
                position = node.functions.index(step.function)
                forwarded[position, port] = len(consumers) > 1 and not by_value
    is_batched = isinstance(node.options.batch, DynamicBatch)
    return Routes(forwarded, is_batched and (is_consumer or bool(forwarded)), sum(senders.values()))


def _direct_ports(step: Step) -> Iterator[tuple[int, list[Step]]]:
    if _runs_in_actor(step) and step.function is not None and not step.function.choice:
        for port in range(step.outputs):
            consumers = list(_consumers(step, port))
            if consumers and all(_runs_in_actor(each) and not _sorts(each) for each in consumers):
                yield port, consumers


def _consumers(step: Step, port: int) -> Iterator[Step]:
    for consumer, _ in step.consumers[port]:
        if consumer.kind in ("join", "merge"):
            yield from _consumers(consumer, 0)
        else:
            yield consumer


def _runs_in_actor(step: Step) -> bool:
    """Whether the step's values go to and from an actor as they are."""
    node = step.node
    if step.kind not in ("call", "batch") or node is None:
        return False
    return node.options.run_on == "ray" and not isinstance(node.body, UdfBody)


def _sorts(step: Step) -> bool:
    """Then the graph must know the lengths of its inputs."""
    batch = step.node.options.batch if step.node else None
    return isinstance(batch, DynamicBatch) and (batch.sort_window > 0 or has_limits(batch))
