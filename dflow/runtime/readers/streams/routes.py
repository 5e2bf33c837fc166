"""Which of a graph's inputs a stream may feed without the others."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from dflow._core.readers import Route
from dflow._suggestions import suggestion
from dflow.errors import GraphError
from dflow.plan.nodes import Plan
from dflow.plan.steps import Inlet, Layout


class Table(dict[Any, Route]):
    """Raises GraphError, with what `why_not` gives, for a key that it lacks."""

    def __init__(self, routes: Mapping[Any, Route], why_not: Callable[[Any], str]) -> None:
        super().__init__(routes)
        self._why_not = why_not

    def __missing__(self, key: object) -> Route:
        raise GraphError(self._why_not(key))


class Routes:
    """`to` has the route to each input that can be fed alone, by its key, name and number."""

    def __init__(self, plan: Plan, layout: Layout, keys: Sequence[Hashable]) -> None:
        names = [each.name for each in plan.inputs]
        main = _route([inlet for inlet in layout.inlets if not inlet.is_side])
        whole = Route(tuple(range(len(names))), False)
        counts = {len(main.ports): main, len(names): whole}
        self.for_count = Table(counts, partial(_wrong_count, names, main.ports))
        inlets = {
            key: inlet
            for inlet in layout.inlets
            for port in inlet.ports
            for key in (port, names[port], keys[port])
        }
        alone = {key: _route([inlet]) for key, inlet in inlets.items() if len(inlet.ports) == 1}
        self.to = Table(alone, partial(_not_alone, names, inlets))
        paced = [inlet for inlet in layout.inlets if inlet.is_side and inlet.is_timed]
        self.paced = [_route([inlet]) for inlet in paced]  # whose sources each keep their own pace
        self.rest = _route([inlet for inlet in layout.inlets if inlet not in paced])


def _route(inlets: Sequence[Inlet]) -> Route:
    ports = tuple(sorted(port for inlet in inlets for port in inlet.ports))
    return Route(ports, all(inlet.is_side for inlet in inlets))


def _wrong_count(names: Sequence[str], main: Sequence[int], count: int) -> str:
    mend = "give one for each FlowData, in the order they were made"
    if len(main) < len(names):
        mend += f", or only for {', '.join(names[port] for port in main)}"
    return f"the graph takes {len(names)} input(s), {', '.join(names)}, but got {count}; {mend}"


def _not_alone(names: Sequence[str], inlets: Mapping[Any, Inlet], key: object) -> str:
    if key not in inlets:
        return f"{key!r} is not an input of this graph; {suggestion(key, names)}"
    together = " and ".join(repr(names[port]) for port in inlets[key].ports)
    return (
        f"the inputs {together} are paired one for one, so none can be fed alone; use send, or "
        "let them meet through df.nearest, df.during or df.latest"
    )
