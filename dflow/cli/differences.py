"""Finds where a result first differs from the recorded one."""

import numbers
import reprlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import cloudpickle
import numpy as np

from dflow._core.data import Tensor


def first_difference(was: Any, now: Any, rtol: float, atol: float) -> str | None:
    """None, or the end of a sentence: the place within the result, if any, and the two values."""
    found = _Comparison(rtol, atol).compare(was, now)
    return found and f"{' at ' if found[0] else ''}{found[0]}: {found[1]}"


_Found = tuple[str, str] | None


class _Comparison:
    def __init__(self, rtol: float, atol: float) -> None:
        self._rtol, self._atol = rtol, atol
        self._open: set[tuple[int, int]] = set()  # an object may refer to itself

    def compare(self, was: Any, now: Any) -> _Found:
        if type(was).__qualname__ != type(now).__qualname__:
            return _unequal(f"a {type(was).__name__}", f"a {type(now).__name__}")
        if was is now or (pair := (id(was), id(now))) in self._open:
            return None
        self._open.add(pair)
        try:
            return self._of_one_type(was, now)
        finally:
            self._open.discard(pair)

    def _of_one_type(self, was: Any, now: Any) -> _Found:
        if type(was) is getattr(sys.modules.get("torch"), "Tensor", None):
            return self._arrays(np.array(was.tolist()), np.array(now.tolist()))
        if isinstance(was, np.ma.MaskedArray):
            parts = [(".mask", was.mask, now.mask), ("", was.filled(0), now.filled(0))]
            return self._parts(parts)
        if isinstance(was, Tensor | np.ndarray | np.generic | numbers.Number):
            return self._arrays(np.asarray(was), np.asarray(now))
        if isinstance(was, Mapping):
            if was.keys() != now.keys():
                return _unequal(f"the keys {_short(list(was))}", _short(list(now)))
            return self._parts((f"[{key!r}]", was[key], now[key]) for key in was)
        if isinstance(was, list | tuple):
            if len(was) != len(now):
                return _unequal(f"{len(was)} item(s)", len(now))
            return self._parts((f"[{i}]", was[i], now[i]) for i in range(len(was)))
        if hasattr(was, "__array__"):
            return self._arrays(np.asarray(was), np.asarray(now))
        if fields := _fields(was):
            others = _fields(now)
            return self._parts(
                (f".{key}", fields.get(key), others.get(key)) for key in fields | others
            )
        is_same = was == now or cloudpickle.dumps(was) == cloudpickle.dumps(now)
        return None if is_same else _unequal(_short(was), _short(now))

    def _parts(self, parts: Iterable[tuple[str, Any, Any]]) -> _Found:
        for place, was, now in parts:
            if found := self.compare(was, now):
                return place + found[0], found[1]
        return None

    def _arrays(self, was: Any, now: Any) -> _Found:
        if was.shape != now.shape or (was.dtype != now.dtype and was.dtype.kind not in "US"):
            return _unequal(
                f"{was.dtype} of shape {was.shape}", f"{now.dtype} of shape {now.shape}"
            )
        if was.dtype.names:
            return self._parts((f"[{name!r}]", was[name], now[name]) for name in was.dtype.names)
        if was.dtype.hasobject and was.ndim:
            return self.compare(was.tolist(), now.tolist())
        same = (was == now) | ((was != was) & (now != now))
        if (self._rtol or self._atol) and was.dtype.kind in "iufcV":
            wide = complex if was.dtype.kind == "c" else float
            same |= np.isclose(now.astype(wide), was.astype(wide), self._rtol, self._atol)
        if np.all(same):
            return None
        index = np.unravel_index(np.argmin(same), was.shape)
        _, values = _unequal(was[index], now[index])
        if not was.ndim:
            return "", values
        place = f"[{', '.join(str(int(each)) for each in index)}]"
        return place, f"{values} ({np.count_nonzero(~same)} of {was.size} elements differ)"


def _fields(value: object) -> dict[str, Any]:
    """An object's attributes, unless it is of a built-in type that holds more than those."""
    if any(base.__module__ in ("builtins", "collections") for base in type(value).__mro__[:-1]):
        return {}
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__match_args__", ())]
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})


def _unequal(was: object, now: object) -> tuple[str, str]:
    return "", f"recorded {was}, but now {now}"


def _short(value: object) -> str:
    return reprlib.repr(value)
