"""The hosts, and which of them a node has."""

from collections.abc import Callable
from typing import NamedTuple

from dflow.plan.nodes import Node, is_async
from dflow.runtime.hosts import local
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.instances.base import Instance, Seat


class Host(NamedTuple):
    load: Callable[[Seat, HostContext], Instance]  # blocks until the instance is ready
    pinned: bool = False  # it is loaded, and then run, on a thread of its own
    remote: bool = False  # its calls only wait, so it loads beside others and is outside `workers`
    bundles: bool = False  # a call is dear, so its instances take several messages at a time


def _load_in_process(seat: Seat, context: HostContext) -> Instance:
    from dflow.runtime.hosts import process

    return process.load(seat, context)


def _load_in_ray(seat: Seat, context: HostContext) -> Instance:
    from dflow.runtime.hosts.ray import host

    return host.load(seat, context)


def _load_on_loop(seat: Seat, context: HostContext) -> Instance:
    from dflow.runtime.hosts import loop

    return loop.load(seat, context)


def _load_timed(seat: Seat, context: HostContext) -> Instance:
    from dflow.runtime.hosts.timed import host

    return host.load(seat, context)


_BY_RUN_ON = {
    "pool": Host(local.load),
    "thread": Host(local.load, pinned=True),
    "process": Host(_load_in_process, remote=True, bundles=True),
    "ray": Host(_load_in_ray, remote=True, bundles=True),
}
_LOOP = Host(_load_on_loop)
_TIMED = Host(_load_timed, remote=True)


def host_of(node: Node) -> Host:
    if is_async(node):
        return _LOOP
    host = _BY_RUN_ON[node.options.run_on]
    return _TIMED if node.options.call_timeout and not host.remote else host
