"""The half of a FlowGraph that describes it: outputs and settings, which yield a plan."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dflow.errors import GraphError
from dflow.graph.nodes import FlowData, FlowNode, FlowOutput, SidePort
from dflow.graph.notices import warn
from dflow.graph.session import checked_options, init_options, other_names
from dflow.plan.batches import check_count
from dflow.plan.nodes import DEFAULT_MAX_BYTES, Alignment, Input, Node, Plan, StartError
from dflow.plan.options import check_flag

if TYPE_CHECKING:
    from dflow.plan.steps import Layout
    from dflow.profiler.outline import Outline


class GraphDefinition:
    def __init__(
        self,
        outputs: Sequence[FlowOutput],
        graph_options: Mapping[str, str] | None = None,
        name: str | None = None,
        graphpp_builder_async: bool = False,
        *,
        workers: int | None = None,
        by_value: bool = False,
        independent_calls: bool = False,
        copy_context: bool = False,
        max_bytes: int | None = DEFAULT_MAX_BYTES,
    ) -> None:
        self._outputs = _checked_outputs(outputs)
        self._own_options = checked_options(graph_options or {}, "graph_options")
        self._options = init_options() | self._own_options
        if workers is not None:
            check_count("workers", workers, 0)
        if max_bytes is not None:
            max_bytes = check_count("max_bytes", max_bytes, 1, 2**62)
        check_flag("by_value", by_value)
        check_flag("independent_calls", independent_calls)
        check_flag("copy_context", copy_context)
        self.name = other_names.take(name, "FlowGraph")
        self._settings = Plan(
            self.name,
            (),
            (),
            (),
            workers,
            by_value,
            loads_in_parallel=bool(graphpp_builder_async),
            independent_calls=independent_calls,
            copy_context=copy_context,
            max_bytes=max_bytes,
        )
        self._is_fixed = False
        self._warned: set[str] = set()
        self._inputs: list[FlowData] = []
        with contextlib.suppress(StartError):  # raised again at the start, unless mended by then
            self._build()

    def _build(self, *, nested: bool = False) -> "tuple[Plan, Layout]":
        """Read the graph as it now stands. Raises GraphError if it cannot run."""
        from dflow.graph.isolation import isolated
        from dflow.graph.planning import find_parts, read_nodes
        from dflow.plan.lowering import lower

        parts = find_parts(self._outputs)
        self._inputs = parts.inputs
        nodes, outputs = read_nodes(parts, self._outputs)
        inputs = tuple(Input(each.name, each.schema) for each in parts.inputs)
        plan = self._settings._replace(inputs=inputs, nodes=nodes, outputs=outputs)
        plan, warnings = isolated(self._deployed(plan, parts.nodes, nested=nested))
        if plan.by_value:
            plan = plan._replace(nodes=tuple(map(_as_saved, plan.nodes, parts.nodes)))
        layout = lower(plan)
        for warning in (*warnings, *layout.warnings):
            if warning not in self._warned:
                self._warned.add(warning)
                warn(warning)
        return plan, layout

    def _deployed(self, plan: Plan, sources: Sequence[FlowNode], *, nested: bool) -> Plan:
        """The plan with its instances placed on devices. `sources` are its nodes as made."""
        raise NotImplementedError

    def _outline(self) -> "Outline":
        from dflow.plan.outlines import outline

        return outline(self._build()[0])

    def to_mermaid(self) -> str:
        """The graph as a Mermaid flowchart."""
        from dflow.graph.pictures import as_mermaid

        return as_mermaid(self._outline())

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        from dflow.graph.pictures import as_dot

        return as_dot(self._outline())

    def _repr_svg_(self) -> str:
        """The picture that a notebook shows."""
        from dflow.graph.pictures import as_svg

        return as_svg(self._outline())

    def _check_open_to_change(self, setter: str) -> None:
        if self._is_fixed:
            raise GraphError(f"graph {self.name!r} has started; call {setter} before its first use")

    def set_contains_n_mapping_node(self, contains_n_mapping_node: bool) -> None:
        """Declare that some node is not one in, one out. Fed transaction ids are then honoured."""
        self._check_open_to_change("set_contains_n_mapping_node")
        self._settings = self._settings._replace(n_mapping=bool(contains_n_mapping_node))

    def set_exception_catch(self, enable_exception_catch: bool = False) -> None:
        """Let UDFs report exceptions without ending their instance. Needs input alignment."""
        self._check_open_to_change("set_exception_catch")
        self._settings = self._settings._replace(catches=bool(enable_exception_catch))

    def set_inputs_align_attrs(
        self, align_max_cache_num: int, align_timeout: int, dropout_when_not_align: bool = False
    ) -> None:
        """Pair the inputs of nodes, and fetched outputs, by transaction id and data label.

        Up to `align_max_cache_num` incomplete groups (0: no alignment) wait for `align_timeout`
        milliseconds (-1: for ever). Then a group is dropped, or goes on with an error code.
        """
        self._check_open_to_change("set_inputs_align_attrs")
        cache = check_count("align_max_cache_num", align_max_cache_num, 0, 1024)
        if align_timeout != -1:
            check_count("align_timeout, unless it is -1,", align_timeout, 1, 600_000)
        seconds = None if align_timeout == -1 else align_timeout / 1000
        alignment = Alignment(cache, seconds, bool(dropout_when_not_align)) if cache else None
        self._settings = self._settings._replace(alignment=alignment)


def _as_saved(node: Node, made: FlowNode) -> Node:
    """With the arguments and the variables that it had at `fnode()`."""
    from dflow.graph.isolation import with_watched_hook

    node = node._replace(body=made._snapshot or node.body)
    return node if made._restore is None else with_watched_hook(made._restore(node))


def _checked_outputs(outputs: object) -> list[FlowOutput]:
    if not isinstance(outputs, list | tuple) or not outputs:
        raise GraphError(
            f"a graph needs a list of its nodes' outputs, such as [y], not {outputs!r}"
        )
    for number, output in enumerate(outputs):
        if isinstance(output, FlowOutput):
            continue
        if isinstance(output, FlowData | SidePort):
            mend = "pass it through a node"
        elif isinstance(output, FlowNode):
            mend = "call the node with its inputs, and list what that gives"
        elif isinstance(output, tuple):
            mend = "unpack a node's several outputs with *"
        else:
            mend = "call a pyflow function with a port, not with a value"
        raise GraphError(f"graph output {number} is {output!r}, not a node's output; {mend}")
    return list(outputs)
