"""The binding refuses an argument of the wrong class with a TypeError."""

from typing import TypeVar

T = TypeVar("T")


def expect(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        given = f"{type(value).__module__}.{type(value).__qualname__}"
        raise TypeError(f"expected a dflow_wrapper.{kind.__name__}, not a {given}")
    return value
