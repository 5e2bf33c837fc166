import copy
import gc
import io
import pickle
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import dflow as df
from dflow import errors
from dflow._core.data import copy_of, readonly_view
from dflow.dtypes import DTYPES

NUMBERS = [dtype.to_numpy() for dtype in DTYPES.values() if dtype is not df.DT_STRING]
every_dtype = pytest.mark.parametrize("dtype", NUMBERS, ids=str)


def noise(shape, dtype):
    """Every bit pattern, NaN payloads included."""
    size = int(np.prod(shape)) * dtype.itemsize
    bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8)
    return bits.view(dtype).reshape(shape)


def refused(code, words, call, *args, **kwargs):
    with pytest.raises(df.DfException, match=words) as caught:
        call(*args, **kwargs)
    assert caught.value.error_code == code


@every_dtype
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5,), (2, 3, 4), (1,) * 32], ids=len)
def test_every_dtype_and_shape_comes_back_bit_for_bit(dtype, shape):
    array = noise(shape, dtype)
    for tensor in df.Tensor(array), df.Tensor.wrap(array), df.Tensor(df.Tensor(array)):
        assert (tensor.shape, tensor.dtype, tensor.nbytes) == (shape, dtype, array.nbytes)
        assert (tensor.numpy().shape, tensor.numpy().dtype) == (shape, dtype)
        assert tensor.tobytes() == tensor.numpy().tobytes() == array.tobytes()
        assert (bytes(tensor), memoryview(tensor).shape) == (array.tobytes(), shape)
        assert repr(tensor.tolist()) == repr(array.tolist())


@given(st.data(), st.sampled_from(NUMBERS), hnp.array_shapes(min_dims=0, min_side=0))
def test_any_strides_are_copied_in_row_major_order(data, dtype, shape):
    array = noise(shape, dtype)[data.draw(hnp.basic_indices(shape, allow_newaxis=True))]
    array = np.asarray(array).transpose(data.draw(st.permutations(range(np.ndim(array)))))
    array = np.broadcast_to(array, (*data.draw(st.sampled_from([(), (2,)])), *array.shape))
    tensor = df.Tensor(array)
    assert (tensor.shape, tensor.tobytes()) == (array.shape, array.tobytes())


@pytest.mark.parametrize("dtype", [">i2", ">u4", ">f8", "q", "Q"])
def test_dtypes_match_by_kind_and_size_in_either_byte_order(dtype):
    tensor = df.Tensor(np.array([1, 258], dtype))
    assert tensor.tolist() == [1, 258]
    assert tensor.dtype == np.dtype(dtype).newbyteorder("=")


@pytest.mark.parametrize("size", [1, 65, 1000, 1 << 20])
def test_the_constructor_copies_into_aligned_memory(size):
    array = np.ones(size, np.uint8)
    tensor = df.Tensor(array)
    array[:] = 2
    assert tensor.numpy().all() and tensor.numpy().max() == 1
    assert tensor.address % 64 == 0


def test_every_view_has_the_address_of_the_wrapped_array():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    tensor = df.Tensor.wrap(array)
    views = [tensor.numpy(), np.asarray(tensor), tensor.__array__(), np.asarray(memoryview(tensor))]
    assert {view.ctypes.data for view in views} == {array.ctypes.data} == {tensor.address}
    assert tensor.numpy(copy=True).ctypes.data != tensor.address
    assert np.array(tensor).ctypes.data != tensor.address


def test_wrap_pins_a_bytearray_until_the_last_view_is_gone():
    memory = bytearray(b"abcd")
    view = df.Tensor.wrap(memory).numpy()
    view[0] = ord("x")
    assert memory == b"xbcd"
    with pytest.raises(BufferError):
        memory.clear()
    del view
    memory.clear()


def test_wrap_outlives_the_release_of_the_memoryview_it_was_given():
    with memoryview(bytearray(b"\1\0\2\0")).cast("H") as view:
        tensor = df.Tensor.wrap(view)
    assert (tensor.dtype, tensor.tolist()) == (np.uint16, [1, 2])


def test_wrap_refuses_where_it_would_have_to_copy():
    wrap = df.Tensor.wrap
    refused(errors.PARAM_INVALID, "C-contiguous", wrap, np.zeros((2, 3)).T)
    refused(errors.PARAM_INVALID, "C-contiguous", wrap, memoryview(b"abcd")[::2])
    refused(errors.PARAM_INVALID, "byte order", wrap, np.zeros(2, ">i4"))
    refused(errors.DATATYPE_INVALID, "copies strings", wrap, np.array(["a"]))
    refused(errors.DATATYPE_INVALID, "complex", wrap, np.zeros(2, complex))
    with pytest.raises(TypeError, match="list has no memory"):
        wrap([1, 2])


def test_a_read_only_tensor_offers_no_way_to_write():
    for tensor in df.Tensor.wrap(b"ab"), readonly_view(df.Tensor([1, 2])):
        assert tensor.readonly and memoryview(tensor).readonly
        with pytest.raises(ValueError, match="WRITEABLE"):
            tensor.numpy().setflags(write=True)
        with pytest.raises(TypeError):
            io.BytesIO(b"xy").readinto(tensor)
        assert df.Tensor.wrap(tensor).readonly
        assert not copy_of(tensor).readonly


def test_view_keeps_its_data_and_shape_after_the_tensor_is_reshaped_and_gone():
    tensor = df.Tensor(np.array([[7, 8]], np.int32))
    view, array = memoryview(tensor), tensor.numpy()
    assert tensor.reshape([2, 1, 1]) == 0
    del tensor
    gc.collect()
    df.Tensor(np.zeros(2, np.int32))
    assert view.tolist() == array.tolist() == [[7, 8]]


def test_wrapping_leaves_the_reference_counts_as_they_were():
    array = np.zeros(3, np.float32)
    before = sys.getrefcount(array), sys.getrefcount(array.dtype)
    for _ in range(100):
        memoryview(df.Tensor.wrap(array)).release()
        df.Tensor.wrap(array).numpy()
    assert (sys.getrefcount(array), sys.getrefcount(array.dtype)) == before


def test_bfloat16_is_uint16_in_the_buffer_protocol():
    tensor = df.Tensor(np.array([1.5, -2], ml_dtypes.bfloat16))
    assert memoryview(tensor).format == "H"
    assert memoryview(tensor).tolist() == [0x3FC0, 0xC000]
    assert tensor.tolist() == [1.5, -2]


def test_cann_accessors_and_printed_form():
    tensor = df.Tensor(np.array([4, 6, 8], np.int32))
    assert str(tensor) == "Tensor([4 6 8], tensor_desc=TensorDesc(dtype=DT_INT32, shape=[3]))"
    assert (tensor.get_shape(), tensor.get_data_type()) == ([3], np.int32)
    assert (tensor.get_data_size(), tensor.get_element_cnt()) == (12, 3)
    assert [tensor.reshape(shape) for shape in ([2], [-1, -3], [2**62] * 3)] == [164000] * 3
    assert tensor.reshape([1, 3]) == 0
    assert tensor.desc == df.TensorDesc(df.DT_INT32, (1, 3))


def test_a_desc_checks_the_shape_and_casts_with_a_warning():
    desc = df.TensorDesc(df.DT_INT8, [2])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert df.Tensor(np.int8([1, 2]), tensor_desc=desc).desc == desc
    with pytest.warns(UserWarning, match="DT_DOUBLE to the declared DT_INT8"):
        assert df.Tensor([1.0, 2.5], tensor_desc=desc).tolist() == [1, 2]
    with pytest.raises(ValueError, match="cannot cast"):
        df.Tensor(["a", "b"], tensor_desc=desc)
    refused(errors.SHAPE_INVALID, r"\[3\], but \[2\]", df.Tensor, [1, 2, 3], tensor_desc=desc)
    refused(errors.PARAM_INVALID, "TensorDesc", df.Tensor, [1], tensor_desc="int8")


@pytest.mark.parametrize(
    "data",
    [1j, None, {}, [2**70], np.zeros(1, "M8[s]"), np.zeros(1, "i4,i4"), np.zeros(1, "g")],
    ids=repr,
)
def test_unsupported_data_is_refused(data):
    refused(errors.DATATYPE_INVALID, "convert it", df.Tensor, data)


@pytest.mark.parametrize("data", [[[1], [1, 2]], [["a"], ["a", "b"]], ["a", ["b"]]], ids=repr)
def test_ragged_data_is_refused(data):
    refused(errors.SHAPE_INVALID, "shape|equal length", df.Tensor, data)


@pytest.mark.parametrize("align", [32, 64, 256, 1024])
def test_alloc_tensor_is_aligned_and_writable(align):
    tensors = [df.alloc_tensor([3, size], df.DT_FLOAT16, align) for size in range(20)]
    for size, tensor in enumerate(tensors):
        tensor.numpy()[:] = size
    for size, tensor in enumerate(tensors):
        assert tensor.address % max(align, 64) == 0
        assert tensor.tolist() == [[size] * size] * 3


def test_alloc_tensor_names_what_is_wrong():
    for shape in [2**31, 2**31], [2**64], [0, 2**62, 2**62]:
        refused(errors.SHAPE_INVALID, "overflows", df.alloc_tensor, shape, np.int32)
    refused(errors.SHAPE_INVALID, "negative", df.alloc_tensor, [2, -1], np.int32)
    refused(errors.SHAPE_INVALID, "at most 32", df.alloc_tensor, [1] * 33, np.int32)
    refused(errors.SHAPE_INVALID, "tuple of int", df.alloc_tensor, [1.5], np.int32)
    refused(errors.DATATYPE_INVALID, "string", df.alloc_tensor, [1], df.DT_STRING)
    for align in 0, 16, 48, 2048:
        refused(errors.PARAM_INVALID, "power of two", df.alloc_tensor, [1], np.int32, align)
    for dtype in "float32", float, None, np.complex64:
        with pytest.raises(TypeError, match="dtype"):
            df.alloc_tensor([1], dtype)
    with pytest.raises(MemoryError):
        df.alloc_tensor([2**60], np.uint8)


def test_an_encoding_follows_the_tensor_and_must_fit_it():
    encoding = df.AxisScaleOffset(0, [0.5, 2], [0, -3])
    tensor = df.Tensor.wrap(np.zeros((2, 3), np.int8), encoding=encoding)
    for derive in df.Tensor, df.Tensor.wrap, readonly_view, copy_of, copy.deepcopy:
        assert derive(tensor).encoding == encoding
    assert tensor.reshape([3, 2]) == 164000
    with pytest.raises(ValueError, match="2 scales"):
        df.Tensor.wrap(np.zeros(3, np.int8), encoding=encoding)
    with pytest.raises(ValueError, match="integers"):
        df.Tensor.wrap(np.zeros(2), encoding=encoding)
    with pytest.raises(TypeError, match="ScaleOffset"):
        df.Tensor.wrap(np.zeros(2, np.int8), encoding=0.5)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "data", [noise((2, 3), NUMBERS[-1]), np.zeros((0, 2)), 7, [["é\0"]], [b"\xff"]], ids=repr
)
def test_pickle_keeps_everything(data, protocol):
    tensor = df.Tensor(data)
    back = pickle.loads(pickle.dumps(tensor, protocol))
    assert (back.shape, back.dtype, back.tobytes()) == (
        tensor.shape,
        tensor.dtype,
        tensor.tobytes(),
    )


def test_pickle_sends_the_data_out_of_band():
    tensor, buffers = df.Tensor(np.arange(1000)), []
    stream = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    back = pickle.loads(stream, buffers=buffers)
    assert len(stream) < 200
    assert (back.address, back.readonly) == (tensor.address, False)
    with pytest.raises(df.LayoutError, match="payload_size"):
        pickle.loads(stream, buffers=[b"short"])


def test_a_tensor_keeps_its_memory_however_its_constructor_is_called():
    tensor = df.Tensor([1])
    with pytest.raises(TypeError, match="twice"):
        tensor.__init__([2])
    assert tensor.tolist() == [1]
    assert df.Tensor.__new__(df.Tensor).tolist() == []
