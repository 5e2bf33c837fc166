"""A slow, plain codec for the message layout, to check others against."""

from __future__ import annotations

import pickle
import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from dflow._core.data import FlowInfo, FlowMsg, Tensor
from dflow.codecs import MSG_TYPE_PICKLED_MSG, MSG_TYPE_RAW_MSG, msg_type_register
from dflow.dtypes import (
    DTYPES,
    AxisScaleOffset,
    BlockwiseExpansion,
    BwAxisScaleOffset,
    BwScaleOffset,
    Encoding,
    ScaleOffset,
)
from dflow.errors import LayoutError
from dflow.testing import _fields as layout

if TYPE_CHECKING:
    from typing_extensions import Buffer

_INFO_FIELDS = (
    "transaction_id",
    "start_time",
    "end_time",
    "flow_flags",
    "route_label",
    "data_label",
    "ret_code",
)


def reference_encode(msg: FlowMsg) -> bytes:
    """The same bytes as `msg.to_bytes()`, made in pure Python."""
    msg_type, info = msg.get_msg_type(), msg.info
    shape: tuple[int, ...] = ()
    dtype, encoding, payload = 0, b"", b""
    if msg.value is None:
        kind = layout.EMPTY
    elif msg_type == 0:
        tensor = Tensor(msg.value)
        shape, dtype = tensor.shape, tensor.desc.dtype.dtype
        if dtype == layout.STRING:
            kind = layout.BYTE_STRINGS if tensor.dtype.kind == "S" else layout.TEXTS
            payload = _encode_strings(tensor.numpy(copy=True).ravel().tolist())
        else:
            kind, payload = layout.TENSOR, tensor.tobytes()
        if tensor.encoding is not None:
            encoding = _encode_encoding(tensor.encoding)
    else:
        kinds = {MSG_TYPE_RAW_MSG: layout.RAW, MSG_TYPE_PICKLED_MSG: layout.PICKLED}
        kind, payload = kinds.get(msg_type, layout.REGISTERED), bytes(msg.get_raw_data())

    values = {name: getattr(info, name) for name in _INFO_FIELDS} | {
        "magic": layout.MAGIC,
        "version": layout.VERSION,
        "msg_type": msg_type,
        "kind": kind,
        "dtype": dtype,
        "rank": len(shape),
        "user_data_size": info.data_size,
        "encoding_size": len(encoding),
        "payload_size": len(payload),
        "user_data": bytes(info.user_data),
    }
    head = b"".join(struct.pack("<" + form, values[n]) for n, form in layout.FIXED_PART.items())
    head += struct.pack(f"<{len(shape)}q", *shape) + encoding
    return head + bytes(-len(head) % 64) + payload


def _encode_strings(items: list[str | bytes]) -> bytes:
    headers, body = bytearray(), bytearray()
    for item in items:
        data = item.encode("utf-8", "surrogatepass") if isinstance(item, str) else item
        headers += struct.pack("<qq", 16 * len(items) + len(body), len(data))
        body += data + b"\0"
    return bytes(headers + body)


def _encode_encoding(encoding: Encoding) -> bytes:
    multipliers = b""
    match encoding:
        case ScaleOffset(scale, offset):
            head, pairs = (layout.PER_TENSOR, 0, 0, 0), [(scale, offset)]
        case BwScaleOffset(bitwidth, scale, offset):
            head, pairs = (layout.BW_PER_TENSOR, bitwidth, 0, 0), [(scale, offset)]
        case AxisScaleOffset(axis, scales, offsets):
            head, pairs = (layout.PER_AXIS, 0, axis, 0), [*zip(scales, offsets, strict=True)]
        case BwAxisScaleOffset(bitwidth, axis, scales, offsets):
            head = (layout.BW_PER_AXIS, bitwidth, axis, 0)
            pairs = [*zip(scales, offsets, strict=True)]
        case BlockwiseExpansion(axis, scales, offsets, _, block_scales, bitwidth, storage):
            head = (layout.BLOCKWISE, bitwidth, axis, storage)
            pairs = [*zip(scales, offsets, strict=True)]
            multipliers = b"".join(k.to_bytes(storage // 8, "little") for k in block_scales)
    counts = struct.pack("<II", len(pairs), getattr(encoding, "num_blocks_per_axis", 0))
    return bytes(head) + counts + b"".join(struct.pack("<fi", *p) for p in pairs) + multipliers


def reference_decode(
    data: Buffer, *, allow_pickle: bool = False, max_size: int = layout.DEFAULT_MAX_SIZE
) -> FlowMsg:
    """The same message or the same LayoutError field as `FlowMsg.from_bytes`. It copies."""
    found = {field.name: field.value for field in layout.describe(data, max_size=max_size)}
    info = FlowInfo()
    for name in _INFO_FIELDS:
        setattr(info, name, found[name])
    if found["user_data_size"]:
        info.set_user_data(found["user_data"][: found["user_data_size"]])

    kind, msg_type = found["kind"], found["msg_type"]
    if kind in (layout.TENSOR, layout.TEXTS, layout.BYTE_STRINGS):
        return FlowMsg(_decode_tensor(found), info)
    if kind == layout.PICKLED and not allow_pickle:
        raise LayoutError("kind", "the payload is pickled; pass allow_pickle=True if you trust it")
    payload = None if kind == layout.EMPTY else found.get("payload", b"")
    read = (
        pickle.loads if kind == layout.PICKLED else msg_type_register.get_deserialize_func(msg_type)
    )
    if payload is not None and read is not None:
        try:
            return FlowMsg(read(memoryview(payload)), info)
        except Exception as error:
            raise LayoutError("payload", f"is not of message type {msg_type}") from error
    msg = FlowMsg(payload, info)
    msg.set_msg_type(msg_type)
    return msg


def _decode_tensor(found: dict[str, Any]) -> Tensor:
    shape = found.get("shape", ())
    if found["kind"] == layout.TENSOR:
        array = np.frombuffer(found.get("payload", b""), DTYPES[found["dtype"]].to_numpy())
        encoding = _decode_encoding(found) if found["encoding_size"] else None
        return Tensor.wrap(array.reshape(shape).copy(), encoding=encoding)
    items = [value for name, value in found.items() if name.endswith("].data")]
    dtype = object if items else "U" if found["kind"] == layout.TEXTS else "S"
    return Tensor(np.array(items, dtype).reshape(shape))


def _decode_encoding(found: dict[str, Any]) -> Encoding:
    scheme, bitwidth, axis, storage, channels, blocks = (found[n] for n in layout.ENCODING_HEAD)
    scales = [found[f"encoding.scale[{channel}]"] for channel in range(channels)]
    offsets = [found[f"encoding.offset[{channel}]"] for channel in range(channels)]
    match scheme:
        case layout.PER_TENSOR:
            return ScaleOffset(scales[0], offsets[0])
        case layout.PER_AXIS:
            return AxisScaleOffset(axis, scales, offsets)
        case layout.BW_PER_TENSOR:
            return BwScaleOffset(bitwidth, scales[0], offsets[0])
        case layout.BW_PER_AXIS:
            return BwAxisScaleOffset(bitwidth, axis, scales, offsets)
    return BlockwiseExpansion(
        axis,
        scales,
        offsets,
        num_blocks_per_axis=blocks,
        block_scales=found.get("encoding.block_scales", ()),
        block_scale_bitwidth=bitwidth,
        block_storage_bits=storage,
    )
