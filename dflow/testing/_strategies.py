"""Hypothesis strategies for dflow's data, valid and corrupted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from dflow._core.data import MAX_USER_DATA_SIZE, FlowInfo, FlowMsg, Tensor
from dflow.codecs import MSG_TYPE_PICKLED_MSG, MSG_TYPE_USER_DEFINE_START, msg_type_register
from dflow.dtypes import (
    DT_BF16,
    DT_BOOL,
    DT_STRING,
    DTYPES,
    AxisScaleOffset,
    BlockwiseExpansion,
    BwAxisScaleOffset,
    BwScaleOffset,
    DType,
    Encoding,
    ScaleOffset,
)
from dflow.errors import LayoutError
from dflow.testing._fields import describe
from dflow.transport import Message

if TYPE_CHECKING:
    from typing_extensions import Buffer

Shape = Sequence[int] | st.SearchStrategy[tuple[int, ...]] | None

_SHAPES = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
_SCALES = st.floats(min_value=0, exclude_min=True, allow_infinity=False, width=32)
_INT32 = st.integers(-(2**31), 2**31 - 1)
_UINT32 = st.integers(0, 2**32 - 1)
_UINT64 = st.integers(0, 2**64 - 1)
_TEXT = st.text(st.characters(codec="utf-8") | st.just("\0"), max_size=12)
_PLAIN_OBJECTS = st.recursive(
    st.integers() | st.booleans() | st.floats() | _TEXT,
    lambda items: st.lists(items, max_size=3) | st.dictionaries(_TEXT, items, max_size=3),
    max_leaves=6,
)

_NUMBER_TYPES = [dtype for dtype in DTYPES.values() if dtype != DT_STRING]
try:
    DT_BF16.to_numpy()  # imports ml_dtypes now: during a draw, Hypothesis would call that too slow
except ImportError:
    _NUMBER_TYPES.remove(DT_BF16)


def _given(draw: st.DrawFn, value: Any, default: st.SearchStrategy[Any]) -> Any:
    """An argument may be a value, a strategy, or None for the default."""
    value = default if value is None else value
    return draw(value) if isinstance(value, st.SearchStrategy) else value


def dtypes() -> st.SearchStrategy[DType]:
    """The `DT_*` types of numbers, with `DT_BF16` if ml_dtypes is installed."""
    return st.sampled_from(_NUMBER_TYPES)


@st.composite
def tensors(
    draw: st.DrawFn, dtype: Any = None, shape: Shape = None, *, encodings: bool = True
) -> Tensor:
    """Tensors of numbers with any bit pattern, NaNs included; 0-d and empty ones too.

    `dtype` (a DType or NumPy's) and `shape` are values or strategies. Some integer tensors carry a
    quantization encoding, unless `encodings` is false.
    """
    chosen = DType.from_numpy(_given(draw, dtype, dtypes()))
    sizes = tuple(_given(draw, shape, _SHAPES))
    if chosen == DT_STRING:
        return draw(string_tensors(sizes))
    nbytes = math.prod(sizes) * chosen.itemsize
    drawn = min(nbytes, 1024)  # Hypothesis limits an example's size, so a large tensor repeats
    bits = np.frombuffer(draw(st.binary(min_size=drawn, max_size=drawn)), np.uint8)
    bits = np.resize(bits & 1 if chosen == DT_BOOL else bits, nbytes)
    tensor = Tensor(bits.view(chosen.to_numpy()).reshape(sizes))
    if encodings and chosen.is_integer and draw(st.booleans()):
        return Tensor.wrap(tensor, encoding=draw(_encodings(sizes, chosen)))
    return tensor


@st.composite
def _encodings(draw: st.DrawFn, shape: tuple[int, ...], dtype: DType) -> Encoding:
    def repeated(items: st.SearchStrategy[Any], count: int) -> list[Any]:
        some = draw(st.lists(items, min_size=min(count, 16), max_size=min(count, 16)))
        return [some[position % 16] for position in range(count)]

    bitwidth = draw(st.integers(1, min(32, 8 * dtype.itemsize)))
    along_axis = [AxisScaleOffset, BwAxisScaleOffset, BlockwiseExpansion] if shape else []
    scheme = draw(st.sampled_from([ScaleOffset, BwScaleOffset, *along_axis]))
    if scheme is ScaleOffset:
        return ScaleOffset(draw(_SCALES), draw(_INT32))
    if scheme is BwScaleOffset:
        return BwScaleOffset(bitwidth, draw(_SCALES), draw(_INT32))

    axis = draw(st.integers(0, len(shape) - 1))
    scales, offsets = repeated(_SCALES, shape[axis]), repeated(_INT32, shape[axis])
    if scheme is AxisScaleOffset:
        return AxisScaleOffset(axis, scales, offsets)
    if scheme is BwAxisScaleOffset:
        return BwAxisScaleOffset(bitwidth, axis, scales, offsets)
    per_channel = math.prod(shape[:axis] + shape[axis + 1 :])
    blocks = draw(st.sampled_from([n for n in range(1, 5) if per_channel % n == 0]))
    storage = draw(st.sampled_from([8, 16]))
    bitwidth = draw(st.integers(1, storage))
    multipliers = st.integers(1, min(2**bitwidth, 2**storage - 1))
    return BlockwiseExpansion(
        axis,
        scales,
        offsets,
        num_blocks_per_axis=blocks,
        block_scales=repeated(multipliers, shape[axis] * blocks),
        block_scale_bitwidth=bitwidth,
        block_storage_bits=storage,
    )


@st.composite
def string_tensors(
    draw: st.DrawFn, shape: Shape = None, elements: st.SearchStrategy[Any] | None = None
) -> Tensor:
    """String tensors, all text or all bytes, with empty items, NULs and every script."""
    sizes = tuple(_given(draw, shape, array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)))
    binary = elements is None and draw(st.booleans())
    if elements is None:
        elements = st.binary(max_size=12) if binary else _TEXT
    drawn = min(math.prod(sizes), 64)
    if not drawn:
        return Tensor(np.empty(sizes, "S" if binary else "U"))
    items = draw(st.lists(elements, min_size=drawn, max_size=drawn))
    return Tensor(np.resize(np.array(items, object), sizes))


@st.composite
def flow_infos(draw: st.DrawFn) -> FlowInfo:
    """Headers with every field over its whole range."""
    info = FlowInfo(draw(_UINT64), draw(_UINT64), draw(_UINT32), draw(_UINT64))
    info.ret_code, info.route_label, info.data_label = draw(_INT32), draw(_UINT32), draw(_UINT32)
    size = draw(st.integers(0, MAX_USER_DATA_SIZE))
    if size:
        info.set_user_data(draw(st.binary(min_size=size, max_size=size)))
    return info


@st.composite
def flow_msgs(
    draw: st.DrawFn, values: st.SearchStrategy[Any] | None = None, *, allow_pickle: bool = False
) -> FlowMsg:
    """Messages with any header, around `values` or else around every kind of payload.

    The default kinds are empty, tensor, string tensor, raw, and the bytes of a user's type that
    this process has not registered; with `allow_pickle`, pickled objects too.
    """
    info = draw(flow_infos())
    if values is not None:
        return FlowMsg(draw(values), info)
    kinds = [st.none(), tensors(), tensors(), string_tensors(), st.binary()]
    msg = FlowMsg(draw(draw(st.sampled_from(kinds + [_PLAIN_OBJECTS] * allow_pickle))), info)
    if isinstance(msg.value, bytes) and draw(st.booleans()):
        msg_type = draw(st.integers(MSG_TYPE_USER_DEFINE_START, MSG_TYPE_PICKLED_MSG - 1))
        if not msg_type_register.registered(msg_type):
            msg.set_msg_type(msg_type)
    return msg


def transport_messages() -> st.SearchStrategy[Message]:
    """Messages for a pipe, with any metadata and up to three payloads and three CPU tensors."""
    metadata = st.binary(max_size=16)
    arrays = tensors(encodings=False).map(Tensor.numpy)
    payloads = st.builds(Message.Payload, st.binary(), metadata)
    parts = st.builds(Message.Tensor, arrays, st.sampled_from([None, "cpu:0"]), metadata)
    return st.builds(Message, metadata, st.lists(payloads, max_size=3), st.lists(parts, max_size=3))


def corrupted(data: Buffer) -> st.SearchStrategy[bytes]:
    """Damaged copies of one valid encoded message. A right decoder refuses every one.

    They are cut short, extended, or wrong in one field: by a bit, by one, or by an extreme value.
    """
    valid = bytes(memoryview(data))
    # Any value of a number in the header, or of a tensor's element, is valid: those are left out.
    free = {"transaction_id", "start_time", "end_time", "flow_flags", "route_label", "data_label"}
    fields = [f for f in describe(valid) if f.name not in {*free, "ret_code", "payload"}]

    @st.composite
    def wrong_field(draw: st.DrawFn) -> bytes:
        _, offset, size, _ = draw(st.sampled_from(fields))
        if size > 8:
            offset, size = offset + draw(st.integers(0, (size - 1) // 8)) * 8, 8
            size = min(size, len(valid) - offset)
        old, top = int.from_bytes(valid[offset : offset + size], "little"), 256**size
        flipped = st.integers(0, 8 * size - 1).map(lambda bit: old ^ 1 << bit)
        extremes = [old + 1, old - 1, 0, top - 1, top // 2, top // 2 - 1, top // 4]
        new = draw(flipped | st.sampled_from(extremes) | st.integers(0, top - 1)) % top
        damaged: bytes = valid[:offset] + new.to_bytes(size, "little") + valid[offset + size :]
        try:
            describe(damaged, max_size=2**63 - 1)
        except LayoutError:
            return damaged
        return damaged[:offset]  # the change made another valid message

    cut = st.integers(0, len(valid) - 1).map(lambda size: valid[:size])
    extended = st.binary(min_size=1, max_size=64).map(lambda tail: valid + tail)
    return st.sampled_from([cut, extended, *[wrong_field()] * 6]).flatmap(lambda chosen: chosen)
