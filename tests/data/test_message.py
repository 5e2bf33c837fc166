import copy
import pickle
import threading

import cloudpickle
import numpy as np
import pytest
from support.registered import POINT, Point

import dflow as df
from dflow.codecs import MSG_TYPE_PICKLED_MSG, MsgTypeRegister


def full_info():
    info = df.FlowInfo(1, 2**64 - 1, df.FlowFlag.DATA_FLOW_FLAG_SEG, 4)
    info.ret_code, info.route_label, info.data_label = -5, 6, 7
    info.set_user_data(b"ab", 3)
    return info


VALUES = [
    (None, 0),
    (np.arange(6).reshape(2, 3).T, 0),
    (np.array(["a", "bc"]), 0),
    (np.array([b"a"], object), 0),
    (b"raw", 1),
    (bytearray(), 1),
    (memoryview(b"abcd")[::2], 1),
    (Point(1, 2), POINT),
    ("text", MSG_TYPE_PICKLED_MSG),
    ({9, 1, 17, 25}, MSG_TYPE_PICKLED_MSG),
    (np.array([1j]), MSG_TYPE_PICKLED_MSG),
    (np.array(["a", 1], object), MSG_TYPE_PICKLED_MSG),
    (np.ma.masked_equal([1, 2], 2), MSG_TYPE_PICKLED_MSG),
]


@pytest.mark.parametrize(("value", "msg_type"), VALUES)
def test_a_value_is_held_by_reference_and_gives_the_type(value, msg_type):
    msg = df.FlowMsg(value)
    assert msg.value is value
    assert msg.get_msg_type() == msg_type


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize(("value", "msg_type"), VALUES)
def test_messages_pickle(value, msg_type, protocol):
    msg = df.FlowMsg(value, full_info())
    assert pickle.loads(pickle.dumps(msg, protocol)) == msg


def test_nothing_is_serialized_until_the_bytes_are_asked_for():
    msg = df.FlowMsg(threading.Lock())
    with pytest.raises(TypeError, match="pickle"):
        msg.get_raw_data()
    assert pickle.loads(df.FlowMsg([1]).get_raw_data()) == [1]


def test_equality_is_bitwise():
    def same(a, b):
        return df.FlowMsg(a) == df.FlowMsg(b)

    assert same(np.float32([np.nan]), df.Tensor(np.float32([np.nan])))
    assert same(b"a", bytearray(b"a"))
    assert not same(np.float32([0.0]), np.float32([-0.0]))
    assert not same(np.int8([1]), np.uint8([1]))
    assert not same(np.int8([1]), np.int8([[1]]))
    assert not same(df.Tensor(["a"]), df.Tensor([b"a"]))
    assert not same(np.int8([1]), df.Tensor.wrap(np.int8([1]), encoding=df.ScaleOffset(1)))
    assert not same(None, np.float32([]))
    assert not same(1, 1.0)
    assert df.FlowMsg(None, full_info()) != df.FlowMsg()


def test_what_is_done_to_the_tensor_travels_with_the_message():
    array = np.zeros(4, np.int32)
    msg = df.FlowMsg(array)
    assert msg.get_tensor().address == array.ctypes.data
    msg.get_tensor().reshape([2, 2])
    msg.get_tensor().numpy()[1, 1] = 9
    assert msg.value.tolist() == [[0, 0], [0, 9]]
    assert df.FlowMsg().get_tensor() is None and df.FlowMsg(b"a").get_tensor() is None


def test_raw_data_is_writable_and_counts_bytes():
    msg = df.FlowMsg(b"abc")
    msg.get_raw_data()[0] = ord("x")
    assert msg.value == b"xbc"
    assert len(df.FlowMsg(memoryview(np.zeros(3, np.int32))).get_raw_data()) == 12


def test_raw_bytes_given_a_registered_type_are_read_as_that_type():
    msg = df.FlowMsg(bytes(df.FlowMsg(Point(3, 4)).get_raw_data()))
    msg.set_msg_type(POINT)
    assert msg == df.FlowMsg(Point(3, 4))
    assert msg.value == Point(3, 4)
    msg.set_msg_type(4000)
    assert (msg.get_msg_type(), len(msg.value)) == (4000, 8)
    with pytest.raises(df.DfException, match="holds a tensor"):
        msg.set_msg_type(0)


def test_a_tensor_can_be_relabelled_as_raw_and_back():
    msg = df.FlowMsg(np.uint8([1, 2]))
    msg.set_msg_type(1)
    assert (msg.get_tensor(), msg.value) == (None, b"\1\2")
    msg.set_msg_type(0)
    assert msg.get_tensor().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("field", "low", "high"),
    [
        ("start_time", 0, 2**64 - 1),
        ("end_time", 0, 2**64 - 1),
        ("transaction_id", 0, 2**64 - 1),
        ("flow_flags", 0, 2**32 - 1),
        ("ret_code", -(2**31), 2**31 - 1),
    ],
)
def test_header_fields_hold_their_whole_range_and_no_more(field, low, high):
    msg, info = df.FlowMsg(), df.FlowInfo()
    for value in low, high:
        getattr(msg, f"set_{field}")(value)
        setattr(info, field, value)
        assert getattr(msg, f"get_{field}")() == getattr(info, field) == value
        assert msg.info == info
    for value in low - 1, high + 1:
        with pytest.raises(df.DfException, match=field):
            setattr(info, field, value)
    with pytest.raises(TypeError, match=field):
        getattr(msg, f"set_{field}")(1.0)


def test_user_data_is_copied_counted_in_bytes_and_bounded():
    info, source = df.FlowInfo(), np.array([1, 0, 2], "<u2")
    info.set_user_data(source[::2], 60)
    info.set_user_data(b"x")
    source[:] = 0
    info.user_data[0] = 0
    assert (info.data_size, len(info.user_data)) == (64, df.MAX_USER_DATA_SIZE)
    assert (info.get_user_data(1), info.get_user_data(4, 60)) == (b"x", b"\1\0\2\0")
    for data, offset in (b"", 0), (bytes(65), 0), (b"ab", 63), (b"a", -1), ("text", 0):
        with pytest.raises(df.DfException, match="user data"):
            info.set_user_data(data, offset)
    for size, offset in (0, 0), (65, 0), (1, 64), (1, -1):
        with pytest.raises(df.DfException, match="user data"):
            info.get_user_data(size, offset)


def test_a_message_has_its_own_copy_of_the_header():
    info = full_info()
    msg = df.FlowMsg(None, info)
    info.start_time = 99
    assert msg.info == full_info() == copy.copy(full_info())


def test_printed_forms():
    info = df.FlowInfo(end_time=5, transaction_id=1)
    assert str(info) == "FlowInfo(start_time=0, end_time=5, flow_flags=0, transaction_id=1)"
    assert str(df.FlowMsg(b"", info)) == (
        "FlowMsg(msg_type=1, ret_code=0, start_time=0, end_time=5, transaction_id=1, flow_flags=0)"
    )


def test_a_number_and_a_class_are_bound_only_to_each_other():
    register = MsgTypeRegister()
    register.register(1024, int, bytes, int)
    register.register(1024, int, bytes, len, abs)
    for number, cls in (1024, str), (1025, int), (1023, str), (65535, str), (1025, "str"):
        with pytest.raises(df.DfException):
            register.register(number, cls, bytes, int)
    assert (register.get_msg_type(int), register.get_msg_type(bool)) == (1024, None)
    assert (register.get_deserialize_func(1024), register.get_size_func(1024)) == (len, abs)
    assert not register.registered(1025) and register.get_serialize_func(1025) is None


def test_a_register_travels_through_a_pickle_file(tmp_path):
    register, other = MsgTypeRegister(), MsgTypeRegister()
    register.register(2000, str, lambda text: text.encode(), lambda data: str(data, "utf-8"))
    (tmp_path / "types.pkl").write_bytes(cloudpickle.dumps(register))
    other.update(other.deserialize_from_file("types.pkl", str(tmp_path)))
    assert other.get_serialize_func(2000)("é") == "é".encode()
