"""Splits a message into its fields and checks them, following docs/message-layout.md.

It shares no code with the compiled codec, and no table either, so that each tests the other.
"""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from dflow.errors import LayoutError

if TYPE_CHECKING:
    from typing_extensions import Buffer

MAGIC = b"DFLW"
VERSION = 1
DEFAULT_MAX_SIZE = 4 * 2**30
EMPTY, TENSOR, TEXTS, BYTE_STRINGS, RAW, REGISTERED, PICKLED = range(7)
PER_TENSOR, PER_AXIS, BW_PER_TENSOR, BW_PER_AXIS, BLOCKWISE = range(1, 6)
STRING = 13

# Each field's name and its format in the struct module.
FIXED_PART = {
    "magic": "4s",
    "version": "H",
    "msg_type": "H",
    "kind": "B",
    "dtype": "B",
    "rank": "B",
    "user_data_size": "B",
    "encoding_size": "I",
    "payload_size": "Q",
    "transaction_id": "Q",
    "start_time": "Q",
    "end_time": "Q",
    "flow_flags": "I",
    "route_label": "I",
    "data_label": "I",
    "ret_code": "i",
    "user_data": "64s",
}
ENCODING_HEAD = {
    "encoding.scheme": "B",
    "encoding.bitwidth": "B",
    "encoding.axis": "B",
    "encoding.storage_bits": "B",
    "encoding.channels": "I",
    "encoding.blocks": "I",
}
_INTEGER_SIZES = {2: 1, 3: 4, 4: 1, 6: 2, 7: 2, 8: 4, 9: 8, 10: 8}
_ITEM_SIZES = {**_INTEGER_SIZES, 0: 4, 1: 2, 11: 8, 12: 1, 27: 2}
_MSG_TYPES = {
    EMPTY: range(65536),
    TENSOR: range(1),
    TEXTS: range(1),
    BYTE_STRINGS: range(1),
    RAW: range(1, 2),
    REGISTERED: range(2, 65535),
    PICKLED: range(65535, 65536),
}


class Field(NamedTuple):
    """One field of an encoded message. `offset` and `size` count bytes."""

    name: str
    offset: int
    size: int
    value: Any


def describe(data: Buffer, *, max_size: int = DEFAULT_MAX_SIZE) -> list[Field]:
    """The fields of one encoded message, in order; together they cover every byte.

    Raises LayoutError if the message is invalid. Never unpickles or deserializes a payload.
    """
    cursor = _Cursor(bytes(memoryview(data)))
    _read_fixed_part(cursor)
    _read_variable_part(cursor, max_size)
    return sorted((field for field in cursor.fields if field.size), key=lambda field: field.offset)


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0
        self.fields: list[Field] = []
        self.values: dict[str, Any] = {}

    def need(self, name: str, end: int) -> None:
        _expect(end <= len(self.data), name, f"cut short at byte {len(self.data)} of {end}")

    def read(self, name: str, form: str) -> Any:
        size = struct.calcsize("<" + form)
        self.need(name, self.offset + size)
        values = struct.unpack_from("<" + form, self.data, self.offset)
        is_array = form[0].isdigit() and form[-1] != "s"
        self.values[name] = values if is_array else values[0]
        self.fields.append(Field(name, self.offset, size, self.values[name]))
        self.offset += size
        return self.values[name]


def _expect(holds: object, field: str, problem: str) -> None:
    if not holds:
        raise LayoutError(field, problem)


def _read_fixed_part(cursor: _Cursor) -> None:
    for name, form in FIXED_PART.items():
        value = cursor.read(name, form)
        wanted = {"magic": MAGIC, "version": VERSION}.get(name, value)
        _expect(value == wanted, name, f"{value!r} is not {wanted!r}")

    found = cursor.values
    kind, used = found["kind"], found["user_data_size"]
    dtypes = {TENSOR: set(_ITEM_SIZES), TEXTS: {STRING}, BYTE_STRINGS: {STRING}}
    _expect(kind in _MSG_TYPES, "kind", f"{kind} is unknown")
    for name, holds in {
        "msg_type": found["msg_type"] in _MSG_TYPES[kind],
        "dtype": found["dtype"] in dtypes.get(kind, {0}),
        "rank": found["rank"] <= (32 if kind in dtypes else 0),
        "user_data_size": used <= 64,
        "user_data": not any(found["user_data"][used:]),
        "encoding_size": kind == TENSOR or found["encoding_size"] == 0,
        "payload_size": kind != EMPTY or found["payload_size"] == 0,
    }.items():
        _expect(holds, name, f"{found[name]!r} is not allowed in this message of kind {kind}")


def _read_variable_part(cursor: _Cursor, max_size: int) -> None:
    found = cursor.values
    encoding_at = cursor.offset + 8 * found["rank"]
    padding_at = encoding_at + found["encoding_size"]
    payload_at = padding_at + -padding_at % 64
    end = payload_at + found["payload_size"]
    _expect(end <= max_size, "payload_size", f"the message is over the limit of {max_size} bytes")
    shape = cursor.read("shape", f"{found['rank']}q")
    for name, field_end in ("encoding", padding_at), ("padding", payload_at), ("payload", end):
        cursor.need(name, field_end)
    _expect(len(cursor.data) == end, "payload_size", "trailing bytes follow the message")

    cursor.offset = padding_at
    padding = cursor.read("padding", f"{payload_at - padding_at}s")
    _expect(not any(padding), "padding", "is not all zeroes")

    kind, size = found["kind"], found["payload_size"]
    count = math.prod(shape)
    widest = _ITEM_SIZES.get(found["dtype"], 17) * math.prod(max(length, 1) for length in shape)
    _expect(min(shape, default=0) >= 0 and widest < 2**63, "shape", f"{shape} is impossible")
    if kind in (TEXTS, BYTE_STRINGS):
        _expect(17 * count <= size, "payload_size", f"{size} is too small for {count} strings")
        _read_strings(cursor, count)
    else:
        fits = kind != TENSOR or size == count * _ITEM_SIZES[found["dtype"]]
        _expect(fits, "payload_size", f"{size} does not fit shape {shape}")
        cursor.read("payload", f"{size}s")

    if found["encoding_size"]:
        cursor.offset = encoding_at
        _read_encoding(cursor)


def _read_strings(cursor: _Cursor, count: int) -> None:
    start, size = cursor.offset, cursor.values["payload_size"]
    expected = 16 * count
    for position in range(count):
        name = f"strings[{position}]"
        offset, length = cursor.read(f"{name}.offset", "q"), cursor.read(f"{name}.length", "q")
        _expect(0 <= offset < size, f"{name}.offset", f"{offset} is outside the payload")
        _expect(0 <= length < size - offset, f"{name}.length", f"{length} overruns the payload")
        _expect(offset == expected, f"{name}.offset", f"{offset} is not {expected}")
        stored = cursor.data[start + offset : start + offset + length + 1]
        _expect(stored[-1] == 0, f"{name}.data", "is not followed by a NUL")
        item: str | bytes = stored[:-1]
        if cursor.values["kind"] == TEXTS:
            try:
                item = stored[:-1].decode("utf-8", "surrogatepass")
            except UnicodeDecodeError:
                raise LayoutError(f"{name}.data", "is not UTF-8") from None
        cursor.fields.append(Field(f"{name}.data", start + offset, length + 1, item))
        expected += length + 1
    _expect(expected == size, "payload_size", f"{size}, but the strings take {expected} bytes")


def _read_encoding(cursor: _Cursor) -> None:
    size, shape = cursor.values["encoding_size"], cursor.values["shape"]
    _expect(size >= 12, "encoding_size", f"{size} is too small")
    scheme, bitwidth, axis, storage, channels, blocks = (
        cursor.read(name, form) for name, form in ENCODING_HEAD.items()
    )
    _expect(PER_TENSOR <= scheme <= BLOCKWISE, "encoding.scheme", f"{scheme} is unknown")
    storages = (8, 16) if scheme == BLOCKWISE else (0,)
    _expect(storage in storages, "encoding.storage_bits", f"{storage} is not one of {storages}")
    needed = 12 + 8 * channels + channels * blocks * storage // 8
    _expect(size == needed, "encoding_size", f"{size} is not {needed}")
    for channel in range(channels):
        scale = cursor.read(f"encoding.scale[{channel}]", "f")
        cursor.read(f"encoding.offset[{channel}]", "i")
        _expect(0 < scale < math.inf, "encoding", f"scale {scale} is not positive and finite")

    bits = 8 * _INTEGER_SIZES.get(cursor.values["dtype"], 0)
    _expect(bits, "encoding", "only integers are quantized")
    widest = {BW_PER_TENSOR: min(bits, 32), BW_PER_AXIS: min(bits, 32), BLOCKWISE: storage}
    fits = 1 <= bitwidth <= widest[scheme] if scheme in widest else bitwidth == 0
    _expect(fits, "encoding", f"bitwidth {bitwidth} is out of range")
    if scheme in (PER_TENSOR, BW_PER_TENSOR):
        _expect((axis, channels) == (0, 1), "encoding", "needs axis 0 and one channel")
    else:
        fits = axis < len(shape) and shape[axis] == channels
        _expect(fits, "encoding", f"axis {axis} of {shape} does not have {channels} channels")
    if scheme != BLOCKWISE:
        _expect(blocks == 0, "encoding", "only the blockwise scheme has blocks")
        return
    per_channel = math.prod(shape[:axis] + shape[axis + 1 :])
    _expect(blocks and per_channel % blocks == 0, "encoding", f"{blocks} blocks are not equal")
    form = f"{channels * blocks}{'B' if storage == 8 else 'H'}"
    fits = all(1 <= k <= 2**bitwidth for k in cursor.read("encoding.block_scales", form))
    _expect(fits, "encoding", "a block scale is out of range")
