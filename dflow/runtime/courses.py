"""Finds the course on which a lone transaction can sprint through a graph, if it has one."""

from collections.abc import Mapping

from dflow._core.engine import Runner, Stage
from dflow._core.readers import Course
from dflow._core.stages import OneToOneStage
from dflow.plan.nodes import Plan
from dflow.plan.steps import Layout, Outlet, Step
from dflow.runtime.hosts.table import host_of


def find_course(plan: Plan, layout: Layout, stages: Mapping[Step, Stage]) -> Course | None:
    """None unless the graph is small, and made only of plain functions and their joins."""
    source, *steps, sink = layout.steps
    most_values, most_arguments = Course.MOST
    numbers = {(source, port): port for port in range(len(plan.inputs))}

    def numbers_of(outlets: list[Outlet]) -> tuple[int, ...]:
        return tuple(numbers[outlet.step, outlet.port] for outlet in outlets)

    legs: list[tuple[Stage, Runner, int, tuple[int, ...]]] = []
    for step in steps:
        if step.kind == "join" and not (step.sides or plan.alignment):
            continue
        stage = stages[step]
        if not isinstance(stage, OneToOneStage) or step.node is None or step.outputs != 1:
            return None
        runner, lead = stage.plain_runner, step.inputs[0]
        if runner is None or host_of(step.node).remote:
            return None
        arguments = numbers_of(lead.step.inputs if lead.step.kind == "join" else [lead])
        if len(numbers) == most_values or len(arguments) > most_arguments:
            return None
        assert lead.root is not None
        legs.append((stage, runner, lead.root, arguments))
        numbers[step, 0] = len(numbers)
    return Course(stages[source], legs, numbers_of(sink.inputs))
