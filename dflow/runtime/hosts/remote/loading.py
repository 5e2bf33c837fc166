"""Makes a supervisor into the instance that the engine sees, and starts its first process."""

import warnings
from functools import partial

from dflow.plan.nodes import ModelBody, Node
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.remote.objects import RemoteObject
from dflow.runtime.hosts.remote.protocol import ASSIGNMENT
from dflow.runtime.hosts.remote.proxies import proxy
from dflow.runtime.hosts.remote.supervisor import Supervisor
from dflow.runtime.instances.base import Seat
from dflow.transport.workers.generators import noting_copies


def load_remote(
    supervisor: Supervisor, seat: Seat, context: HostContext, *, calls_back: bool
) -> Supervisor:
    """With `calls_back`, a peer can make requests of `Supervisor.handler` during a call."""
    supervisor.functions = [
        proxy(supervisor, seat, position, calls_back)
        for position in range(len(seat.node.functions))
    ]
    supervisor.make_object = partial(RemoteObject, node=seat.node)
    context.adopt(seat.node.name, supervisor)
    with noting_copies() as generators:
        supervisor.load()
    if generators and seat.node.instances > 1 and seat.identity[1] == 0:
        _warn_of_generator(seat.node, generators[0])
    body, peer = seat.node.body, supervisor.peer
    if isinstance(body, ModelBody) and getattr(body.open, "has_providers", False) and peer:
        supervisor.assignment = peer.call(ASSIGNMENT, None, ())
    return supervisor


def _warn_of_generator(node: Node, kind: str) -> None:
    """At the node's function if it has one, since no line of the user's has led to this thread."""
    code = getattr(getattr(node.body, "function", None), "__code__", None)
    warnings.warn_explicit(
        f"node {node.name!r} captures a {kind}. Each of its {node.instances} replicas gets a copy, "
        "so they will all draw the same numbers; make the generator in a class's constructor, and "
        "to seed it use df.get_running_instance_id()",
        UserWarning,
        code.co_filename if code else f"<node {node.name}>",
        code.co_firstlineno if code else 1,
    )
