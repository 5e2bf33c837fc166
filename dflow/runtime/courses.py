"""Finds the course on which a lone transaction can sprint through a graph, if it has one."""

from collections.abc import Mapping

from dflow._core.engine import Runner, Stage
from dflow._core.readers import Course
from dflow._core.stages import OneToOneStage
from dflow.plan.nodes import Plan
from dflow.plan.sides import Previous
from dflow.plan.steps import Layout, Outlet, Step
from dflow.runtime.hosts.table import host_of


def find_course(plan: Plan, layout: Layout, stages: Mapping[Step, Stage]) -> Course | None:
    """None unless the graph is small, and made only of plain functions, their joins and loops."""
    source, *steps, sink = layout.steps
    most_values, most_arguments = Course.MOST
    calls = [step for step in steps if step.kind != "join"]
    loops = [(step, port) for step in steps for port in step.sides]
    values = [(source, port) for port in range(len(plan.inputs))] + [(step, 0) for step in calls]
    if len(values) + len(loops) > most_values or (plan.alignment and len(calls) < len(steps)):
        return None
    if any(step.aside or len(step.ports_with(Previous)) < len(step.sides) for step in steps):
        return None
    runners = [_plain_runner(step, stages[step]) for step in calls]
    if None in runners:
        return None

    def number_of(outlet: Outlet) -> int:
        return values.index((outlet.step, outlet.port))

    def arguments_of(join: Step) -> tuple[int, ...]:
        return tuple(
            len(values) + loops.index((join, port)) if port in join.sides else number_of(outlet)
            for port, outlet in enumerate(join.inputs)
        )

    legs: list[tuple[Stage, Runner, int, tuple[int, ...]]] = []
    for step, runner in zip(calls, runners, strict=True):
        lead = step.inputs[0]
        arguments = arguments_of(lead.step) if lead.step.kind == "join" else (number_of(lead),)
        if len(arguments) > most_arguments:
            return None
        assert runner is not None and lead.root is not None
        legs.append((stages[step], runner, lead.root, arguments))
    fed_back = [(stages[join], port, number_of(join.inputs[port])) for join, port in loops]
    return Course(stages[source], legs, tuple(map(number_of, sink.inputs)), fed_back)


def _plain_runner(step: Step, stage: Stage) -> Runner | None:
    if not isinstance(stage, OneToOneStage) or step.node is None or step.outputs != 1:
        return None
    return None if host_of(step.node).remote else stage.plain_runner
