"""Between a tensor as it is stored and the values that ops compute with.

Ops see quantized and float tensors as float32, and plain integers as they are. The arithmetic is
that of `dflow.device.quantize` and `dequantize`, written in the builder's operators.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflow import dtypes
from dflow.device.builder import GraphBuilder, Operand
from dflow.device.qnn import enums
from dflow.device.qnn._data import device_type, numpy_type
from dflow.device.qnn.quant_info import pairs_of
from dflow.device.qnn.tensor_wrappers import TensorWrapper

_PAST_EVERY_LEVEL = 2**40


class _Grid(NamedTuple):
    """The levels of a quantized tensor. `scale` and `offset` broadcast against it."""

    scale: NDArray[np.float32]
    offset: NDArray[np.int64]
    low: int
    levels: int
    is_plain: bool  # 8 whole bits and zero points among them, as WebNN's own operators need


def _grid(tensor: TensorWrapper) -> _Grid:
    encoding, dims, stored = tensor._encoding, tensor._dims, numpy_type(tensor._data_type)
    pairs, axis = pairs_of(encoding)
    shape = [len(pairs) if i == axis else 1 for i in range(len(dims))]
    scale = np.array([pair.scale for pair in pairs], np.float32).reshape(shape)
    offset = np.array([pair.offset for pair in pairs], np.int64).reshape(shape)
    bits = getattr(encoding, "bitwidth", 8 * stored.itemsize)
    if isinstance(encoding, dtypes.BlockwiseExpansion):
        bits -= encoding.block_scale_bitwidth  # a value times its multiplier fits the element
        if bits < 1:
            raise TypeError(f"the block scales of {tensor._name!r} leave no bits for its values")
        block = math.prod(dims) // len(encoding.block_scales)
        multipliers = np.repeat(np.array(encoding.block_scales, np.float32), block)
        by_channel = multipliers.reshape(dims[axis], *dims[:axis], *dims[axis + 1 :])
        scale = scale * np.moveaxis(by_channel, 0, axis)
    low = -(2 ** (bits - 1)) if stored.kind == "i" else 0
    is_plain = (
        bits == 8 and stored.itemsize == 1 and low <= -offset.max() <= -offset.min() < low + 256
    )
    return _Grid(scale, offset, low, 2**bits, bool(is_plain))


def _wrap(b: GraphBuilder, x: Operand, low: int, count: int) -> Operand:
    """The int64 among the `count` from `low` that has the same low bits as `x`, of 32 bits."""
    modulus = b.constant(count, "int64")
    x = b.add(b.cast(x, "int64"), b.constant(_PAST_EVERY_LEVEL - low, "int64"))
    return b.add(b.sub(x, b.mul(b.div(x, modulus), modulus)), b.constant(low, "int64"))


def _cast(b: GraphBuilder, x: Operand, dtype: Any) -> Operand:
    return x if x.dtype == dtype else b.cast(x, dtype)


def decode(b: GraphBuilder, x: Operand, tensor: TensorWrapper) -> Operand:
    """The values that the stored `x` stands for."""
    if tensor._encoding is None:
        return b.cast(x, "float32") if x.dtype == "float16" else x
    grid = _grid(tensor)
    scale = b.constant(grid.scale)
    if grid.is_plain:
        return b.dequantize_linear(x, scale, b.constant(-grid.offset, x.dtype))
    scaled = b.add(_wrap(b, x, grid.low, grid.levels), b.constant(grid.offset))
    return b.mul(b.cast(scaled, "float32"), scale)


def encode(b: GraphBuilder, x: Operand, tensor: TensorWrapper) -> Operand:
    """The stored form of the values `x`."""
    stored = device_type(tensor._data_type)
    if (x.dtype == "float32") != (tensor._encoding is not None or stored.startswith("float")):
        result = "real numbers" if x.dtype == "float32" else "integers"
        raise TypeError(
            f"the result is {result}, which the output {tensor._name!r} of "
            f"{tensor._data_type.name} cannot hold; change its type, or add a Cast"
        )
    if tensor._encoding is None:
        return cast(b, x, tensor)
    grid = _grid(tensor)
    scale = b.constant(grid.scale)
    if grid.is_plain:
        return b.quantize_linear(x, scale, b.constant(-grid.offset, stored))
    scaled = b.round_even(b.div(x, scale))
    scaled = b.where(b.is_nan(scaled), b.constant(0.0), scaled)
    scaled = b.clamp(scaled, min_value=-_PAST_EVERY_LEVEL, max_value=_PAST_EVERY_LEVEL)
    levels = b.sub(b.cast(scaled, "int64"), b.constant(grid.offset))
    levels = b.clamp(levels, min_value=grid.low, max_value=grid.low + grid.levels - 1)
    has_bitwidth = isinstance(tensor._encoding, dtypes.BwScaleOffset | dtypes.BwAxisScaleOffset)
    if has_bitwidth and grid.levels < 256 ** numpy_type(tensor._data_type).itemsize:
        levels = _wrap(b, levels, 0, grid.levels)  # the unused high bits are zeros
    return b.cast(levels, stored)


def cast(b: GraphBuilder, x: Operand, tensor: TensorWrapper) -> Operand:
    """`x` converted to the tensor's type as C would, whatever its encoding."""
    if tensor._data_type == enums.QNN_DATATYPE_BOOL_8:
        return b.not_equal(x, b.constant(0, x.dtype))
    dtype = numpy_type(tensor._data_type)
    if dtype.name.endswith("int16"):
        x = _wrap(b, _cast(b, x, "int32"), np.iinfo(dtype).min, 2**16)
    return _cast(b, x, device_type(tensor._data_type))
