"""Users' buffers as the flat bytes that a pipe moves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflow._core.data import Tensor

_NUMPY = np.ndarray, np.generic


def to_send(buffer: Any, what: str) -> tuple[NDArray[Any], memoryview]:
    """`buffer` as an array, and its bytes in C order: a copy only if it has other strides."""
    array = as_array(buffer, what)
    return array, _flat(np.ascontiguousarray(array))


def to_fill(buffer: Any, length: int, what: str) -> memoryview:
    """The bytes of `buffer`, checked to be able to take `length` bytes."""
    array = as_array(buffer, what)
    if array.nbytes != length:
        raise ValueError(f"{what} has {array.nbytes} bytes, and the descriptor asks for {length}")
    if not array.flags.c_contiguous:
        raise ValueError(f"{what} is not C-contiguous; read into a whole array or a run of rows")
    if length and not array.flags.writeable:
        raise ValueError(f"{what} is read-only; use a bytearray or a writable array")
    return _flat(array)


def as_array(buffer: Any, what: str) -> NDArray[Any]:
    if isinstance(buffer, _NUMPY):
        array = np.asarray(buffer)
    elif isinstance(buffer, Tensor):
        if buffer.dtype.kind in "OSUT":
            raise TypeError(f"{what} is a string tensor; send FlowMsg(tensor).to_bytes() instead")
        array = buffer.numpy()
    else:
        try:
            array = np.asarray(memoryview(buffer))
        except TypeError:
            raise TypeError(
                f"{what} must be an array, a Tensor or a bytes-like object, "
                f"not {type(buffer).__name__}"
            ) from None
    if array.dtype.hasobject:
        raise TypeError(f"{what} holds Python objects, which a pipe does not pickle; send bytes")
    return array


def _flat(array: NDArray[Any]) -> memoryview:
    return array.ravel().view(np.uint8).data if array.nbytes else memoryview(b"")
