"""Copies the objects that `by_value` meets and that are not arrays."""

import pickle
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from dflow.codecs import deserialize, msg_type_register, serialize


def copy_object(value: Any) -> Any:
    """What a consumer in another process would get."""
    msg_type = msg_type_register.get_msg_type(type(value))
    if msg_type is not None:
        return deserialize(msg_type, memoryview(bytearray(serialize(msg_type, value))))
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None):
        return value.detach().clone().requires_grad_(value.requires_grad)
    from copy import deepcopy

    try:
        return deepcopy(value)
    except Exception:  # it may hold a module, or a torch tensor that is no leaf
        import cloudpickle

        return pickle.loads(cloudpickle.dumps(value))


def copy_arguments(
    args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """A constructor's own copy of each. What cannot be copied, such as a lock, stays shared."""

    def own(value: object) -> object:
        try:
            return copy_object(value)
        except Exception:
            return value

    return tuple(map(own, args)), {key: own(value) for key, value in kwargs.items()}
