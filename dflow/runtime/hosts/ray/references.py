"""Takes Ray's references out of dflow's pickles, so that they can travel beside them.

Ray must see a reference go by. One that is hidden in a pickle arrives without its owner's address,
so it never resolves, and it does not keep its object alive.
"""

import copyreg
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class _Beside(threading.local):
    pickled: list[Any] | None = None
    unpickled: list[Any] | None = None


_beside = _Beside()


def register(ray: Any) -> None:
    """Other pickles than ours, Ray's among them, stay as they were."""
    for kind in ray.ObjectRef, ray.actor.ActorHandle:
        copyreg.pickle(kind, _reduce)


def set_aside(dump: Callable[..., T], *args: Any) -> tuple[T, list[Any]]:
    """What `dump(*args)` gives, and the references that it left out."""
    found: list[Any] = []
    outer, _beside.pickled = _beside.pickled, found
    try:
        return dump(*args), found
    finally:
        _beside.pickled = outer


def put_back(references: list[Any], load: Callable[..., T], *args: Any, **options: Any) -> T:
    outer, _beside.unpickled = _beside.unpickled, references
    try:
        return load(*args, **options)
    finally:
        _beside.unpickled = outer


def _reduce(reference: Any) -> Any:
    if (found := _beside.pickled) is None:
        return reference.__reduce__()
    found.append(reference)
    return _reference, (len(found) - 1,)


def _reference(position: int) -> Any:
    assert _beside.unpickled is not None
    return _beside.unpickled[position]
