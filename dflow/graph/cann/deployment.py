"""Applies a deploy file to a plan: how many instances each node has, and on which devices."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence

from dflow._suggestions import best_guess, nearest
from dflow.graph.cann.config_files import portable
from dflow.graph.cann.devices import Device, Machines, parse_devices
from dflow.graph.cann.process_points import FlowGraphProcessPoint, FuncProcessPoint
from dflow.graph.cann.sections import Section
from dflow.graph.nodes import FlowNode, ReadyPoint
from dflow.graph.planning import find_parts, unique_names
from dflow.graph.session import DEPLOY_OPTION, DEVICE_OPTION
from dflow.plan.nodes import (
    Body,
    GatherBody,
    GraphBody,
    Node,
    Plan,
    StartError,
    UdfBody,
    WindowBody,
    is_async,
)


def deploy(plan: Plan, sources: Sequence[FlowNode], options: Mapping[str, str]) -> Plan:
    """`sources` are the plan's nodes as the user made them. Raises StartError."""
    path = options.get(DEPLOY_OPTION, "").strip()
    if path:
        return _DeployFile(path, Machines()).apply(plan, sources)
    device = options.get(DEVICE_OPTION, "").strip() or "0"
    if not (device.isascii() and device.isdigit() and len(device) < 10):
        raise StartError(f"the option {DEVICE_OPTION} must be a number from 0 up, not {device!r}")
    return _all_on(plan, [Device(int(device), None)]) if int(device) else plan


def deploy_names(sources: Sequence[FlowNode]) -> dict[str, int]:
    """The position of each node that a deploy file must list, by the name that it has there."""
    return {
        source.alias or name: position
        for position, (source, name) in enumerate(zip(sources, unique_names(sources), strict=True))
        if all(_is_deployed(p._body) for p in source._points if isinstance(p, ReadyPoint))
    }


def _is_deployed(body: Body) -> bool:
    return not isinstance(body, WindowBody | GatherBody)


def _placed(node: Node, devices: Sequence[Device]) -> Node:
    """One instance on each device. On a single device, the node keeps its `replicas`."""
    if len(devices) == 1:
        devices = [devices[0]] * node.options.replicas
    servers = tuple(device.server for device in devices)
    if any(servers) and _may_go_to_ray(node):
        node = node._replace(options=node.options._replace(run_on="ray"))
    return node._replace(
        devices=tuple(device.id for device in devices), servers=servers if any(servers) else None
    )


def _may_go_to_ray(node: Node) -> bool:
    """Other servers are simulated here, unless the user has connected to Ray."""
    is_connected = getattr(sys.modules.get("ray"), "is_initialized", bool)()
    can_move = not (isinstance(node.body, GraphBody) or is_async(node))
    return is_connected and node.options.run_on == "pool" and can_move


def _all_on(plan: Plan, devices: Sequence[Device]) -> Plan:
    return plan._replace(
        nodes=tuple(
            _placed(node, devices) if _is_deployed(node.body) else node for node in plan.nodes
        )
    )


class _DeployFile:
    def __init__(self, path: str, machines: Machines) -> None:
        self._top = Section.read("deploy file", path)
        self._machines = machines
        self._keeps_order = self._top.flag("keep_logic_device_order")

    def apply(self, plan: Plan, sources: Sequence[FlowNode]) -> Plan:
        """Names that the graph lacks are passed over, unless one may stand for an unlisted node."""
        positions = deploy_names(sources)
        aliases = {source.name: source.alias for source in sources if source.alias}
        either = {s.name: s.alias for s in sources if s.alias and s._answers_to_name}
        nodes, waiting = list(plan.nodes), dict(positions)
        strangers: list[tuple[Section, str, str]] = []
        for entry, names, devices in self._entries():
            listed = []
            for key, given in names:
                name = given if given in positions else either.get(given, given)
                if name in waiting:
                    listed.append(waiting.pop(name))
                elif name in positions:
                    entry.refuse(key, f"node {name!r} is listed twice; keep one")
                else:
                    strangers.append((entry, key, name))
            for position in listed:
                if len(devices) > 1 and _invoked_graphs(sources[position]):
                    entry.refuse(
                        "",
                        f"node {nodes[position].name!r} invokes a FlowGraph, so it has one "
                        "instance; give it one device, and its closure several in invoke_list",
                    )
                nodes[position] = _placed(nodes[position], devices)
            for invoke in entry.sections("invoke_list", []) if listed else ():
                self._invoke(invoke, nodes, sources, listed, len(listed) < len(names))
        for entry, key, name in strangers:
            if aliases.get(name) in waiting:
                entry.refuse(key, f"node {name!r} has an alias; write {aliases[name]!r}")
            if nearest(name, waiting):
                mend = best_guess(name, waiting)
                entry.refuse(key, f"graph {plan.name!r} has no node {name!r}; {mend}")
        if waiting:
            absent = ", ".join(map(repr, waiting))
            self._top.refuse("", f"every node must be listed, but these are not: {absent}")
        dynamic = self._top.flag("dynamic_schedule_enable")
        return plan._replace(nodes=tuple(nodes), dynamic_schedule=dynamic)

    def _entries(self) -> Iterator[tuple[Section, list[tuple[str, str]], list[Device]]]:
        """Each entry, with its (key, node name) pairs and its devices."""
        if "batch_deploy_info" not in self._top and "deploy_info" not in self._top:
            self._top.missing("batch_deploy_info")
        for entry in self._top.sections("batch_deploy_info", []):
            names = []
            for i, name in enumerate(entry.items("flow_node_list")):
                if not isinstance(name, str):
                    entry.refuse(f"flow_node_list[{i}]", f"it must be a name, not {name!r}")
                names.append((f"flow_node_list[{i}]", name.strip()))
            yield entry, names, self._devices(entry, "logic_device_list")
        for entry in self._top.sections("deploy_info", []):
            names = [("flow_node_name", entry.text("flow_node_name"))]
            yield entry, names, self._devices(entry, "logic_device_id")

    def _devices(self, entry: Section, key: str) -> list[Device]:
        value = entry.value(key)
        is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
        try:
            addresses = parse_devices(",".join(value) if is_list else entry.text(key))
            ordered = addresses if self._keeps_order else sorted(addresses)
            return [self._machines.device(address) for address in ordered]
        except ValueError as error:
            entry.refuse(key, str(error))

    def _invoke(
        self,
        invoke: Section,
        nodes: list[Node],
        sources: Sequence[FlowNode],
        listed: list[int],
        has_strangers: bool,
    ) -> None:
        """Place the closure that one of the `listed` nodes has under this entry's name.

        If the entry `has_strangers`, it may be one of theirs.
        """
        key = invoke.text("invoke_name")
        owners = {
            name: (position, body)
            for position in listed
            if isinstance(body := nodes[position].body, UdfBody)
            for name in body.closures
        }
        if key not in owners and has_strangers:
            return
        if key not in owners:
            problem = f"the entry's nodes have no closure {key!r}; {best_guess(key, owners)}"
            invoke.refuse("invoke_name", problem)
        position, body = owners[key]
        graph = _invoked_graphs(sources[position]).get(key)
        if "deploy_info_file" not in invoke:
            closure = _all_on(body.closures[key], self._devices(invoke, "logic_device_list"))
        elif "logic_device_list" in invoke:
            invoke.refuse("", "give logic_device_list or deploy_info_file, not both")
        elif graph is None:
            invoke.refuse("deploy_info_file", f"{key!r} is a model; give it a logic_device_list")
        else:
            path = os.path.normpath(portable(invoke.text("deploy_info_file")))
            inner = find_parts(graph.flow_graph._outputs).nodes
            closure = _DeployFile(path, self._machines).apply(body.closures[key], inner)
        body = body._replace(closures={**body.closures, key: closure})
        nodes[position] = nodes[position]._replace(body=body)


def _invoked_graphs(source: FlowNode) -> dict[str, FlowGraphProcessPoint]:
    point = source._points[0]
    closures = point._closures if isinstance(point, FuncProcessPoint) else {}
    return {key: each for key, each in closures.items() if isinstance(each, FlowGraphProcessPoint)}
