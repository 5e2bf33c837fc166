"""`run_on="ray"`: each instance in an actor of a Ray cluster."""

import contextlib
import math
from typing import Any

from dflow.errors import GraphClosed, TransportError
from dflow.plan.nodes import ModelBody
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.ray import placement
from dflow.runtime.hosts.ray.cluster import Connection
from dflow.runtime.hosts.ray.parcels import Backlog
from dflow.runtime.hosts.ray.peer import ActorPeer, Outcome
from dflow.runtime.hosts.ray.routes import routes_of
from dflow.runtime.hosts.remote.loading import load_remote
from dflow.runtime.hosts.remote.portable import portable
from dflow.runtime.hosts.remote.situations import situated
from dflow.runtime.hosts.remote.supervisor import Supervisor
from dflow.runtime.hosts.remote.traced import watched
from dflow.runtime.instances.base import Condition, Instance, Seat
from dflow.transport.worker import WorkerDied


def load(seat: Seat, context: HostContext) -> Instance:
    return load_remote(ActorSupervisor(seat, context), seat, context, calls_back=False)


class ActorSupervisor(Supervisor):
    def __init__(self, seat: Seat, context: HostContext) -> None:
        super().__init__(seat, context)
        self._seat, self._plan = seat, context.plan
        self._arrival = portable(_with_model(seat), same_modules=False)
        self._routes = routes_of(seat.node, context.layout, context.plan.by_value)
        self.stacks_batches = self._routes.stacks_batches
        self._connection: Connection | None = None
        self._home: placement.RayNode | None = None

    def start_peer(self) -> ActorPeer:
        node = self._seat.node
        is_first = self._connection is None
        connection = self._connection = self._connection or Connection()
        if problem := connection.problem():
            raise TransportError(problem)
        needs, nodes = placement.demand(node), placement.alive_nodes(connection.ray)
        if is_first and node.servers:
            server = node.servers[self._seat.identity[1]]
            self._home = placement.home_of(connection.ray, self._plan, server, nodes)
            placement.check_room(needs, node.servers.count(server), [self._home])
        else:
            placement.check_room(needs, node.instances if is_first else len(self.siblings()), nodes)
        if is_first:
            placement.check_total(self._plan, nodes)
        if self._home and all(each["NodeID"] != self._home["NodeID"] for each in nodes):
            self._home = None
        options = placement.actor_options(needs, self._home)
        backlog = Backlog(placement.store_share(self._routes.senders, nodes))
        return ActorPeer(connection, node, self._arrival, self._routes, options, backlog)

    def pid_of(self, peer: ActorPeer) -> int | None:
        return peer.pid

    def condition(self) -> Condition:
        """With no end to its restarts, one that has died while idle need not wait for a message."""
        if self._node.options.max_restarts is None and self._turn.acquire(blocking=False):
            try:
                peer = self.peer if self._ready else None
                if isinstance(peer, ActorPeer) and (death := peer.death_so_far()):
                    with contextlib.suppress(GraphClosed):
                        self._count_death(death)
            finally:
                self._turn.release()
        return super().condition()

    def load(self) -> None:
        try:
            super().load()
        except BaseException:
            self.close()  # the graph's own call may have come before there was a connection
            raise

    def call_bundle(self, position: int, calls: list[Any]) -> list[Outcome]:
        """Run several messages in as few of Ray's calls as their size allows."""
        outcomes: list[Outcome] = []
        while rest := calls[len(outcomes) :]:
            outcomes += self._call_together(position, rest) or [
                self._call_alone(position, *call) for call in rest
            ]
        return outcomes

    def _call_together(self, position: int, calls: list[Any]) -> list[Outcome]:
        """The outcomes of the first one or more, or of none if they must go singly.

        If the actor dies, the results before the message that it was running are made again.
        """
        with self._turn:
            peer = self._revive() if len(calls) > 1 else None
            if not isinstance(peer, ActorPeer):
                return []
            op, head = situated(position, (), is_batch=False)  # they are of one stream
            try:
                outcomes: list[Outcome] = watched(peer).call_many(
                    [(op, info, head + args) for info, args in calls]
                )
            except WorkerDied as death:
                running = peer.last_begun()
                if running:
                    self.succeeded()
                self._count_death(death, crashes=int(running is not None))
                if running is None:
                    return []
                failure = self._failure(death)
            else:
                if any(error is None for error, _ in outcomes):
                    self.succeeded()
                return outcomes
        return [*self.call_bundle(position, calls[:running]), (failure, None)]

    def _call_alone(self, position: int, info: Any, args: tuple[Any, ...]) -> Outcome:
        try:
            return None, self.call(position, info, args)[0]
        except BaseException as error:
            if not isinstance(error, Exception) and error.__cause__ is None:
                raise  # Ctrl-C, and not the node's own exception
            return error, None

    def close(self) -> None:
        super().close()
        if self._connection is not None:
            self._connection.release()


def _with_model(seat: Seat) -> Seat:
    """A model goes by content, since its file may be on this machine only."""
    body = seat.node.body
    if not isinstance(body, ModelBody):
        return seat
    threads = body.threads or math.ceil(placement.demand(seat.node).get("CPU", 0)) or None
    from dflow.runtime.instances.model_sources import by_content

    body = body._replace(open=by_content(body.open, threads))
    return seat._replace(node=seat.node._replace(body=body), threads=threads)
