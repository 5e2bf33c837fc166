"""The device lists of a deploy file, and the NUMA config that says which devices exist."""

import itertools
import math
import os
import re
import unicodedata
from typing import NamedTuple

from dflow.graph.cann.sections import Section
from dflow.plan.nodes import Server
from dflow.plan.options import MAX_INSTANCES

MAX_ID = 2**31 - 1
HOST = -1  # the item that stands for a server's CPU

Address = tuple[int, ...]  # cluster, server, item and die


class Device(NamedTuple):
    id: int
    server: Server | None  # None: this machine


def parse_devices(text: str) -> list[Address]:
    """The devices of a list such as "0:0:0~1, 0:1:0:0". Raises ValueError."""
    plain = unicodedata.normalize("NFKC", text)  # an input method may give wide punctuation
    entries = [_fields(entry.strip()) for entry in plain.split(",") if entry.strip()]
    if not entries:
        raise ValueError('it names no device; write one as "0:0:0:0"')
    count = sum(math.prod(map(len, fields)) for fields in entries)
    if count > MAX_INSTANCES:
        raise ValueError(f"it makes {count} instances, and the limit is {MAX_INSTANCES}")
    return [address for fields in entries for address in itertools.product(*fields)]


def _fields(entry: str) -> list[range]:
    matches = [
        re.fullmatch(r"\s*(-1|[0-9]{1,18})\s*(?:~\s*([0-9]{1,18})\s*)?", field)
        for field in entry.split(":")
    ]
    fields = [range(int(m[1]), int(m[2] or m[1]) + 1) for m in matches if m]
    if len(matches) not in (3, 4) or not all(matches) or min(f.start for f in fields[:2]) < 0:
        raise ValueError(
            f"{entry!r} is not a device; write cluster:server:item or cluster:server:item:die, "
            "each a number or a range such as 0~3, with commas between devices"
        )
    if not all(fields):
        raise ValueError(f"{entry!r} has a range that runs backwards; put the lower number first")
    return fields if len(fields) == 4 else [*fields, range(1)]


class Machines:
    """What RESOURCE_CONFIG_PATH describes. Without that file, any device exists."""

    def __init__(self) -> None:
        self._path = os.environ.get("RESOURCE_CONFIG_PATH", "").strip()
        self._servers: dict[tuple[int, int], tuple[Server | None, list[int]]] = {}
        if self._path:
            top = Section.read("NUMA config (RESOURCE_CONFIG_PATH)", self._path)
            for number, cluster in enumerate(top.sections("cluster")):
                self._add_cluster(number, cluster.sections("cluster_nodes"))

    def _add_cluster(self, cluster: int, nodes: list[Section]) -> None:
        has_local = cluster > 0 or any(node.flag("is_local") for node in nodes)
        for position, node in enumerate(nodes):
            number = node.number("node_id", 0, MAX_ID)
            if (cluster, number) in self._servers:
                node.refuse("node_id", f"{number} is used twice; give each server its own")
            is_local = node.flag("is_local", default=not has_local and position == 0)
            server = Server(cluster, number, node.text("ipaddr", "") or None)
            ids = [
                item.number("device_id" if "device_id" in item else "item_id", 0, MAX_ID, i)
                for i, item in enumerate(node.sections("item_list"))
            ]
            self._servers[cluster, number] = None if is_local else server, ids

    def device(self, address: Address) -> Device:
        """Raises ValueError for a device that the NUMA config does not have."""
        cluster, number, item, _ = address
        if not self._path:
            if item > MAX_ID:
                raise ValueError(f"a device id is at most {MAX_ID}, not {item}")
            return Device(max(item, 0), Server(cluster, number) if cluster or number else None)
        if (cluster, number) not in self._servers:
            known = ", ".join(f"{c}:{n}" for c, n in self._servers)
            raise ValueError(f"{self._path!r} has no server {cluster}:{number}, only {known}")
        server, ids = self._servers[cluster, number]
        if item >= len(ids):
            raise ValueError(
                f"server {cluster}:{number} of {self._path!r} has {len(ids)} item(s), numbered "
                f"from 0 by their position, so no item {item}"
            )
        return Device(0 if item == HOST else ids[item], server)
