"""What a host may know of the graph that it loads instances for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dflow.plan.nodes import Plan
from dflow.plan.steps import Layout
from dflow.runtime.instances.base import Instance
from dflow.runtime.services.loop import OwnLoop
from dflow.runtime.services.losses import Losses
from dflow.runtime.services.teardowns import Teardowns
from dflow.runtime.services.threads import Threads


class HostContext(NamedTuple):
    """A host has the graph `adopt` an instance that loads elsewhere, so that closing can end it."""

    plan: Plan
    layout: Layout
    losses: Losses
    threads: Threads
    loop: OwnLoop
    teardowns: Teardowns
    adopt: Callable[[str, Instance], None]  # takes the node's name; raises GraphClosed
    adopted: Sequence[tuple[str, Instance]]  # grows with each `adopt`
