"""Pickles generators of random numbers, so that replicas do not draw the same ones unawares.

`from random import random` and NumPy's global functions are methods of a hidden generator. That one
goes by name, and so becomes the new process's own. Any other can only be copied.
"""

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from dflow.transport.workers._script_code import REDUCERS

# A module, the class of its generators, and the name of its global one.
_KINDS = (
    ("random", "Random", "_inst"),
    ("numpy.random.mtrand", "RandomState", "_rand"),
    ("numpy.random", "Generator", None),
    ("torch", "Generator", "default_generator"),
)


class _Copies(threading.local):
    kinds: list[str] | None = None


_copies = _Copies()


def register() -> None:
    """For the modules that the program has imported by now."""
    for module, name, _ in _KINDS:
        if isinstance(kind := getattr(sys.modules.get(module), name, None), type):
            REDUCERS[kind] = _reduce


@contextlib.contextmanager
def noting_copies() -> Iterator[list[str]]:
    """Gives a list that gets the class's name of each generator that this thread copies."""
    kinds: list[str] = []
    _copies.kinds = kinds
    try:
        yield kinds
    finally:
        _copies.kinds = None


def _reduce(generator: object) -> Any:
    for module, name, shared in _KINDS:
        found = sys.modules.get(module)
        if type(generator) is getattr(found, name, None):
            if shared is not None and generator is getattr(found, shared, None):
                return _global_generator, (module, shared)
            if _copies.kinds is not None:
                _copies.kinds.append(f"{module.removesuffix('.mtrand')}.{name}")
    return NotImplemented


def _global_generator(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)
