"""Runs a call on every kernel path, and lays arrays out in memory in awkward ways."""

import numpy as np
from hypothesis import strategies as st

from dflow._core.data import kernels


def on_every_path(call):
    """The array that `call` gives, once it is known to have the same bits on each path."""
    results = {}
    for path in kernels._paths():
        before = kernels._use_path(path)
        try:
            results[path] = np.array(call())
        finally:
            kernels._use_path(before)
        assert results[path].tobytes() == results["portable"].tobytes(), f"{path} differs"
    return results["portable"]


def _within(array, step, margin):
    shape = [abs(step) * size + margin for size in array.shape]
    view = np.zeros(shape, array.dtype)[(*[slice(margin, None)] * array.ndim, ...)]
    view = view[(*[slice(None, None, step)] * array.ndim, ...)]
    view[...] = array
    return view


def contiguous(array):
    return array


def column_major(array):
    return array.copy(order="F")


def cropped(array):
    return _within(array, 1, 3)


def spaced_backwards(array):
    return _within(array, -2, 0)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


layouts = st.sampled_from([contiguous, column_major, cropped, spaced_backwards, unaligned])
seeds = st.integers(0, 2**32).map(np.random.default_rng)
