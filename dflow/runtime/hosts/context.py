"""What a host may know of the graph that it loads instances for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dflow.plan.nodes import Plan
from dflow.plan.steps import Layout
from dflow.runtime.instances.base import Instance
from dflow.runtime.services.losses import Losses


class HostContext(NamedTuple):
    """A host has the graph `adopt` an instance that loads elsewhere, so that closing can end it."""

    plan: Plan
    layout: Layout
    losses: Losses
    adopt: Callable[[str, Instance], None]  # takes the node's name; raises GraphClosed
    adopted: Sequence[tuple[str, Instance]]  # grows with each `adopt`
