"""Says what an actor needs, and where it belongs, in Ray's terms."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dflow.errors import GraphError
from dflow.plan.nodes import Node, Plan, Server

_RAY_NAMES = {"num_cpus": "CPU", "num_gpus": "GPU", "num_npus": "NPU"}
_MEGABYTE = 1 << 20
_STORE_SHARE = 0.25  # the rest is for calls in flight, copies on other Ray nodes, and the user

RayNode = Mapping[str, Any]  # an entry of ray.nodes()


def demand(node: Node) -> dict[str, float]:
    """Each instance's resources, by Ray's names and in its units."""
    return {
        _RAY_NAMES.get(name, name): amount * _MEGABYTE if name == "memory" else amount
        for name, amount in (node.options.resources or {}).items()
        if amount
    }


def describe(resources: Mapping[str, float]) -> str:
    """In the names and units of the `resources` option."""
    names = {theirs: ours for ours, theirs in _RAY_NAMES.items()}
    shown = [
        f"memory={amount / _MEGABYTE:.0f} MB"
        if name == "memory"
        else f"{names.get(name, name)}={amount:g}"
        for name, amount in sorted(resources.items())
        if not name.startswith("node:") and name != "object_store_memory"
    ]
    return f"({', '.join(shown)})"


def alive_nodes(ray: Any) -> list[RayNode]:
    alive = [node for node in ray.nodes() if node["Alive"]]
    return sorted(alive, key=lambda node: (node["NodeManagerAddress"], node["NodeID"]))


def check_room(needs: Mapping[str, float], instances: int, nodes: list[RayNode]) -> None:
    """Ray would wait for ever for resources that do not exist."""
    if not needs:
        return
    room = sum(
        min(int(node["Resources"].get(name, 0) / amount + 1e-9) for name, amount in needs.items())
        for node in nodes
    )
    if room < instances:
        offers = ", ".join(describe(node["Resources"]) for node in nodes)
        raise GraphError(
            f"it asks for {describe(needs)} for each of {instances} instance(s), but there is room "
            f"for {room} on Ray nodes that have {offers}; ask for less, or add a Ray node"
        )


def check_total(plan: Plan, nodes: list[RayNode]) -> None:
    """Nodes that each have room may still not have it together."""
    users = [node for node in plan.nodes if node.options.run_on == "ray" and demand(node)]
    asked: Counter[str] = Counter()
    present: Counter[str] = Counter()
    for node in users:
        asked.update({name: amount * node.instances for name, amount in demand(node).items()})
    for each in nodes:
        present.update(each["Resources"])
    if any(amount > present[name] + 1e-9 for name, amount in asked.items()):
        raise GraphError(
            f"nodes {', '.join(repr(node.name) for node in users)} together ask for "
            f"{describe(asked)}, but the cluster has {describe(present)}"
        )


def store_share(senders: int, nodes: list[RayNode]) -> float:
    """The bytes that each of so many actors may keep waiting in the object store."""
    stores: list[float] = [node["Resources"].get("object_store_memory", 0) for node in nodes]
    return min(max(stores, default=0), sum(stores) / max(senders, 1)) * _STORE_SHARE


def home_of(ray: Any, plan: Plan, server: Server | None, nodes: list[RayNode]) -> RayNode:
    """The Ray node that stands for a server of a deploy file. None is the caller's."""
    here = ray.get_runtime_context().get_node_id()
    if server is None:
        return next((node for node in nodes if node["NodeID"] == here), nodes[0])
    servers = sorted(
        {each for node in plan.nodes for each in node.servers or () if each},
        key=lambda each: (each.cluster, each.number),
    )
    named = {each: _named_node(each, nodes) for each in servers}
    others = [node for node in nodes if node["NodeID"] != here and node not in named.values()]
    in_order = dict(zip((each for each in servers if not named[each]), others, strict=False))
    home = named[server] or in_order.get(server)
    if home is None:
        raise GraphError(
            f"the deploy file names {len(servers)} other server(s), but no Ray node is left for "
            f"server {server.cluster}:{server.number}; add one, or give one of the {len(nodes)} "
            f"the resource {_label(server)!r}"
        )
    return home


def _label(server: Server) -> str:
    return f"server_{server.cluster}_{server.number}"


def _named_node(server: Server, nodes: list[RayNode]) -> RayNode | None:
    labelled = [node for node in nodes if _label(server) in node["Resources"]]
    addressed = [node for node in nodes if node["NodeManagerAddress"] == server.address]
    return labelled[0] if labelled else addressed[0] if len(addressed) == 1 else None


def actor_options(needs: Mapping[str, float], home: RayNode | None) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    custom = dict(needs)
    return {
        "num_cpus": custom.pop("CPU", 0),
        "num_gpus": custom.pop("GPU", None),
        "memory": int(custom.pop("memory", 0)) or None,
        "resources": custom,
        "scheduling_strategy": (
            "SPREAD" if home is None else NodeAffinitySchedulingStrategy(home["NodeID"], soft=False)
        ),
    }
