"""An object in a fresh interpreter, called as if it were here.

docs/transport.md describes what crosses, and how.
"""

from dflow.transport.workers._child import call_parent
from dflow.transport.workers._failures import RemoteError, RemoteTraceback
from dflow.transport.workers._parent import Worker, WorkerDied
from dflow.transport.workers.startup import STARTUP_HOOKS

__all__ = [
    "STARTUP_HOOKS",
    "RemoteError",
    "RemoteTraceback",
    "Worker",
    "WorkerDied",
    "call_parent",
]
