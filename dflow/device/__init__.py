"""A simulated NPU: its own memory, an ordered queue, limits and loss, with real results."""

from dflow.device.builder import GraphBuilder, Operand
from dflow.device.compiled import CompiledGraph
from dflow.device.context import Context, create_context
from dflow.device.errors import (
    InvalidStateError,
    NotSupportedError,
    OperationError,
    ProfileError,
    UnknownError,
)
from dflow.device.profile import DeviceProfile
from dflow.device.tensor import DeviceTensor
from dflow.errors import DeviceError

__all__ = [
    "CompiledGraph",
    "Context",
    "DeviceError",
    "DeviceProfile",
    "DeviceTensor",
    "GraphBuilder",
    "InvalidStateError",
    "NotSupportedError",
    "Operand",
    "OperationError",
    "ProfileError",
    "UnknownError",
    "create_context",
]
