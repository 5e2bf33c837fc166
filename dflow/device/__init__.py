"""A simulated NPU: its own memory, an ordered queue, limits and loss, with real results."""

import importlib
from types import ModuleType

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
from dflow.device.quantization import blockwise_encoding, dequantize, quantize
from dflow.device.tensor import DeviceTensor
from dflow.device.whole_model.compiled import CompiledModel
from dflow.device.whole_model.report import Report
from dflow.dtypes import (
    AxisScaleOffset,
    BlockwiseExpansion,
    BwAxisScaleOffset,
    BwScaleOffset,
    ScaleOffset,
)
from dflow.errors import DeviceError

__all__ = [
    "AxisScaleOffset",
    "BlockwiseExpansion",
    "BwAxisScaleOffset",
    "BwScaleOffset",
    "CompiledGraph",
    "CompiledModel",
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
    "Report",
    "ScaleOffset",
    "UnknownError",
    "blockwise_encoding",
    "create_context",
    "dequantize",
    "quantize",
]


def __getattr__(name: str) -> ModuleType:
    if name == "qnn":  # few need it, so it loads on first use
        return importlib.import_module("dflow.device.qnn")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
