"""A context as the source or target of a pipe's tensors."""

import weakref
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dflow.device.errors import InvalidStateError
from dflow.device.memory import Storage
from dflow.device.owner import Owner
from dflow.device.tensor import DeviceTensor
from dflow.transport.pipes.devices import register_device, unregister_device


class _Allocator(Owner, Protocol):
    """What a pipe needs of a `Context`."""

    device_type: str

    def create_tensor(
        self, dtype: Any, shape: Iterable[int], readable: bool, writable: bool
    ) -> DeviceTensor: ...

    def _storage_of(self, tensor: DeviceTensor) -> Storage: ...


class PipeTarget:
    """Holds the context's name, such as "npu:0", until the context is lost or collected."""

    def __init__(self, context: _Allocator) -> None:
        self._context = weakref.ref(context)
        kind = "simulated_cpu" if context.device_type == "cpu" else context.device_type
        self._fresh: weakref.WeakSet[DeviceTensor] = weakref.WeakSet()
        self.name = register_device(kind, self)

    def withdraw(self) -> None:
        unregister_device(self.name)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceTensor:
        context = self._context()
        if context is None:
            raise InvalidStateError(f"{self.name} no longer exists; create a new context")
        tensor = context.create_tensor(dtype, shape, readable=True, writable=True)
        self._fresh.add(tensor)
        return tensor

    def memory(self, buffer: object) -> NDArray[Any] | None:
        """The tensor's own memory, once the work queued so far has ended."""
        context = self._context()
        if context is None or not isinstance(buffer, DeviceTensor) or buffer.context is not context:
            return None
        storage = context._storage_of(buffer)
        if buffer.constant:
            raise TypeError("a constant tensor cannot go through a pipe; send its array instead")
        if buffer in self._fresh:  # allocated for this message, so no work can be queued on it
            self._fresh.discard(buffer)
            return storage.data
        data: NDArray[Any] = context._timeline.call(storage.load, storage, [storage])
        return data
