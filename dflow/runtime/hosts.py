"""Where instances live: one host for each value of `run_on`."""

from collections.abc import Callable
from typing import NamedTuple

from dflow.runtime.instances import Instance, Seat, load_here


class Host(NamedTuple):
    load: Callable[[Seat], Instance]  # blocks until the instance is ready
    pinned: bool = False  # it is loaded, and then run, on a thread of its own
    remote: bool = False  # its calls only wait, so it loads beside others and is outside `workers`
    bundles: bool = False  # a call is dear, so its instances have `call_bundle`


def _load_in_process(seat: Seat) -> Instance:
    from dflow.runtime.remote import process

    return process.load(seat)


def _load_in_ray(seat: Seat) -> Instance:
    from dflow.runtime.remote import ray_host

    return ray_host.load(seat)


HOSTS = {
    "pool": Host(load_here),
    "thread": Host(load_here, pinned=True),
    "process": Host(_load_in_process, remote=True),
    "ray": Host(_load_in_ray, remote=True, bundles=True),
}
