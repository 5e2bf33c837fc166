"""The stage of a node whose host sends the messages that are waiting in one call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dflow._core.engine import Crew, Runner, Stage
from dflow._core.runners import BundleRunner
from dflow._core.stages import BundleStage
from dflow.plan.nodes import ModelBody, state_of
from dflow.plan.steps import Step
from dflow.runtime.instances.base import Seat


def can_bundle(step: Step) -> bool:
    """Not if that would hide messages from `on_full`, or take them from their own instances.

    Nor without restarts, since a bundle that crashes must be run again. Nor if each stream
    has state, which a message must get from the one before, and must not change twice. Nor if each
    message has a time or attempts of its own.
    """
    node = step.node
    assert node is not None
    is_routed = node.devices is not None and node.instances > 1
    is_plain = step.rate == "same" and step.on_full == "block"
    has_state = node.options.per_stream or bool(state_of(node))
    is_watched = node.options.call_timeout or node.options.retry or node.options.max_age
    return is_plain and not (is_routed or has_state or is_watched or node.options.max_restarts == 0)


def bundle_stage(
    step: Step, crew: Crew, loaded: Sequence[tuple[Seat, Any]]
) -> tuple[Stage, tuple[Runner, ...]]:
    node = step.node
    assert node is not None and step.function is not None
    position = node.functions.index(step.function)
    runners = tuple(
        BundleRunner(
            node.name,
            step.outputs,
            seat.identity,
            partial(instance.call_bundle, position),
            passes_eos=isinstance(node.body, ModelBody),
        )
        for seat, instance in loaded
    )
    stage = BundleStage(
        node.name, step.outputs, crew, runners, depth=step.depth, on_full="block", ahead=step.ahead
    )
    return stage, runners
