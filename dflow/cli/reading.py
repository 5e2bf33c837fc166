"""A data file's items one at a time, for commands that take a few samples."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dflow.records.readers.blocks import WHOLE, Request
from dflow.records.readers.from_npy import mapped_array
from dflow.records.readers.sources import Source

__all__ = ["Items", "mapped_array", "open_items"]


class Items(NamedTuple):
    """Each is its position in words, and its value. `total` is None for a pipe."""

    each: Iterator[tuple[str, Any]]
    total: int | None


def open_items(path: str, form: str, convert: Callable[[Any], Any]) -> Items:
    """The file is read through first. `convert` refuses a value with ValueError."""
    source = Source([path], Request(), form=form, convert=convert)
    total = source.check()
    each = (
        (part.place(index), value)
        for part in source.parts()
        for index, value in enumerate(part.block.columns[WHOLE])
    )
    return Items(each, total)
