"""The section of a message's layout that holds a tensor's quantization encoding."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from dflow.dtypes import (
    AxisScaleOffset,
    BlockwiseExpansion,
    BwAxisScaleOffset,
    BwScaleOffset,
    DType,
    Encoding,
    ScaleOffset,
)
from dflow.errors import LayoutError

_HEAD = struct.Struct("<BBBBII")  # scheme, bitwidth, axis, storage bits, channels, blocks
_PAIR = struct.Struct("<fi")
_SCHEMES = (ScaleOffset, AxisScaleOffset, BwScaleOffset, BwAxisScaleOffset, BlockwiseExpansion)


def _head(encoding: Encoding) -> tuple[int, ...]:
    scheme = next(n for n, cls in enumerate(_SCHEMES, 1) if isinstance(encoding, cls))
    bitwidth = getattr(encoding, "bitwidth", 0)
    if isinstance(encoding, ScaleOffset | BwScaleOffset):
        return scheme, bitwidth, 0, 0, 1, 0
    if isinstance(encoding, BlockwiseExpansion):
        bitwidth = encoding.block_scale_bitwidth
        storage, blocks = encoding.block_storage_bits, encoding.num_blocks_per_axis
    else:
        storage = blocks = 0
    return scheme, bitwidth, encoding.axis, storage, len(encoding.scales), blocks


def pack_encoding(encoding: Encoding) -> bytes:
    parts = [_HEAD.pack(*_head(encoding))]
    if isinstance(encoding, ScaleOffset | BwScaleOffset):
        parts.append(_PAIR.pack(encoding.scale, encoding.offset))
    else:
        parts += map(_PAIR.pack, encoding.scales, encoding.offsets)
    if isinstance(encoding, BlockwiseExpansion):
        storage = f"<u{encoding.block_storage_bits // 8}"
        parts.append(np.array(encoding.block_scales, storage).tobytes())
    return b"".join(parts)


def unpack_encoding(section: memoryview, shape: Sequence[int], dtype: DType) -> Encoding:
    """Raises LayoutError unless the section is a valid encoding of such a tensor."""
    if len(section) < _HEAD.size:
        raise LayoutError("encoding_size", f"{len(section)} bytes are too few for an encoding")
    head = _HEAD.unpack_from(section)
    scheme, _, _, storage, channels, blocks = head
    if not 1 <= scheme <= len(_SCHEMES):
        raise LayoutError("encoding.scheme", f"{scheme} is no quantization scheme")
    if storage not in ((8, 16) if _SCHEMES[scheme - 1] is BlockwiseExpansion else (0,)):
        raise LayoutError("encoding.storage_bits", f"{storage} does not suit scheme {scheme}")
    pairs_end = _HEAD.size + channels * _PAIR.size
    size = pairs_end + channels * blocks * storage // 8
    if len(section) != size:
        raise LayoutError("encoding_size", f"{len(section)}, but the encoding takes {size} bytes")
    try:
        encoding = _build(head, section[_HEAD.size : pairs_end], section[pairs_end:])
        encoding.check(shape, dtype)
    except ValueError as error:
        raise LayoutError("encoding", str(error)) from None
    if _head(encoding) != head:
        raise LayoutError("encoding", f"a field that scheme {scheme} does not use is not 0")
    return encoding


def _build(head: tuple[Any, ...], pairs: memoryview, multipliers: memoryview) -> Encoding:
    scheme, bitwidth, axis, storage, channels, blocks = head
    cls = _SCHEMES[scheme - 1]
    table = np.frombuffer(pairs, [("scale", "<f4"), ("offset", "<i4")])
    scales, offsets = table["scale"].tolist(), table["offset"].tolist()
    if cls is AxisScaleOffset:
        return AxisScaleOffset(axis, scales, offsets)
    if cls is BwAxisScaleOffset:
        return BwAxisScaleOffset(bitwidth, axis, scales, offsets)
    if cls is BlockwiseExpansion:
        return BlockwiseExpansion(
            axis,
            scales,
            offsets,
            num_blocks_per_axis=blocks,
            block_scales=np.frombuffer(multipliers, f"<u{storage // 8}").tolist(),
            block_scale_bitwidth=bitwidth,
            block_storage_bits=storage,
        )
    if channels != 1:
        raise ValueError(f"scheme {scheme} has one scale, not {channels}")
    if cls is ScaleOffset:
        return ScaleOffset(scales[0], offsets[0])
    return BwScaleOffset(bitwidth, scales[0], offsets[0])
