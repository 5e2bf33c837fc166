"""What a tensor or a graph needs of the context that made it."""

from typing import Protocol

from dflow._core.system import Origin
from dflow.device.faults import Faults
from dflow.device.memory import Memory
from dflow.device.timeline import Timeline


class Owner(Protocol):
    """A `Context`, as what it makes sees it."""

    name: str
    _faults: Faults
    _origin: Origin  # a forked child must not take the locks of its copy
    _memory: Memory
    _timeline: Timeline

    def _check_alive(self) -> None: ...

    def _next_fault(self) -> str | None: ...
