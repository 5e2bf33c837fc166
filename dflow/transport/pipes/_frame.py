"""The bytes of a message on a pipe: a prefix, the descriptor, then all data. Little-endian.

docs/transport.md has the table.
"""

import math
import re
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from dflow._extras import require
from dflow.errors import LayoutError
from dflow.transport.pipes import _buffers, devices
from dflow.transport.pipes.records import Descriptor, Message

MAX_MESSAGE_BYTES = 4 << 30
MAX_DESCRIPTOR_BYTES = 16 << 20
MAX_ITEMS = 65535
MAX_RANK = 32

_MAGIC = b"DFPM"
_VERSION = 1
_FIELDS = struct.Struct("<4sIHHIQI")
_U8, _U32, _U64 = struct.Struct("<B"), struct.Struct("<I"), struct.Struct("<Q")
PREFIX_BYTES = _FIELDS.size + _U32.size
_DTYPE = re.compile(r"[<>|][biufcSUMm][1-9][0-9]{0,7}(\[[0-9]{0,6}[A-Za-z]{1,2}\])?|bfloat16")


class Prefix(NamedTuple):
    magic: bytes
    version: int
    payload_count: int
    tensor_count: int
    descriptor_size: int
    data_size: int
    descriptor_crc: int


def encode(message: Message, max_bytes: int) -> list[memoryview]:
    """The pieces to send, in order. They share the message's memory."""
    if not isinstance(message, Message):
        raise TypeError(
            f"a pipe takes a Message, not {type(message).__name__}; "
            "write Message(payloads=[data]) or Message(tensors=[array])"
        )
    message = Message(message.metadata, message.payloads, message.tensors)  # the lists can change
    for field, items in ("payload_count", message.payloads), ("tensor_count", message.tensors):
        if len(items) > MAX_ITEMS:
            raise LayoutError(field, f"{len(items)} is over {MAX_ITEMS}; split the message")

    fields = [_metadata(message.metadata, "metadata")]
    pieces = []
    for index, payload in enumerate(message.payloads):
        what = f"payloads[{index}]"
        _, data = _buffers.to_send(payload.data, what)
        fields += _U64.pack(len(data)), _metadata(payload.metadata, f"{what}.metadata")
        pieces.append(data)
    for index, tensor in enumerate(message.tensors):
        what = f"tensors[{index}]"
        source, memory = devices.locate(tensor.buffer)
        array, data = _buffers.to_send(memory, what)
        if array.ndim > MAX_RANK:
            raise LayoutError(f"{what}.rank", f"{array.ndim} is over {MAX_RANK}")
        target = "" if tensor.target_device is None else devices.full_name(tensor.target_device)
        fields += _U64.pack(len(data)), _metadata(tensor.metadata, f"{what}.metadata")
        fields += _word(source), _word(target), _word(_dtype_name(array.dtype, what))
        fields.append(struct.pack(f"<B{array.ndim}Q", array.ndim, *array.shape))
        pieces.append(data)

    descriptor = b"".join(fields)
    counts = len(message.payloads), len(message.tensors)
    sizes = len(descriptor), sum(map(len, pieces))
    _check_sizes(*sizes, max_bytes)
    prefix = _FIELDS.pack(_MAGIC, _VERSION, *counts, *sizes, zlib.crc32(descriptor))
    return [memoryview(prefix + _U32.pack(zlib.crc32(prefix)) + descriptor), *pieces]


def claimed_size(prefix_bytes: bytes | bytearray) -> int:
    """The size of the whole frame, unchecked."""
    prefix = Prefix._make(_FIELDS.unpack_from(prefix_bytes))
    return PREFIX_BYTES + prefix.descriptor_size + prefix.data_size


def decode_prefix(data: bytes | bytearray, max_bytes: int) -> Prefix:
    prefix = Prefix._make(_FIELDS.unpack_from(data))
    if prefix.magic != _MAGIC:
        raise LayoutError("magic", f"{prefix.magic!r} is not {_MAGIC!r}; the peer is no dflow pipe")
    if prefix.version != _VERSION:
        raise LayoutError("version", f"the peer writes {prefix.version}, this reads {_VERSION}")
    if _U32.unpack_from(data, _FIELDS.size)[0] != zlib.crc32(data[: _FIELDS.size]):
        raise LayoutError("prefix_crc", "the frame's prefix is corrupted")
    _check_sizes(prefix.descriptor_size, prefix.data_size, max_bytes)
    return prefix


def decode_descriptor(prefix: Prefix, data: bytes | bytearray) -> Descriptor:
    if zlib.crc32(data) != prefix.descriptor_crc:
        raise LayoutError("descriptor_crc", "the frame's descriptor is corrupted")
    cursor = _Cursor(data)
    metadata = cursor.counted(_U32, "metadata")
    payloads = tuple(
        Descriptor.Payload(*cursor.item(f"payloads[{index}]"))
        for index in range(prefix.payload_count)
    )
    tensors = tuple(cursor.tensor(f"tensors[{index}]") for index in range(prefix.tensor_count))
    if cursor.offset != len(data):
        raise LayoutError("descriptor_size", f"{len(data) - cursor.offset} bytes are left over")
    total = sum(item.length for item in payloads) + sum(item.length for item in tensors)
    if total != prefix.data_size:
        raise LayoutError("data_size", f"it is {prefix.data_size}, and the lengths add to {total}")
    return Descriptor(metadata, payloads, tensors)


def _check_sizes(descriptor_size: int, data_size: int, max_bytes: int) -> None:
    if descriptor_size > MAX_DESCRIPTOR_BYTES:
        raise LayoutError(
            "descriptor_size",
            f"{descriptor_size} bytes of metadata are over the limit of {MAX_DESCRIPTOR_BYTES}; "
            "send bulk data as a payload",
        )
    if descriptor_size + data_size > max_bytes:
        raise LayoutError(
            "data_size",
            f"a message of {descriptor_size + data_size} bytes is over the limit of {max_bytes}; "
            "raise max_message_bytes at both ends, or split the message",
        )


def _metadata(value: object, what: str) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"{what} must be bytes, not {type(value).__name__}; encode it first")
    data = bytes(value)
    _check_sizes(len(data), 0, MAX_DESCRIPTOR_BYTES)
    return _U32.pack(len(data)) + data


def _word(text: str) -> bytes:
    return _U8.pack(len(text)) + text.encode("ascii")


def _dtype_name(dtype: np.dtype[Any], what: str) -> str:
    name = "bfloat16" if dtype.type.__name__ == "bfloat16" else dtype.str
    if not _DTYPE.fullmatch(name) or (name != "bfloat16" and dtype.isbuiltin == 2):
        raise TypeError(f"{what} has the data type {dtype}; send array.view(np.uint8) instead")
    return name


class _Cursor:
    def __init__(self, data: bytes | bytearray) -> None:
        self.data = data
        self.offset = 0

    def take(self, size: int, field: str) -> bytes:
        start, self.offset = self.offset, self.offset + size
        if self.offset > len(self.data):
            raise LayoutError(field, "it runs past the end of the descriptor")
        return bytes(self.data[start : self.offset])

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
