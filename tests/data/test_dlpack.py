import gc
import sys

import ml_dtypes
import numpy as np
import pytest

import dflow as df
from dflow._core.data import live_blocks, readonly_view
from dflow.dtypes import DTYPES

needs_dlpack_1 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy has no versioned DLPack"
)


class Producer:
    """Offers an object through DLPack alone."""

    def __init__(self, source, device=(1, 0)):
        self.source, self.device = source, device

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 1, 3)], ids=len)
def test_memory_is_shared_with_numpy_both_ways(producer, shape):
    for dtype in set(DTYPES.values()) - {df.DT_STRING, df.DT_BF16}:
        array = np.ones(shape, dtype.to_numpy())
        tensor = df.Tensor.wrap(producer(array))
        back = np.from_dlpack(producer(tensor))
        assert tensor.desc == df.TensorDesc(dtype, shape)
        assert (back.dtype, back.shape, back.tolist()) == (array.dtype, shape, array.tolist())
        assert back.ctypes.data == tensor.address == array.ctypes.data


def test_bfloat16_keeps_its_type():
    tensor = df.Tensor(np.array([1.5], ml_dtypes.bfloat16))
    back = df.Tensor.wrap(Producer(tensor))
    assert (back.desc, back.address) == (tensor.desc, tensor.address)


@needs_dlpack_1
def test_read_only_memory_stays_read_only_or_is_not_given():
    tensor = readonly_view(df.Tensor([1]))
    assert not np.from_dlpack(tensor).flags.writeable
    assert df.Tensor.wrap(Producer(tensor.numpy())).readonly
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert np.from_dlpack(tensor, copy=True).ctypes.data != tensor.address


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_an_unconsumed_capsule_holds_the_memory_until_it_dies(version):
    gc.collect()  # or other tests' garbage could go in between
    before = live_blocks()
    capsule = df.Tensor([1]).__dlpack__(max_version=version)
    assert live_blocks() == before + 1
    del capsule
    assert live_blocks() == before


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
def test_the_producers_deleter_runs_exactly_once(producer):
    array = np.zeros(3)
    before = sys.getrefcount(array)
    tensor = df.Tensor.wrap(producer(array))
    assert sys.getrefcount(array) == before + 1
    del tensor
    assert sys.getrefcount(array) == before


def test_what_cannot_be_shared_is_refused():
    for producer, words in [
        (Producer(np.zeros((2, 3)).T), "C-contiguous"),
        (Producer(np.zeros(2, np.complex64)), "type code 5"),
        (Producer(np.zeros(2), device=(2, 0)), "only CPU"),
    ]:
        with pytest.raises(df.DfException, match=words):
            df.Tensor.wrap(producer)
    with pytest.raises(BufferError, match="CPU memory"):
        df.Tensor([1]).__dlpack__(dl_device=(2, 0))


@pytest.mark.extras
def test_memory_is_shared_with_pytorch_both_ways():
    torch = pytest.importorskip("torch")
    source = torch.arange(8, dtype=torch.bfloat16)[2:].reshape(2, 3)
    tensor = df.Tensor.wrap(source)
    back = torch.from_dlpack(tensor)
    assert tensor.tolist() == back.tolist() == [[2, 3, 4], [5, 6, 7]]
    assert (back.dtype, back.data_ptr()) == (torch.bfloat16, source.data_ptr())
