"""Between QNN's `quant_info` dictionaries and dflow's encodings."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dflow import dtypes
from dflow.device.qnn import enums
from dflow.device.qnn._data import member

_STORAGE_BITS = {
    enums.QNN_BLOCKWISE_EXPANSION_BITWIDTH_SCALE_STORAGE_8: 8,
    enums.QNN_BLOCKWISE_EXPANSION_BITWIDTH_SCALE_STORAGE_16: 16,
}


@dataclass(frozen=True, init=False)
class Qnn_ScaleOffset_t:
    """`real = (q + offset) * scale`. The scale is rounded to float32."""

    scale: float
    offset: int

    def __init__(self, scale: float, offset: int) -> None:
        with np.errstate(over="ignore"):
            vars(self).update(scale=float(np.float32(float(scale))), offset=operator.index(offset))


def _columns(pairs: Any) -> tuple[list[float], list[int]]:
    if isinstance(pairs, np.ndarray) and {"scale", "offset"} <= set(pairs.dtype.names or ()):
        pairs = map(Qnn_ScaleOffset_t, pairs["scale"].flat, pairs["offset"].flat)
    checked = list(pairs)
    if not all(isinstance(pair, Qnn_ScaleOffset_t) for pair in checked):
        raise TypeError(
            "each scale and offset must be a Qnn_ScaleOffset_t(scale, offset), or a row of an "
            "array with the fields 'scale' and 'offset'"
        )
    return [pair.scale for pair in checked], [pair.offset for pair in checked]


def _multipliers(given: Any, bits: int, count: int) -> list[int]:
    """`count` multipliers, from as many numbers or from their bytes, the low one first."""
    if not isinstance(given, bytes | bytearray):
        numbers: list[int] = np.ravel(given).tolist()
        if bits == 8 or len(numbers) != 2 * count:
            return numbers
        if not all(isinstance(number, int) and 0 <= number < 256 for number in numbers):
            raise ValueError(
                f"block_scales has two items for each of the {count} blocks, so each must be a "
                "byte, from 0 to 255"
            )
        given = bytes(numbers)
    return [int(number) for number in np.frombuffer(given, f"<u{bits // 8}")]


def _blockwise(info: Mapping[str, Any]) -> dtypes.BlockwiseExpansion:
    storage = member(
        "block_storage_type",
        info["block_storage_type"],
        enums.Qnn_BlockwiseExpansionBlockScaleStorageType_t,
    )
    if storage not in _STORAGE_BITS:
        raise ValueError("block_storage_type is undefined; choose 8 or 16 bits")
    scales, offsets = _columns(info["block_scale_offset"])
    blocks = info["num_blocks_per_axis"]
    return dtypes.BlockwiseExpansion(
        info["axis"],
        scales,
        offsets,
        num_blocks_per_axis=blocks,
        block_scales=_multipliers(
            info["block_scales"], _STORAGE_BITS[storage], len(scales) * operator.index(blocks)
        ),
        block_scale_bitwidth=info["block_scale_bitwidth"],
        block_storage_bits=_STORAGE_BITS[storage],
    )


def to_encoding(
    kind: enums.Qnn_QuantizationEncoding_t, info: Mapping[str, Any]
) -> dtypes.Encoding | None:
    """The encoding that `info` describes. Keys that this kind does not use are ignored."""
    try:
        match kind:
            case enums.QNN_QUANTIZATION_ENCODING_SCALE_OFFSET:
                return dtypes.ScaleOffset(info["scale"], info["offset"])
            case enums.QNN_QUANTIZATION_ENCODING_BW_SCALE_OFFSET:
                return dtypes.BwScaleOffset(info["bitwidth"], info["scale"], info["offset"])
            case enums.QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET:
                return dtypes.AxisScaleOffset(info["axis"], *_columns(info["scale_offset"]))
            case enums.QNN_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET:
                columns = _columns(info["scale_offset"])
                return dtypes.BwAxisScaleOffset(info["bitwidth"], info["axis"], *columns)
            case enums.QNN_QUANTIZATION_ENCODING_BLOCKWISE_EXPANSION:
                return _blockwise(info)
    except KeyError as error:
        raise ValueError(f"quant_info lacks the key {error}, which {kind.name} needs") from None
    return None


def pairs_of(encoding: dtypes.Encoding | None) -> tuple[list[Qnn_ScaleOffset_t], int]:
    """An encoding's scales and offsets, and their axis: -1 if there is one for the tensor."""
    if encoding is None:
        return [], -1
    if isinstance(encoding, dtypes.ScaleOffset | dtypes.BwScaleOffset):
        return [Qnn_ScaleOffset_t(encoding.scale, encoding.offset)], -1
    return list(map(Qnn_ScaleOffset_t, encoding.scales, encoding.offsets)), encoding.axis
