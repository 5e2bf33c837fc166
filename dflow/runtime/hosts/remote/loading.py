"""Makes a supervisor into the instance that the engine sees, and starts its first process."""

from functools import partial

from dflow.plan.nodes import ModelBody
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.remote.objects import RemoteObject
from dflow.runtime.hosts.remote.protocol import ASSIGNMENT
from dflow.runtime.hosts.remote.proxies import proxy
from dflow.runtime.hosts.remote.supervisor import Supervisor
from dflow.runtime.instances.base import Seat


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
    supervisor.load()
    body, peer = seat.node.body, supervisor.peer
    if isinstance(body, ModelBody) and getattr(body.open, "has_providers", False) and peer:
        supervisor.assignment = peer.call(ASSIGNMENT, None, ())
    return supervisor
