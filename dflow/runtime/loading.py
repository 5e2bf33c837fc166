"""Loads every instance of a plan, each where its host wants it."""

from functools import partial
from typing import TYPE_CHECKING

from dflow._core.outcomes import is_interrupt, summary
from dflow.errors import GraphError
from dflow.plan.bodies import GatherBody, GraphBody, UdfBody, WindowBody
from dflow.plan.nodes import Node
from dflow.runtime.hosts import HOSTS
from dflow.runtime.instances import Instance, Seat
from dflow.runtime.threads import Errand

if TYPE_CHECKING:
    from dflow.runtime.engine import Runtime
    from dflow.runtime.links import GraphLink


class Loader:
    """Whatever has loaded is in `loaded` at once, so that a failed start can close it."""

    def __init__(self, runtime: "Runtime", shares: dict[int, int]) -> None:
        self._runtime, self._shares = runtime, shares
        self.loaded: dict[str, list[tuple[Seat, Instance]]] = {}
        self.own_threads: dict[tuple[str, int], Errand] = {}  # by node and instance

    def load(self) -> None:
        """Raises GraphError, naming the node, from the first error."""
        plan = self._runtime.plan
        nodes = [node for node in plan.nodes if not isinstance(node.body, WindowBody | GatherBody)]
        seats: list[Seat] = []
        for node in nodes:
            with _Blame(node):
                seats += self._seats(node)
        errands = [self._send_off(seat) for seat in seats]
        failure: GraphError | None = None
        for seat, errand in zip(seats, errands, strict=True):
            if failure is not None and errand is None:
                continue
            try:
                with _Blame(seat.node):
                    instance = (
                        errand.result() if errand else HOSTS[seat.node.options.run_on].load(seat)
                    )
                self.loaded.setdefault(seat.node.name, []).append((seat, instance))
            except GraphError as error:
                failure = failure or error
        if failure is not None:
            raise failure

    def _send_off(self, seat: Seat) -> Errand | None:
        """Start loading on another thread, if the instance is to load there."""
        node, plan = seat.node, self._runtime.plan
        host = HOSTS[node.options.run_on]
        if not (host.pinned or host.remote or (plan.loads_in_parallel and plan.workers != 0)):
            return None
        name = node.name if node.instances == 1 else f"{node.name} {seat.identity[1]}"
        errand = Errand(self._runtime.threads, name, partial(host.load, seat))
        if host.pinned:
            self.own_threads[node.name, seat.identity[1]] = errand
        else:
            errand.then(None)
        return errand

    def _seats(self, node: Node) -> list[Seat]:
        runtime = self._runtime
        devices = node.devices or (0,) * node.instances
        threads = self._shares.get(id(node.body))
        seats, inner = [], None
        for index, device in enumerate(devices):
            if isinstance(node.body, GraphBody) and (inner is None or node.functions[0].yields):
                inner = runtime.nest(node.name, node.body.plan)
            identity = device, index, len(devices)
            seats.append(Seat(node, identity, threads, self._links(node), inner, runtime))
        return seats

    def _links(self, node: Node) -> list["GraphLink"]:
        if not isinstance(node.body, UdfBody):
            return []
        from dflow.runtime.links import GraphLink
        from dflow.runtime.nested import Closure

        runtime = self._runtime
        plans = node.body.closures
        closures = {key: Closure(runtime.nest(node.name, plan)) for key, plan in plans.items()}
        return [GraphLink(runtime, node, function, closures) for function in node.functions]


class _Blame:
    """Turns an error while loading into a GraphError that names the node."""

    def __init__(self, node: Node) -> None:
        self._name = node.name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not is_interrupt(error):
            raise GraphError(
                f"node {self._name!r} could not be loaded: {summary(error)}; mend that, and build "
                "the graph again"
            ) from error
