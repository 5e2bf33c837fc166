"""Modelled time, and the part that each unit of the device has in it."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import numpy as np

from dflow.device.events import Units
from dflow.device.hardware import Hardware, peak_rate

# The operators that run on the matrix unit, by WebNN's names.
MATRIX_OPERATORS: Final = frozenset(
    ("conv2d", "conv_transpose2d", "gemm", "gru", "gru_cell", "lstm", "lstm_cell", "matmul")
)
_PICTURE_CHANNELS: Final = 3

Unit: TypeAlias = Literal["matrix", "depthwise", "vector"]


class Load(NamedTuple):
    """What one layer asks of a device. When fitting, each number is an array, for many layers."""

    data_type: str
    unit: Unit
    operations: Any  # a multiply-add counts as two, and twice that on 16-bit integers
    vector_bytes: Any  # the same work, for a unit that takes so many bytes at a time
    weights: Any  # bytes, as the next two
    read: Any
    written: Any


def arithmetic_seconds(device: Hardware, load: Load) -> Any:
    """Depthwise and vector work go at the peak rate, unless the device has a rate for them."""
    rate = {"depthwise": device.depthwise_ops, "vector": device.vector_ops}.get(load.unit)
    return load.vector_bytes / rate if rate else load.operations / peak_rate(device, load.data_type)


def traffic_seconds(device: Hardware, load: Load) -> Any:
    """Weights always come from memory, and activations as far as the chip cannot hold them."""
    spilled = np.maximum(load.read + load.written - device.on_chip_bytes, 0)
    return (load.weights + spilled) / device.memory_bandwidth


def channel_padding(device: Hardware, inputs: int, outputs: int) -> float:
    """By how much a convolution's work grows, when the channels of a group are rounded up.

    The few channels of a picture are packed with their neighbours instead.
    """
    step = device.channel_multiple
    if inputs <= _PICTURE_CHANNELS or not outputs:
        return 1
    return math.ceil(inputs / step) * math.ceil(outputs / step) * step**2 / (inputs * outputs)


class Work(NamedTuple):
    """In seconds. The units work at the same time, so theirs do not add up to `seconds`."""

    seconds: float = 0.0
    matrix: float = 0.0
    vector: float = 0.0
    loads: float = 0.0
    stores: float = 0.0

    @classmethod
    def of(cls, device: Hardware, load: Load) -> "Work":
        arithmetic = arithmetic_seconds(device, load)
        traffic = float(traffic_seconds(device, load))
        stored = load.written / max(load.weights + load.read + load.written, 1)
        return cls(
            device.layer_seconds + max(arithmetic, traffic),
            0.0 if load.unit == "vector" else arithmetic,
            arithmetic if load.unit == "vector" else 0.0,
            traffic * (1 - stored),
            traffic * stored,
        )

    @classmethod
    def of_operator(
        cls,
        device: Hardware,
        operations: int,
        read: int,
        written: int,
        data_type: str,
        *,
        is_matrix: bool,
        is_depthwise: bool = False,
        weights: int = 0,
    ) -> "Work":
        """Of a builder's or a QNN operator, which is never fused. `weights` are part of `read`."""
        unit: Unit = "depthwise" if is_depthwise else "matrix" if is_matrix else "vector"
        width = 1 if "int4" in data_type else np.dtype(data_type).itemsize
        traffic = weights, read - weights, written
        return cls.of(
            device, Load(data_type, unit, operations, operations * width or written, *traffic)
        )

    @classmethod
    def total(cls, parts: Iterable["Work"]) -> "Work":
        return cls(*map(sum, zip(*parts, strict=True)))

    def ratios(self, launch_seconds: float) -> Units:
        """Each unit's share of a dispatch, by Ascend's names. The scalar unit does the launch."""
        whole = (self.seconds + launch_seconds) or 1
        names = "mac_ratio", "vec_ratio", "mte2_ratio", "mte3_ratio", "scalar_ratio"
        parts = (*self[1:], launch_seconds)
        return tuple((name, round(s / whole, 4)) for name, s in zip(names, parts, strict=True))


NO_WORK: Final = Work()

# Fixed, or worked out from the inputs.
ModelledWork: TypeAlias = Work | Callable[[Mapping[str, Any]], Work]
