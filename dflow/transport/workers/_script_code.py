"""Pickles the parts of a script's or a notebook's code that cloudpickle fails on, or impairs."""

import functools
import linecache
import marshal
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle


def _reduce_code(code: types.CodeType) -> Any:
    """With its file's name, and the text of a notebook's cell, which is in no file."""
    entry = linecache.cache.get(code.co_filename, ())
    is_in_no_file = len(entry) == 4 and entry[1] is None
    return _code, (marshal.dumps(code), entry if is_in_no_file else None)


def _code(data: bytes, source: Any) -> types.CodeType:
    code: types.CodeType = marshal.loads(data)
    if source is not None:
        linecache.cache.setdefault(code.co_filename, source)
    return code


def _reduce_cached_function(cached: Any) -> Any:
    """Pickle sends only its name. Where that leads nowhere, it goes with an empty cache."""
    if _is_importable(cached):
        return NotImplemented
    return _cached_function, (cached.__wrapped__, cached.cache_parameters())


def _cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _is_importable(target: Any) -> bool:
    module = target.__module__
    by_value = ("__main__", *cloudpickle.list_registry_pickle_by_value())
    if any(f"{module}.".startswith(f"{other}.") for other in by_value):
        return False
    found = sys.modules.get(module)
    for name in getattr(target, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is target


def _reduce_cached_property(cached: "functools.cached_property[Any]") -> Any:
    """Before Python 3.12 it holds a lock."""
    return functools.cached_property, (cached.func,), {"attrname": cached.attrname}


def _reduce_weak_keys(mapping: "weakref.WeakKeyDictionary[Any, Any]") -> Any:
    """A `singledispatch` function has one."""
    return weakref.WeakKeyDictionary, (), None, None, iter(list(mapping.items()))


REDUCERS: dict[type, Callable[[Any], Any]] = {
    types.CodeType: _reduce_code,
    type(functools.cache(abs)): _reduce_cached_function,
    functools.cached_property: _reduce_cached_property,
    weakref.WeakKeyDictionary: _reduce_weak_keys,
}
