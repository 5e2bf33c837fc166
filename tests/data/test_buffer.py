import gc
import mmap
import subprocess
import sys
import weakref

import numpy as np
import pytest

import dflow as df
from dflow._core.data import alloc_bytes, live_blocks, pooled_bytes, set_allocator, trim_pool


@pytest.fixture
def allocator():
    """Sets an allocator for one test."""
    previous = set_allocator(None)
    yield set_allocator
    set_allocator(previous)


def test_released_memory_is_reused_and_the_pool_is_bounded():
    gc.collect()  # or other tests' garbage could go in between
    address = df.alloc_tensor([1 << 20], np.uint8).address
    assert df.alloc_tensor([1 << 18], np.int32).address == address
    before = live_blocks()
    held = [df.alloc_tensor([1 << 20], np.uint8) for _ in range(200)]
    assert live_blocks() == before + 200
    del held
    assert 32 << 20 < pooled_bytes() <= 64 << 20
    trim_pool()
    assert pooled_bytes() == 0


def test_an_allocator_supplies_the_memory_and_gets_it_back(allocator):
    requests, maps = [], weakref.WeakSet()

    def allocate(nbytes, align):
        requests.append((nbytes, align))
        if nbytes > 100:
            return None
        memory = mmap.mmap(-1, 4096)
        maps.add(memory)
        return memory

    allocator(allocate)
    small, large = df.alloc_tensor([2], np.int16, 128), alloc_bytes(101)
    small.numpy()[:] = 0x6161
    assert requests == [(4, 128), (101, 64)]
    assert [memory[:5] for memory in maps] == [b"aaaa\0"]
    assert (small.nbytes, len(large), large.readonly) == (4, 101, False)
    del small
    assert not maps


@pytest.mark.parametrize(
    "memory",
    [
        lambda: mmap.mmap(-1, 4),
        lambda: memoryview(mmap.mmap(-1, 99))[8:],
        lambda: memoryview(mmap.mmap(-1, 99)).toreadonly(),
    ],
    ids=["short", "misaligned", "read-only"],
)
def test_unfit_memory_from_an_allocator_is_refused(allocator, memory):
    allocator(lambda nbytes, align: memory())
    with pytest.raises(BufferError, match="8 writable bytes aligned to 64"):
        df.alloc_tensor([8], np.uint8)


# Consumes a DLPack capsule as C code would. ctypes calls the deleter without the GIL.
TAKE_DELETER = """
import ctypes, weakref, numpy, dflow
from dflow._core.data import live_blocks
api = ctypes.pythonapi
api.PyCapsule_GetPointer.restype = ctypes.c_void_p
array = numpy.zeros(3)
owner = weakref.ref(array)
capsule = ctypes.py_object(dflow.Tensor.wrap(array).__dlpack__(max_version=(1, 0)))
managed = ctypes.c_void_p(api.PyCapsule_GetPointer(capsule, b"dltensor_versioned"))
api.PyCapsule_SetName(capsule, None)
deleter = ctypes.c_void_p.from_address(managed.value + 16)
del array, capsule
assert owner() is not None
libc = ctypes.PyDLL(None)  # its calls keep the GIL
"""


@pytest.mark.parametrize(
    "rest",
    [
        """
thread = ctypes.c_ulong()
libc.pthread_create(ctypes.byref(thread), None, deleter, managed)
libc.pthread_join(thread, None)  # would hang if the deleter waited for the GIL
assert live_blocks() == 0 and owner() is None
""",
        """
ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleter.value)(managed)
while owner() is not None:  # nothing more is asked of dflow
    pass
""",
        'libc["__cxa_atexit"](deleter, managed, None)',
    ],
    ids=["on a foreign thread", "with no later call", "after Python has gone"],
)
def test_a_python_owner_can_be_released_without_the_gil(rest):
    command = [sys.executable, "-c", TAKE_DELETER + rest]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
