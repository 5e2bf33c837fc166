"""Values on their way to and from actors, and large ones that go from actor to actor."""

import _queue as queue  # whose SimpleQueue gevent leaves alone
import pickle
import threading
import weakref
from typing import Any

import numpy as np

from dflow.runtime.hosts.ray import references
from dflow.transport.workers._pickling import Pickler

LARGE_BYTES = 100 << 10  # from here up, Ray keeps a value in its object store
CALL_BYTES = 16 << 20  # a call, or its reply, takes on no more messages once it holds this much
_PATIENCE_SECONDS = 1.0  # how long an actor with a full backlog waits for any of it to be read

# A pickle; its buffers, as bytes or arrays of bytes; and the references that were left out of it.
Packed = tuple[bytes, list[Any], list[Any]]


class _Shipment(threading.local):
    """Of the actor whose reply is being read."""

    parcels: Any  # a reference to the list of them
    backlog: "Backlog"


shipment = _Shipment()


def pack(value: object, pickler: Pickler) -> Packed:
    (data, buffers), refs = references.set_aside(pickler.dumps, value)
    views = [buffer.raw() for buffer in buffers]
    return data, [np.asarray(v) if v.nbytes >= LARGE_BYTES else v.tobytes() for v in views], refs


def unpack(packed: Packed) -> Any:
    """From copies: a view would be read-only, and would take up the store while it is kept."""
    data, buffers, refs = packed
    copies = [np.array(b) if type(b) is np.ndarray else bytearray(b) for b in buffers]
    return references.put_back(refs, pickle.loads, data, buffers=copies)


def size_of(packed: Packed) -> int:
    return sum(map(len, packed[1]), len(packed[0]))


class Parcel:
    """Stands for a value that stays in the object store: item `index` of the list `ref`.

    An actor makes it, with no `ref` yet. The graph carries it, and the next actor opens it.
    """

    def __init__(self, index: int, size: int, ref: Any = None) -> None:
        self._index, self._size, self._ref = index, size, ref

    def __reduce__(self) -> tuple[Any, ...]:
        if self._ref is None:
            return _received, (self._index, self._size)
        return _opened, (self._index, self._ref)

    def __deepcopy__(self, memo: object) -> "Parcel":
        return self


class Backlog:
    """The bytes of one actor's parcels that the graph still holds. One thread at a time."""

    def __init__(self, limit: float) -> None:
        self._limit, self._held = limit, 0
        self._freed: queue.SimpleQueue[int] = queue.SimpleQueue()  # a finaliser may put to it
        self._is_stalled = False

    def add(self, parcel: Parcel, size: int) -> None:
        self._held += size
        weakref.finalize(parcel, self._freed.put, size).atexit = False

    def wait_for_room(self) -> None:
        """Only while parcels are being read: a batch or a join may need more before it reads."""
        while True:
            waits = self._held > self._limit and not self._is_stalled
            try:
                self._held -= self._freed.get(waits, _PATIENCE_SECONDS)
            except queue.Empty:
                self._is_stalled = self._held > self._limit
                return
            self._is_stalled = False


def _received(index: int, size: int) -> Parcel:
    parcel = Parcel(index, size, shipment.parcels)
    shipment.backlog.add(parcel, size)
    return parcel


def _opened(index: int, ref: Any) -> Any:
    import ray

    return unpack(ray.get(ref)[index])
