"""Pickles for one worker: plain pickle where that is right, else cloudpickle.

Cloudpickle sends a class of `__main__` by value. Doing so with every instance would be slow, and on
the way back it would replace the methods of the parent's own class with copies. So the parent
introduces such a class once, and from then on both sides name it by a token.
"""

import copyreg
import io
import pickle
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from dflow import codecs
from dflow.errors import TransportError
from dflow.transport.workers._script_code import REDUCERS
from dflow.transport.workers._torch import reduce_tensor, tensor_class

_MAX_CLASSES = 1024  # per worker; further ones go by value each time

# A token is the class's id in the parent, whose picklers keep the class alive.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_introduced: dict[int, tuple[int, type]] = {}  # in a worker, by the class's id there


class Pickler:
    """One thread at a time."""

    def __init__(self, in_worker: bool, knows_classes: bool = True) -> None:
        self.shared_types: frozenset[int] = frozenset()  # message types that both sides know
        self.introductions = 0  # how many classes it has introduced, again or not
        self._in_worker = in_worker
        self._held: dict[int, type] = {}
        self._known = _introduced if in_worker and knows_classes else {}

    def dumps(self, value: object) -> tuple[bytes, list[pickle.PickleBuffer]]:
        """A pickle and its out-of-band buffers."""
        buffers: list[pickle.PickleBuffer] = []
        if not (codecs.msg_type_register._by_class or cloudpickle.list_registry_pickle_by_value()):
            try:
                data = _plain_dumps(value, buffers.append)
            except Exception:
                pass
            else:
                if b"__main__" not in data:  # the other process has a __main__ of its own
                    return data, buffers
            buffers.clear()
        return self._cloudpickle(value, buffers.append, introduce=True), buffers

    def dumps_whole(self, value: object, *, introduce: bool = False) -> bytes:
        """A pickle with no buffers apart. With `introduce`, the worker must be sure to load it."""
        return self._cloudpickle(value, None, introduce)

    def resend_classes(self) -> None:
        """In the parent: a pickle was made and not loaded, so its introductions may be lost."""
        self._known = {}

    def _cloudpickle(
        self, value: object, on_buffer: Callable[[Any], None] | None, introduce: bool
    ) -> bytes:
        file = io.BytesIO()
        pickler = _CloudPickler(file, 5, buffer_callback=on_buffer)
        pickler.known, pickler.shared_types = self._known, self.shared_types
        pickler.by_value = []
        if self._in_worker or not introduce or len(self._held) >= _MAX_CLASSES:
            pickler.dump(value)
            return file.getvalue()
        # The list fills while `value` is pickled, and is itself pickled afterwards.
        pickler.dump(_CalledOnLoad(_introduce, value, pickler.by_value))
        self.introductions += len(pickler.by_value)
        for token, cls in pickler.by_value:
            self._known[token] = token, cls
            self._held[token] = _classes[token] = cls
        return file.getvalue()


def _plain_dumps(value: object, on_buffer: Callable[[Any], None]) -> bytes:
    torch_tensor = tensor_class()
    if torch_tensor is None:
        return pickle.dumps(value, 5, buffer_callback=on_buffer)
    file = io.BytesIO()
    pickler = pickle.Pickler(file, 5, buffer_callback=on_buffer)
    pickler.dispatch_table = copyreg.dispatch_table | {torch_tensor: reduce_tensor}
    pickler.dump(value)
    return file.getvalue()


class _CloudPickler(cloudpickle.Pickler):  # type: ignore[misc]
    known: dict[int, tuple[int, type]]
    shared_types: frozenset[int]
    by_value: list[tuple[int, type]]

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.known:
            return _class_named, (self.known[id(value)][0],)
        if type(value) in REDUCERS:
            return REDUCERS[type(value)](value)
        msg_type = codecs.msg_type_register.get_msg_type(type(value))
        if msg_type is not None:
            data = codecs.serialize(msg_type, value)
            buffer = pickle.PickleBuffer(data if data.c_contiguous else data.tobytes())
            if msg_type in self.shared_types:
                return _deserialize, (msg_type, buffer)
            return _deserialize, (codecs.msg_type_register.get_deserialize_func(msg_type), buffer)
        if type(value) is tensor_class():
            return reduce_tensor(value)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and issubclass(type(value), type):
            self.by_value.append((id(value), value))
        return reduced


class _CalledOnLoad:
    """Unpickles as the result of `function(*args)`."""

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _introduce(value: object, classes: Iterable[tuple[int, type]]) -> object:
    for token, cls in classes:
        _classes[token] = cls
        _introduced[id(cls)] = token, cls
    return value


def _class_named(token: int) -> type:
    return _classes[token]


def _deserialize(codec: int | Callable[[Any], Any], buffer: Any) -> Any:
    function = codec if callable(codec) else codecs.msg_type_register.get_deserialize_func(codec)
    if function is None:
        raise TransportError(
            f"message type {codec} could not be registered in the worker; "
            "its class and functions must be ones that can be pickled"
        )
    view = memoryview(buffer)
    return function(view.cast("B") if view.nbytes else memoryview(b""))
