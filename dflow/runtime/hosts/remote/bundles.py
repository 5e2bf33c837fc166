"""The stages of nodes whose hosts take several waiting messages at a time.

Ray takes them in one call, a bundle. A worker process has several calls in flight, a pipeline.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dflow._core.engine import Crew, Runner, Stage
from dflow._core.runners import BundleRunner, PipelineRunner
from dflow._core.stages import BundleStage, PipelineStage
from dflow.plan.nodes import ModelBody, Plan, state_of
from dflow.plan.steps import Step
from dflow.runtime.instances.base import Seat


class _Pipeline(NamedTuple):
    send: Callable[..., Any]
    gather: Callable[..., Any]
    finish: Callable[..., Any]
    take_back: Callable[[], None]


def can_bundle(plan: Plan, step: Step) -> bool:
    """Not if that would hide messages from `on_full`, or take them from their own instances.

    Nor if each stream has state, which a message must get from the one before, and must not change
    twice. Nor if each message has a time or attempts of its own.
    """
    node = step.node
    assert node is not None
    is_routed = node.devices is not None and node.instances > 1
    is_plain = step.rate == "same" and step.on_full == "block"
    has_state = node.options.per_stream or bool(state_of(node))
    is_watched = node.options.call_timeout or node.options.retry or node.options.max_age
    if not is_plain or is_routed or has_state or is_watched:
        return False
    if not _is_pipelined(step):
        return node.options.max_restarts != 0  # a bundle that crashes must be run again
    # A stream input calls its worker between other jobs.
    has_queues = any(function.stream_input for function in node.functions)
    return not (has_queues or (plan.dynamic_schedule and node.instances > 1))


def bundle_stage(
    step: Step, crew: Crew, loaded: Sequence[tuple[Seat, Any]]
) -> tuple[Stage, tuple[Runner, ...]]:
    node = step.node
    assert node is not None and step.function is not None
    position, passes_eos = node.functions.index(step.function), isinstance(node.body, ModelBody)

    def runner(seat: Seat, instance: Any) -> Runner:
        who = node.name, step.outputs, seat.identity
        if not _is_pipelined(step):
            return BundleRunner(
                *who, partial(instance.call_bundle, position), passes_eos=passes_eos
            )
        send = partial(instance.send, position)
        pipeline = _Pipeline(send, instance.gather, instance.finish, instance.take_back)
        return PipelineRunner(*who, instance.functions[position], pipeline, passes_eos=passes_eos)

    runners = tuple(runner(seat, instance) for seat, instance in loaded)
    stage = (PipelineStage if _is_pipelined(step) else BundleStage)(
        node.name, step.outputs, crew, runners, depth=step.depth, on_full="block", ahead=step.ahead
    )
    return stage, runners


def _is_pipelined(step: Step) -> bool:
    return step.node is not None and step.node.options.run_on == "process"
