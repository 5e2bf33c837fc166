import struct

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import dflow as df
from dflow.errors import DATATYPE_INVALID

ANY_TEXT = st.text(st.characters() | st.sampled_from("\0a\ud800\udc80"))


def test_the_bytes_are_headers_and_then_terminated_strings():
    assert df.Tensor(["ab", ""]).tobytes() == struct.pack("<4q", 32, 2, 35, 0) + b"ab\0\0"
    assert df.Tensor("é").tobytes() == struct.pack("<2q", 16, 2) + "é\0".encode()


@given(st.lists(ANY_TEXT, min_size=1) | st.lists(st.binary(), min_size=1))
@example(["\ud83d\ude00", "\U0001f600", "abcdefgé", "abcdefghé", "a\0", "\0"])
def test_any_strings_come_back_exactly(items):
    for data in items, tuple(items), np.array(items, object):
        tensor = df.Tensor(data)
        assert tensor.tolist() == tensor.numpy(copy=True).tolist() == items
    assert df.Tensor([items, items]).tolist() == [items, items]
    assert df.Tensor(items[0]).tolist() == items[0]
    assert df.FlowMsg.from_bytes(df.FlowMsg(tensor).to_bytes()).value.tolist() == items


@pytest.mark.parametrize("dtype", ["<U3", ">U3", "S3", "O", "T"])
def test_arrays_of_every_string_kind_keep_their_shape_and_items(dtype):
    if dtype == "T" and not hasattr(np.dtypes, "StringDType"):
        pytest.skip("NumPy 1 has no StringDType")
    array = np.array([["abc", "a\0c", ""], ["x", "def", "yz"]], dtype).T
    tensor = df.Tensor(array)
    assert (tensor.shape, tensor.tolist()) == ((3, 2), array.tolist())
    assert tensor.desc.dtype is df.DT_STRING
    assert tensor.dtype.kind == np.asarray(tensor).dtype.kind == ("S" if dtype == "S3" else "U")


@pytest.mark.parametrize("kind", "US")
def test_a_tensor_of_no_strings_is_an_empty_buffer(kind):
    tensor = df.Tensor(np.empty((2, 0), kind))
    assert (tensor.tobytes(), tensor.tolist(), tensor.dtype.kind) == (b"", [[], []], kind)


def test_subclasses_of_str_are_strings():
    assert df.Tensor([np.str_("a"), "b", np.str_("é")]).tolist() == ["a", "b", "é"]


@pytest.mark.parametrize("items", [["a", b"b"], [b"a", "b"], ["a", None], ["a", 1], [1, "a"]])
def test_mixed_items_are_refused_rather_than_converted(items):
    with pytest.raises(df.DfException, match=r"item \d is") as caught:
        df.Tensor(items)
    assert caught.value.error_code == DATATYPE_INVALID


def test_strings_cannot_be_viewed():
    tensor = df.Tensor(["a"])
    with pytest.raises(df.DfException, match="copy=True"):
        tensor.numpy()
    for view in memoryview, np.from_dlpack:
        with pytest.raises(BufferError, match="tolist"):
            view(tensor)
    assert str(tensor) == "Tensor(['a'], tensor_desc=TensorDesc(dtype=DT_STRING, shape=[1]))"
