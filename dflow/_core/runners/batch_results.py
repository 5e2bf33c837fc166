"""Judges the results of a batched function that could be split in more than one way.

A function may have side effects, so it cannot be run again to find out. What its earlier batches
have shown is used instead. Where that leaves a doubt, and a refusal could break a program that is
right, there is a warning.
"""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dflow._core.engine.outcomes import SKIP

Place = tuple[object, ...]  # an output's number, then the keys of the dicts in it
Lengths = Mapping[int, list[int]]  # the items' own, by padded input


@dataclass
class _Seen:
    """What the batches so far have shown of one output."""

    is_columns: bool | None = None  # its tuple has a part for each kind of value, not for each item
    was_cut: bool = False
    matched: set[int] = field(default_factory=set)  # up to two lengths that a padded input had too
    unmatched: set[int] = field(default_factory=set)  # and up to two that none had


class Doubts:
    """Of the instances of a node in one process. Each warning is given once."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._seen: defaultdict[Place, _Seen] = defaultdict(_Seen)
        self._told: set[object] = set()

    def warn(self, subject: object, message: str) -> None:
        if subject not in self._told:
            # If warnings are errors, it stays untold, and so refuses every time.
            warnings.warn(f"node {self._node!r}: {message}", UserWarning, stacklevel=2)
            self._told.add(subject)

    def pad_is_one_value(self, pad: Sequence[object]) -> None:
        self.warn(
            "pad",
            f"pad={pad!r} fits the last axis of its arrays, and is taken as one value for all; to "
            f"say so give np.array({list(pad)!r}), and for one each give {dict(enumerate(pad))!r}",
        )

    def check_tuple(self, result: tuple[Any, ...], place: Place, rows: int) -> None:
        """Raise ValueError if the tuple holds several batched values, as `labels, scores` does."""
        seen = self._seen[place]
        if len(result) < 2:
            return
        if not all(_could_be_split(part, rows) for part in result):
            seen.is_columns = seen.is_columns or (False if len(result) == rows else None)
            return
        are_unlike = seen.is_columns is None and len(set(map(_kind, result))) > 1
        if len(result) != rows or hasattr(result, "_fields") or are_unlike:
            seen.is_columns = True
        mend = (
            f"give the node num_returns={len(result)} or return a dict, or return a list if each "
            "part is one item's"
        )
        found = f"{_name(place)} is a tuple of {len(result)} parts of length {rows}"
        if seen.is_columns:
            raise ValueError(f"{found} for a batch of {rows}, and so several results; {mend}")
        if seen.is_columns is None:
            self.warn((place, "tuple"), f"{found}, and each item is given one part; {mend}")

    def lengths_padded_to(
        self, length: int | None, place: Place, lengths: Lengths
    ) -> list[int] | None:
        """The items' lengths in the first input that was padded to `length`."""
        fitting = {port: own for port, own in lengths.items() if max(own) == length}
        first = next(iter(fitting.values()), None)
        if any(own != first for own in fitting.values()):
            self.warn(
                (place, "inputs"),
                f"{_name(place)} is as long as the padded inputs {list(fitting)}, and is cut to "
                "the items' lengths in the first; if that is wrong, cut it in a later node",
            )
        return first

    def lengths_to_cut(self, result: Any, place: Place, lengths: Lengths) -> list[int] | None:
        """For `trim=True`: the items' lengths, if this output's length follows a padded input's."""
        rows = result if isinstance(result, list | tuple) else [result[0]]
        rows = [row for row in rows if row is not SKIP]
        width = _length(rows[0]) if rows else None
        if width is None or not lengths or any(_length(row) != width for row in rows):
            return None
        seen, name = self._seen[place], _name(place)
        is_padded = any(min(own) < max(own) for own in lengths.values())
        if all(max(own) != width for own in lengths.values()):
            if seen.was_cut and seen.matched == {width}:
                self.warn(
                    (place, "cut"),
                    f"{name} has the length {width} whatever the padded length, so trim=True was "
                    "wrong to cut it in an earlier batch; give trim the other outputs' numbers",
                )
            if len(seen.unmatched) < 2:
                seen.unmatched.add(width)
            if len(seen.unmatched) > 1 and is_padded:
                self.warn(
                    (place, "uncut"),
                    f"the length of {name} varies, but is not the padded length, so trim leaves "
                    "its padding in; cut it in a later node, and give trim the other outputs",
                )
            return None
        if len(seen.matched) < 2:
            seen.matched.add(width)
        if len(seen.matched) < 2 and width in seen.unmatched:
            return None
        seen.was_cut |= is_padded
        if len(seen.matched) < 2 and is_padded and _is_vector(rows[0]):
            self.warn(
                (place, "cut"),
                f"trim=True cuts {name}, since its {width} values are as many as the padded "
                f"length, but an embedding of that width would be cut too; say which outputs "
                f"have a length, as in trim=[{place[0]}], or set trim=False",
            )
        return self.lengths_padded_to(width, place, lengths)

    def rows_of_table(self, result: Any, place: Place) -> Any:
        """A list for a table of pandas or Arrow, whose `[]` takes no rows. Else `result`."""
        if hasattr(result, "column_names") and hasattr(result, "to_pylist"):
            return result.to_pylist()
        if not hasattr(result, "iloc"):
            return result
        labels, positions = list(result.index), list(range(len(result)))
        if labels == positions or set(labels) != set(positions):
            return result.to_dict("records") if result.ndim == 2 else list(result.array)
        found = f"{_name(place)} is a {type(result).__name__} whose index is out of order"
        mend = "call sort_index() if it numbers the items, and otherwise reset_index(drop=True)"
        if result.ndim == 2:
            raise ValueError(f"{found}, so its rows could go to the wrong items; {mend}")
        self.warn((place, "index"), f"{found}, and is split by that index; {mend}")
        return list(result.sort_index().array)


def _name(place: Place) -> str:
    return f"output {place[0]}" + "".join(f"[{key!r}]" for key in place[1:])


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def _could_be_split(value: Any, rows: int) -> bool:
    if isinstance(value, dict) and value:
        return all(_could_be_split(part, rows) for part in value.values())
    return _length(value) == rows


def _is_vector(value: Any) -> bool:
    return not len(value) or _length(value[0]) is None


def _kind(part: Any) -> object:
    """What the parts of a tuple would have in common, if each were one item's result."""
    if isinstance(part, list | tuple):
        return type(part), isinstance(part[0], str)
    return type(part), getattr(part.dtype, "kind", part.dtype) if hasattr(part, "dtype") else None
