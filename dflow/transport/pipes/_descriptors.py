"""The entries that describe a frame's payloads and tensors.

Most messages are laid out like some recent one, so both directions remember their answers.
"""

import functools
import math
import re
import struct
from typing import Any

import numpy as np

from dflow._extras import require
from dflow.errors import LayoutError
from dflow.transport.pipes import devices
from dflow.transport.pipes.records import Descriptor

MAX_RANK = 32

_REMEMBERED = 64
_REMEMBERED_BYTES = 1024
_U8, _U32, _U64 = struct.Struct("<B"), struct.Struct("<I"), struct.Struct("<Q")
_DTYPE = re.compile(r"[<>|][biufcSUMm][1-9][0-9]{0,7}(\[[0-9]{0,6}[A-Za-z]{1,2}\])?|bfloat16")

Entries = tuple[tuple[Descriptor.Payload, ...], tuple[Descriptor.Tensor, ...], int]


def tensor_fields(
    source: str, target: str, dtype: np.dtype[Any], shape: tuple[int, ...], index: int
) -> bytes:
    """What follows the metadata in a tensor's entry."""
    return _recent_fields(source, target, dtype, shape, index)


def _fields(
    source: str, target: str, dtype: np.dtype[Any], shape: tuple[int, ...], index: int
) -> bytes:
    what = f"tensors[{index}]"
    if len(shape) > MAX_RANK:
        raise LayoutError(f"{what}.rank", f"{len(shape)} is over {MAX_RANK}")
    words = _word(source) + _word(target) + _word(_dtype_name(dtype, what))
    return words + struct.pack(f"<B{len(shape)}Q", len(shape), *shape)


def decode_entries(data: bytes, payload_count: int, tensor_count: int) -> Entries:
    """The payloads, the tensors, and the sum of their lengths."""
    decode = _recent_entries if len(data) <= _REMEMBERED_BYTES else _entries
    return decode(data, payload_count, tensor_count)


def _entries(data: bytes, payload_count: int, tensor_count: int) -> Entries:
    cursor = _Cursor(data)
    payloads = tuple(
        Descriptor.Payload(*cursor.item(f"payloads[{index}]")) for index in range(payload_count)
    )
    tensors = tuple(cursor.tensor(f"tensors[{index}]") for index in range(tensor_count))
    if cursor.offset != len(data):
        raise LayoutError("descriptor_size", f"{len(data) - cursor.offset} bytes are left over")
    total = sum(item.length for item in payloads) + sum(item.length for item in tensors)
    return payloads, tensors, total


_recent_fields = functools.lru_cache(_REMEMBERED)(_fields)
_recent_entries = functools.lru_cache(_REMEMBERED)(_entries)


def _word(text: str) -> bytes:
    return _U8.pack(len(text)) + text.encode("ascii")


def _dtype_name(dtype: np.dtype[Any], what: str) -> str:
    name = "bfloat16" if dtype.type.__name__ == "bfloat16" else dtype.str
    if not _DTYPE.fullmatch(name) or (name != "bfloat16" and dtype.isbuiltin == 2):
        raise TypeError(f"{what} has the data type {dtype}; send array.view(np.uint8) instead")
    return name


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0

    def take(self, size: int, field: str) -> bytes:
        start, self.offset = self.offset, self.offset + size
        if self.offset > len(self.data):
            raise LayoutError(field, "it runs past the end of the descriptor")
        return self.data[start : self.offset]

    def number(self, form: struct.Struct, field: str) -> int:
        return int.from_bytes(self.take(form.size, field), "little")

    def counted(self, form: struct.Struct, field: str) -> bytes:
        return self.take(self.number(form, field), field)

    def item(self, what: str) -> tuple[int, bytes]:
        return self.number(_U64, f"{what}.length"), self.counted(_U32, f"{what}.metadata")

    def device(self, field: str) -> str | None:
        name = self.counted(_U8, field).decode("latin-1")
        try:
            return devices.full_name(name) if name else None
        except ValueError as error:
            raise LayoutError(field, str(error)) from None

    def dtype(self, field: str) -> np.dtype[Any]:
        name = self.counted(_U8, field).decode("latin-1")
        if name == "bfloat16":
            scalar: type[np.generic] = require("ml_dtypes", "onnx", "a bfloat16 tensor").bfloat16
            return np.dtype(scalar)
        try:
            if _DTYPE.fullmatch(name):
                return np.dtype(name)
        except (TypeError, ValueError):
            pass
        raise LayoutError(field, f"{name!r} is not a data type that pipes carry")

    def tensor(self, what: str) -> Descriptor.Tensor:
        length, metadata = self.item(what)
        source = self.device(f"{what}.source_device")
        if source is None:
            raise LayoutError(f"{what}.source_device", "it is empty")
        target = self.device(f"{what}.target_device")
        dtype = self.dtype(f"{what}.dtype")
        rank = self.number(_U8, f"{what}.rank")
        if rank > MAX_RANK:
            raise LayoutError(f"{what}.rank", f"{rank} is over {MAX_RANK}")
        shape = struct.unpack(f"<{rank}Q", self.take(8 * rank, f"{what}.shape"))
        addressable = math.prod(filter(None, shape)) * dtype.itemsize < 1 << 63
        if not addressable or math.prod(shape) * dtype.itemsize != length:
            raise LayoutError(f"{what}.shape", f"{shape} of {dtype} is not {length} bytes")
        return Descriptor.Tensor(length, source, target, metadata, dtype, shape)
