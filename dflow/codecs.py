"""Message types: their numbers, and how the objects of each become bytes."""

from __future__ import annotations

import os
import pickle
from _thread import allocate_lock
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from dflow.errors import DfException

__all__ = [
    "MSG_TYPE_PICKLED_MSG",
    "MSG_TYPE_RAW_MSG",
    "MSG_TYPE_TENSOR_DATA",
    "MSG_TYPE_TORCH_TENSOR_MSG",
    "MSG_TYPE_USER_DEFINE_START",
    "MsgTypeRegister",
    "msg_type_register",
]

MSG_TYPE_TENSOR_DATA: Final = 0
MSG_TYPE_RAW_MSG: Final = 1
MSG_TYPE_TORCH_TENSOR_MSG: Final = 1023
MSG_TYPE_USER_DEFINE_START: Final = 1024
MSG_TYPE_PICKLED_MSG: Final = 65535


class _Codec(NamedTuple):
    clz: type
    serialize: Callable[[Any], Any]
    deserialize: Callable[[Any], Any]
    size: Callable[[Any], int] | None


class MsgTypeRegister:
    """Binds classes to message type numbers. Safe to use from any thread, and to pickle."""

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._by_number: dict[int, _Codec] = {}
        self._by_class: dict[type, int] = {}  # the core keeps a reference: never rebind it

    def register(
        self,
        msg_type: int,
        clz: type,
        serialize_func: Callable[[Any], Any],
        deserialize_func: Callable[[Any], Any],
        size_func: Callable[[Any], int] | None = None,
    ) -> None:
        """Send instances of exactly `clz` as `msg_type`, a number from 1024 to 65534.

        `serialize_func` gives bytes or another buffer, and `deserialize_func` gets a memoryview.
        Raises DfException if the number or the class is already bound to another.
        """
        if not isinstance(msg_type, int) or not (
            MSG_TYPE_USER_DEFINE_START <= msg_type < MSG_TYPE_PICKLED_MSG
        ):
            raise DfException(f"msg_type must be an int from 1024 to 65534, not {msg_type!r}")
        if not isinstance(clz, type):
            raise DfException(f"clz must be a class, not {clz!r}")
        if not (callable(serialize_func) and callable(deserialize_func)):
            raise DfException("serialize_func and deserialize_func must be callable")
        if size_func is not None and not callable(size_func):
            raise DfException("size_func must be callable or None")
        with self._lock:
            bound = self._by_number.get(msg_type)
            if bound is not None and bound.clz is not clz:
                raise DfException(
                    f"message type {msg_type} is taken by {bound.clz.__qualname__}; "
                    "choose another number"
                )
            if self._by_class.get(clz, msg_type) != msg_type:
                raise DfException(
                    f"{clz.__qualname__} is already registered as type {self._by_class[clz]}"
                )
            # In this order, a thread that finds the class also finds its functions.
            self._by_number[msg_type] = _Codec(clz, serialize_func, deserialize_func, size_func)
            self._by_class[clz] = msg_type

    def registered(self, msg_type: int) -> bool:
        return msg_type in self._by_number

    def get_msg_type(self, clz: type) -> int | None:
        return self._by_class.get(clz)

    def get_serialize_func(self, msg_type: int) -> Callable[[Any], Any] | None:
        codec = self._by_number.get(msg_type)
        return None if codec is None else codec.serialize

    def get_deserialize_func(self, msg_type: int) -> Callable[[Any], Any] | None:
        codec = self._by_number.get(msg_type)
        return None if codec is None else codec.deserialize

    def get_size_func(self, msg_type: int) -> Callable[[Any], int] | None:
        codec = self._by_number.get(msg_type)
        return None if codec is None else codec.size

    def update(self, other: MsgTypeRegister) -> None:
        """Register all that `other` has, such as the unpickled register of another process."""
        for msg_type, codec in other.__getstate__()["codecs"].items():
            self.register(msg_type, *codec)

    def deserialize_from_file(self, pkl_file: str, work_path: str | None = None) -> Any:
        """The object pickled in a file, relative to `work_path`. Unpickling can run any code."""
        with open(os.path.join(work_path or "", pkl_file), "rb") as file:
            return pickle.load(file)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {"codecs": {number: tuple(codec) for number, codec in self._by_number.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        MsgTypeRegister.__init__(self)
        for msg_type, codec in state["codecs"].items():
            self.register(msg_type, *codec)


msg_type_register: Final = MsgTypeRegister()


def serialize(msg_type: int, value: object) -> Any:
    """The bytes of an object of the pickled type or of a registered one."""
    if msg_type == MSG_TYPE_PICKLED_MSG:
        import cloudpickle

        return cloudpickle.dumps(value, protocol=5)
    data = msg_type_register._by_number[msg_type].serialize(value)
    try:
        return memoryview(data)
    except TypeError:
        raise TypeError(
            f"the serialize_func of message type {msg_type} must give bytes or another buffer, "
            f"not {type(data).__name__}"
        ) from None


def deserialize(msg_type: int, data: memoryview) -> Any:
    """The reverse of `serialize`."""
    if msg_type == MSG_TYPE_PICKLED_MSG:
        return pickle.loads(data)
    return msg_type_register._by_number[msg_type].deserialize(data)
