"""Finds out which of a graph's inputs must be fed together, and which give no result."""

from collections.abc import Sequence

from dflow.plan.sides import Previous, Timed
from dflow.plan.steps import Inlet, Outlet, Step


def find_inlets(inputs: int, steps: Sequence[Step]) -> tuple[Inlet, ...]:
    """In the order of their first inputs. Each step must already know what it reaches."""
    groups = {port: frozenset({port}) for port in range(inputs)}
    fed_by: dict[Step, int] = {}  # one of the inputs that start the step

    def inputs_of(outlets: Sequence[Outlet]) -> list[int]:
        own = [each.port % inputs for each in outlets if each.step.kind == "source"]
        return own + [fed_by[each.step] for each in outlets if each.step in fed_by]

    def unite(ports: Sequence[int]) -> None:
        if len(apart := {groups[port] for port in ports}) > 1:
            group = frozenset().union(*apart)
            groups.update(dict.fromkeys(group, group))

    for step in steps[1:-1]:
        if ports := inputs_of([o for p, o in enumerate(step.inputs) if p not in step.sides]):
            fed_by[step] = ports[0]
            unite(ports)
    sides = [(step, step.inputs[p], side) for step in steps for p, side in step.sides.items()]
    for step, outlet, side in sides:
        if isinstance(side, Previous) and step in fed_by:
            unite([fed_by[step], *inputs_of([outlet])])
    main = {groups[port] for step, port in fed_by.items() if step.reaches}
    timed = inputs_of([outlet for _, outlet, side in sides if isinstance(side, Timed)])
    return tuple(
        Inlet(tuple(sorted(group)), group not in main, not group.isdisjoint(timed))
        for group in dict.fromkeys(groups.values())
    )
