"""How a job runs its graph: so that it outlasts crashes, drops no item and numbers results."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dflow._core.engine import current_info
from dflow.errors import NodeError
from dflow.graph.flow_graph import FlowGraph
from dflow.plan.analysis import all_nodes
from dflow.plan.arguments import Arguments, Placeholder
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import Function, FunctionBody, GraphBody, Node, Plan, Port, Wire, state_of
from dflow.plan.options import NodeOptions
from dflow.plan.steps import Layout

CRASHES_IN_A_ROW = 100  # after which it is more likely the node that is broken than its inputs


class Shape(NamedTuple):
    """A graph as its user built it."""

    plan: Plan
    layout: Layout
    untraceable: str | None  # why a result cannot be told to be one item's

    @property
    def is_numbered(self) -> bool:
        return self.layout.several is not None and self.untraceable is None


class _Numbered(NamedTuple):
    item: int
    value: Any


def prepare(graph: FlowGraph, *, is_live: bool, say: Callable[[str], None]) -> Shape:
    """A graph that its module has already started stays as it is."""
    plan, layout = graph._build()
    shape = Shape(plan, layout, _why_untraceable(layout, graph._runtime is not None))
    deployed: Callable[..., Plan] = graph._deployed
    aged = next((node for node in all_nodes(plan) if node.options.max_age), None)
    if aged is not None and not is_live and graph._runtime is None:
        say(f"max_age of node {aged.name!r} is left out, since the items of a file do not age")

    def for_the_job(*args: Any, **options: Any) -> Plan:
        patient = _patient(deployed(*args, **options), is_live)
        return _numbering(patient) if shape.is_numbered else patient

    vars(graph)["_deployed"] = for_the_job
    return shape


@contextlib.contextmanager
def running(graph: FlowGraph) -> Iterator[list[NodeError]]:
    """As `with graph`, but failed teardowns are listed and not raised, since the results stand."""
    failures: list[NodeError] = []
    with graph:
        graph.start()
        graph._prepared().collect_teardown_errors(failures)  # a stream's come before the close
        yield failures
        try:
            graph.close()
        except NodeError as error:
            failures.append(error)


def _patient(plan: Plan, is_live: bool) -> Plan:
    """An input that crashes a worker then costs only itself, unless the node has its own limit.

    Files are read far ahead of the graph, so `max_age` would drop most of their items.
    """

    def patient(node: Node) -> Node:
        if not is_live:
            node = node._replace(options=node.options._replace(max_age=None))
        options, batch = node.options, node.options.batch
        if isinstance(node.body, GraphBody):
            inner = _patient(node.body.plan, is_live)
            return node._replace(body=node.body._replace(plan=inner))
        if options.run_on not in ("process", "ray"):
            return node
        if options.max_restarts == NodeOptions().max_restarts:
            options = options._replace(max_restarts=CRASHES_IN_A_ROW)
        if isinstance(batch, DynamicBatch) and not state_of(node):
            options = options._replace(batch=dataclasses.replace(batch, isolate_errors=True))
        return node._replace(options=options)

    return plan._replace(nodes=tuple(map(patient, plan.nodes)))


def _why_untraceable(layout: Layout, has_started: bool) -> str | None:
    if layout.several is None:
        return None
    for step in layout.steps:
        is_plain = step.rate in ("same", "yields") and not step.by_arrival
        if not step.aside and (not is_plain or step.kind in ("merge", "stream_input")):
            return f"the results of node {step.name!r} do not each belong to one item"
    return f"{layout.several}, and its module has already started it" if has_started else None


def _numbering(plan: Plan) -> Plan:
    """A map does not say which input a generator's result is of, but a node can ask."""
    body = FunctionBody(_number, Arguments((Placeholder(0),), {}))
    functions = (Function("number", (0,), (0,)),)
    added = tuple(
        Node(f"dflow map's output {index}", body, functions, (Wire(port),), 1, NodeOptions())
        for index, port in enumerate(plan.outputs)
    )
    outputs = tuple(Port(len(plan.nodes) + index, 0) for index in range(len(added)))
    return plan._replace(nodes=plan.nodes + added, outputs=outputs)


def _number(value: Any) -> _Numbered:
    info = current_info()
    assert info is not None
    return _Numbered(info.transaction_id - 1, value)


def unnumbered(result: Any) -> tuple[int | None, Any]:
    """The number of a result's item, if it has one, and the result as the user's graph gave it."""
    if type(result) is _Numbered:
        return result
    if type(result) is not tuple:
        return None, result
    numbers, values = zip(*map(unnumbered, result), strict=True)  # of several outputs
    return next((number for number in numbers if number is not None), None), values
