import pickle
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.layout_oracle import check_decoder, outcome
from support.registered import Point

import dflow as df
from dflow._core.data import Encoder
from dflow.testing import corrupted, describe, flow_msgs, reference_decode, reference_encode

GOLDEN = Path(__file__).parent / "golden" / "v1"


def golden_messages():
    """What the golden files hold. Neither may ever change: add new ones instead."""
    info = df.FlowInfo(start_time=2, end_time=3, flow_flags=1, transaction_id=2**63 + 1)
    info.route_label, info.data_label, info.ret_code = 4, 5, -6
    info.set_user_data(b"user", 2)

    def quantized(encoding):
        return df.Tensor.wrap(np.int8([[7, -8, 3, -1], [5, -2, -7, 4]]), encoding=encoding)

    def blockwise(bits):
        return df.BlockwiseExpansion(
            0,
            [0.03125, 0.015625],
            num_blocks_per_axis=2,
            block_scales=[16, 4, 1, 16],
            block_storage_bits=bits,
        )

    values = {
        "empty": None,
        "float32": np.float32([[1, 2, 3], [-0.0, np.inf, 0.5]]),
        "scalar": np.array(True),
        "no_elements": np.zeros((2, 0), np.uint16),
        "bfloat16": np.array([1.5], ml_dtypes.bfloat16),
        "texts": df.Tensor([["ab", ""], ["é\0", "日本"]]),
        "byte_strings": df.Tensor([b"\xff\0", b""]),
        "raw": b"\0raw\xff",
        "registered": Point(1, -2),
        "pickled": {"key": [1, 2.5]},
        "scale_offset": quantized(df.ScaleOffset(0.5, -11)),
        "axis_scale_offset": quantized(df.AxisScaleOffset(0, [0.25, 2], [0, -1])),
        "bw_scale_offset": quantized(df.BwScaleOffset(4, 0.5, 1)),
        "bw_axis_scale_offset": quantized(df.BwAxisScaleOffset(4, 1, [1, 2, 3, 4])),
        "blockwise_8": quantized(blockwise(8)),
        "blockwise_16": quantized(blockwise(16)),
    }
    return {name: df.FlowMsg(value, info) for name, value in values.items()}


every_golden_file = pytest.mark.parametrize("name", list(golden_messages()))


def golden(name):
    return (GOLDEN / f"{name}.bin").read_bytes()


@every_golden_file
def test_version_1_stays_as_it_is(name):
    msg = golden_messages()[name]
    assert df.FlowMsg.from_bytes(golden(name), allow_pickle=True) == msg
    assert reference_decode(golden(name), allow_pickle=True) == msg
    if name != "pickled":  # Python may pickle differently one day
        assert msg.to_bytes() == reference_encode(msg) == golden(name)


@settings(max_examples=max(200, settings().max_examples))
@given(flow_msgs(allow_pickle=True))
def test_the_codec_and_the_reference_agree_byte_for_byte(msg):
    data = msg.to_bytes()
    assert data == reference_encode(msg)
    assert df.FlowMsg.from_bytes(data, allow_pickle=True) == msg
    assert reference_decode(data, allow_pickle=True) == msg


@settings(max_examples=max(200, settings().max_examples))
@given(flow_msgs(allow_pickle=True), st.data())
def test_both_refuse_a_corrupted_message_at_the_same_field(msg, data):
    damaged = data.draw(corrupted(msg.to_bytes()))
    field = outcome(df.FlowMsg.from_bytes, damaged, allow_pickle=True)
    assert isinstance(field, str)
    assert field == outcome(reference_decode, damaged, allow_pickle=True)


@every_golden_file
def test_every_cut_names_the_field_that_it_falls_in(name):
    data = golden(name)
    for field in describe(data):
        section = field.name.partition(".")[0]
        for size in range(field.offset, field.offset + field.size):
            refused = outcome(df.FlowMsg.from_bytes, data[:size], allow_pickle=True)
            assert refused == ("payload" if section.startswith("strings") else section)


@every_golden_file
def test_a_changed_byte_is_refused_or_gives_a_message_that_encodes_to_it(name):
    data = golden(name)
    for position in [*range(24), 64, 127, *range(128, len(data))]:
        for flip in 1, 0x80:
            changed = bytearray(data)
            changed[position] ^= flip
            check_decoder(changed)


def test_what_the_fuzzer_starts_from_and_what_it_found_is_handled():
    inputs = sorted(GOLDEN.parent.glob("*/*"))
    assert len(inputs) >= len(golden_messages())
    for path in inputs:
        check_decoder(path.read_bytes())


@pytest.mark.parametrize(
    ("name", "field", "form", "values", "refused"),
    [
        ("float32", "shape", "qq", (2**62, 4), "shape"),
        ("float32", "shape", "qq", (-2, -3), "shape"),
        ("no_elements", "shape", "qq", (2**62, 0), "shape"),
        ("float32", "shape", "qq", (2**30, 2**20), "payload_size"),
        ("float32", "rank", "B", (33,), "rank"),
        ("float32", "version", "H", (2,), "version"),
        ("raw", "payload_size", "Q", (2**64 - 1,), "payload_size"),
        ("raw", "payload_size", "Q", (2**32,), "payload_size"),
        ("texts", "shape", "qq", (2**20, 2**20), "payload_size"),
        ("texts", "strings[1].offset", "q", (1000,), "strings[1].offset"),
        ("texts", "strings[1].offset", "q", (-1,), "strings[1].offset"),
        ("texts", "strings[3].length", "q", (7,), "strings[3].length"),
        ("texts", "strings[0].length", "q", (2**63 - 1,), "strings[0].length"),
        ("texts", "strings[0].data", "B", (0xFF,), "strings[0].data"),
        ("axis_scale_offset", "encoding.channels", "I", (2**32 - 1,), "encoding_size"),
        ("scale_offset", "encoding.scale[0]", "f", (float("nan"),), "encoding"),
        ("pickled", "kind", "B", (5,), "msg_type"),
    ],
)
def test_a_wrong_field_is_named(name, field, form, values, refused):
    data = bytearray(golden(name))
    (offset,) = (found.offset for found in describe(data) if found.name == field)
    struct.pack_into("<" + form, data, offset, *values)
    assert outcome(df.FlowMsg.from_bytes, data) == outcome(reference_decode, data) == refused


def test_decoding_shares_the_buffer_and_keeps_it_alive():
    memory = df.Tensor(np.frombuffer(golden("float32"), np.uint8))
    tensor = df.FlowMsg.from_bytes(memory).value
    assert tensor.address == memory.address + 192 and tensor.address % 64 == 0
    memory.numpy()[192:196] = 0
    del memory
    assert tensor.tolist()[0] == [0, 2, 3]
    assert not tensor.readonly and df.FlowMsg.from_bytes(golden("float32")).value.readonly


def test_a_string_header_changed_after_decoding_is_caught_on_reading():
    data = bytearray(golden("texts"))
    tensor = df.FlowMsg.from_bytes(data).value
    struct.pack_into("<q", data, 192, 2**40)
    with pytest.raises(df.LayoutError, match="outside the buffer"):
        tensor.tolist()


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("the payload was unpickled",)


def test_a_pickle_is_not_opened_unless_allowed():
    data = df.FlowMsg(Tripwire()).to_bytes()
    for decode in df.FlowMsg.from_bytes, reference_decode:
        with pytest.raises(df.LayoutError, match="allow_pickle=True"):
            decode(data)
    assert describe(data)[-1].name == "payload"


def test_a_payload_that_its_type_cannot_read_is_a_layout_error():
    msg = df.FlowMsg(b"odd")
    msg.set_msg_type(df.msg_type_register.get_msg_type(Point))
    with pytest.raises(ValueError, match="payload") as caught:
        df.FlowMsg.from_bytes(msg.to_bytes())
    assert isinstance(caught.value.__cause__, struct.error)
    assert pickle.loads(pickle.dumps(caught.value)).field == "payload"


def test_the_size_limit_holds_both_ways_and_can_be_moved():
    msg = df.FlowMsg(bytes(72))
    data = msg.to_bytes(max_size=200)
    assert df.FlowMsg.from_bytes(data, max_size=200) == df.FlowMsg.from_bytes(data, max_size=2**80)
    assert outcome(df.FlowMsg.from_bytes, data, max_size=199) == "payload_size"
    with pytest.raises(df.LayoutError, match="raise max_size"):
        msg.to_bytes(max_size=199)
    with pytest.raises(df.LayoutError, match=f"limit of {4 << 30}"):
        df.FlowMsg(np.broadcast_to(np.uint8(0), 2**50)).to_bytes()  # refused before any copy


def test_a_tensor_of_over_4_gib_decodes_once_the_limit_allows_it(tmp_path):
    count, path = 2**32 + 1, tmp_path / "sparse"
    head = bytearray(df.FlowMsg(np.uint8([])).to_bytes())
    struct.pack_into("<Q", head, 16, count)
    struct.pack_into("<q", head, 128, count)
    with path.open("wb") as file:
        file.write(head)
        file.seek(len(head) + count - 1)
        file.write(b"\7")
    data = np.memmap(path, mode="r")
    assert outcome(df.FlowMsg.from_bytes, data) == "payload_size"
    array = df.FlowMsg.from_bytes(data, max_size=2**33).value.numpy()
    assert (array.shape, array[-1]) == ((count,), 7)
    path.unlink()


@every_golden_file
def test_an_encoder_writes_exactly_its_size_into_the_callers_memory(name):
    msg = golden_messages()[name]
    encoder = Encoder(msg)
    memory = bytearray(b"\xaa" * (encoder.size + 1))
    assert encoder.write_into(memory) == encoder.size
    assert memory == msg.to_bytes() + b"\xaa"
    for unfit in bytearray(encoder.size - 1), bytes(encoder.size):
        with pytest.raises(BufferError, match="writable buffer"):
            encoder.write_into(unfit)


def test_arrays_of_any_strides_and_byte_order_are_encoded_as_tensors():
    for array in np.arange(6, dtype=">i4").reshape(2, 3).T, np.array([["a"], ["bc"]])[::-1]:
        value = df.FlowMsg.from_bytes(df.FlowMsg(array).to_bytes()).value
        assert isinstance(value, df.Tensor) and value.tolist() == array.tolist()
