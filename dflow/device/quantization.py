"""Converts between real values and the integers of an encoding."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dflow._core.data import Tensor, kernels
from dflow.dtypes import BlockwiseExpansion, DType, Encoding


def quantize(array: ArrayLike, encoding: Encoding, dtype: DTypeLike | DType) -> Tensor:
    """A new Tensor of `clamp(round_half_even(x / scale) - offset)` that carries `encoding`.

    `dtype` is an integer type of 8, 16 or 32 bits. Values are first made float32. Infinities
    saturate, and NaN is quantized as 0. Raises ValueError if the encoding does not fit the array.
    """
    if isinstance(array, Tensor) and array.encoding is not None:
        raise ValueError("the tensor is already quantized; dequantize it first")
    values, stored = _native(array), _storage_type(dtype)
    _check(encoding, values.shape, stored)
    out = np.empty(values.shape, stored)
    kernels.quantize(values, encoding, out)
    return Tensor.wrap(out, encoding=encoding)


def dequantize(tensor: Tensor | ArrayLike, encoding: Encoding | None = None) -> NDArray[np.float32]:
    """A new float32 array of `(q + offset) * scale`.

    `encoding` is for integers that do not carry one; given for a Tensor, it replaces the Tensor's.
    """
    if encoding is None and isinstance(tensor, Tensor):
        encoding = tensor.encoding
    if encoding is None:
        raise ValueError("the values have no encoding; pass one, as in dequantize(q, encoding)")
    stored = _native(tensor)
    _check(encoding, stored.shape, _storage_type(stored.dtype))
    out = np.empty(stored.shape, np.float32)
    kernels.dequantize(stored, encoding, out)
    return out


def blockwise_encoding(
    scales: ArrayLike, axis: int = 0, *, block_scale_bitwidth: int = 4
) -> BlockwiseExpansion:
    """The encoding that comes closest to float `scales`, which has a row for each channel.

    A channel's largest scale is kept, and its others become whole multiples of that one divided
    by `2 ** block_scale_bitwidth`.
    """
    wanted = np.asarray(scales, np.float32)
    if wanted.ndim != 2 or not wanted.size:
        raise ValueError(f"scales has shape {wanted.shape}, expected (channels, blocks)")
    if not np.all((wanted > 0) & np.isfinite(wanted)):
        raise ValueError("every scale must be positive and finite as a float32")
    levels = 2**block_scale_bitwidth
    channels = wanted.max(axis=1) / levels
    multipliers = np.clip(np.rint(wanted / channels[:, None]), 1, levels)
    return BlockwiseExpansion(
        axis,
        channels.tolist(),
        num_blocks_per_axis=wanted.shape[1],
        block_scales=multipliers.astype(int).ravel().tolist(),
        block_scale_bitwidth=block_scale_bitwidth,
        block_storage_bits=8 if levels < 256 else 16,
    )


def _native(values: Tensor | ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _storage_type(dtype: Any) -> np.dtype[Any]:
    try:
        found = dtype.to_numpy() if isinstance(dtype, DType) else np.dtype(dtype)
    except TypeError:
        found = np.dtype(object)
    if found.kind not in "iu" or found.itemsize > 4:
        raise TypeError(
            f"quantized values are integers of 8, 16 or 32 bits, not {dtype!r}; "
            "for other widths, use the next wider type with BwScaleOffset"
        )
    return found.newbyteorder("=")


def _check(encoding: Encoding, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not isinstance(encoding, Encoding):
        raise TypeError(f"expected an encoding such as ScaleOffset(0.5, -128), not {encoding!r}")
    encoding.check(shape, DType.from_numpy(dtype))
