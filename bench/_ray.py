"""A Ray of this machine alone."""

import contextlib
import os
import socket
from collections.abc import Iterator
from types import ModuleType

from bench.harness import Absent, optional


@contextlib.contextmanager
def local_ray() -> Iterator[ModuleType]:
    ray = optional("ray")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # Ray looks for outside addresses
        raise Absent("Ray needs a network namespace with only loopback")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with ray.init(address="local", include_dashboard=False, logging_level="error"):
        yield ray
