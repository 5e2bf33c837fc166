"""Pipes between processes, with TensorPipe's two-step receive.

`dflow.transport.worker` starts the processes that nodes run in.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dflow.transport.pipes.devices import register_device, unregister_device
    from dflow.transport.pipes.endpoints import Listener, connect, listen, pair
    from dflow.transport.pipes.pipe import Pipe
    from dflow.transport.pipes.records import Allocation, Descriptor, Message

__all__ = [
    "Allocation",
    "Descriptor",
    "Listener",
    "Message",
    "Pipe",
    "connect",
    "listen",
    "pair",
    "register_device",
    "unregister_device",
]

# Loaded on first use, so that a worker process does not pay for sockets and futures.
_MODULES = {
    "Allocation": "records",
    "Descriptor": "records",
    "Listener": "endpoints",
    "Message": "records",
    "Pipe": "pipe",
    "connect": "endpoints",
    "listen": "endpoints",
    "pair": "endpoints",
    "register_device": "devices",
    "unregister_device": "devices",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.pipes.{_MODULES[name]}")
    value = globals()[name] = getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
