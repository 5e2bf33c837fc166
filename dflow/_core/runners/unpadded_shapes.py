"""Knows the shape that a model's output would have had, if its item had not been padded."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

Lengths = Mapping[int, int]  # by padded input
Shape = tuple[int, ...]

_WIDEST_STRIDE = 2048
_FEWEST_FORETOLD = 4  # runs in a row, before what has been learnt is believed
_MOST_REMEMBERED = 4096


class UnpaddedShape:
    """Of one output, less its batch axis.

    `declared` has the sizes and names in the file, and `names` those of the inputs' lengths. An
    axis that they leave open is learnt from runs. If it `varies`, the lengths do not settle it.
    """

    def __init__(
        self, declared: Sequence[int | str | None] | None, names: Sequence[str | None]
    ) -> None:
        self._declared, self._names = dict(enumerate(declared or ())), names
        self._belied: set[int] = set()  # axes on which the file has been wrong
        self._rules: defaultdict[tuple[int, int], _Rule] = defaultdict(_Rule)  # by axis and input
        self._known: dict[Shape, Shape] = {}  # by lengths
        self._foretold = 0
        self.latest: Shape = ()
        self.varies = False

    def learn(self, lengths: Lengths, shape: Shape, is_alone: bool = True) -> None:
        """A run on inputs of these lengths has given this shape. A batch's proves little."""
        self.latest, key = shape, tuple(lengths.values())
        expected = self._expected(lengths, len(shape))
        if expected is not None and is_alone:
            self._foretold = self._foretold + 1 if expected == shape else 0
        if key in self._known:
            self.varies |= expected != shape
            return
        if len(self._known) < _MOST_REMEMBERED:
            self._known[key] = shape
        for axis, size in enumerate(shape):
            if self._from_file(axis, lengths) != size:
                self._belied.add(axis)
                for port, length in lengths.items():
                    self._rules[axis, port].learn(length, size)

    def of(self, lengths: Lengths, padded: Lengths, padded_shape: Shape) -> Shape | None:
        """None if only a run can tell."""
        if lengths == padded:
            return padded_shape
        is_believed = not self._belied or self._foretold >= _FEWEST_FORETOLD
        return self._expected(lengths, len(padded_shape)) if is_believed else None

    def _expected(self, lengths: Lengths, rank: int) -> Shape | None:
        if (known := self._known.get(tuple(lengths.values()))) is not None:
            return known
        shape = []
        for axis in range(rank):
            size = self._from_file(axis, lengths)
            sizes = {size} if size is not None else self._from_rules(axis, lengths)
            if len(sizes) != 1 or (size := sizes.pop()) is None:
                return None
            shape.append(size)
        return tuple(shape)

    def _from_file(self, axis: int, lengths: Lengths) -> int | None:
        declared = None if axis in self._belied else self._declared.get(axis)
        if not isinstance(declared, str):
            return declared
        sizes = {length for port, length in lengths.items() if self._names[port] == declared}
        return sizes.pop() if len(sizes) == 1 else None

    def _from_rules(self, axis: int, lengths: Lengths) -> set[int | None]:
        rules = [(self._rules[axis, port], length) for port, length in lengths.items()]
        return {rule.size_for(length) for rule, length in rules if rule.is_possible}


class _Rule:
    """The formulas `(times * length + offset) // stride` that agree with every run so far.

    A chain of convolutions and poolings comes to one with `times` 1, upsampling to one with
    `stride` 1, and a fixed size has `times` 0. It answers only where all that are left agree, and
    only between lengths that it has seen.
    """

    def __init__(self) -> None:
        steps, ones = np.arange(_WIDEST_STRIDE + 1), np.ones(_WIDEST_STRIDE + 1, np.int64)
        self._times, self._stride = np.r_[steps, ones[2:]], np.r_[ones, steps[2:]]
        self._least = np.full_like(self._times, -(2**62))  # of the offset
        self._most = -self._least
        self._shortest, self._longest = 2**62, -1

    @property
    def is_possible(self) -> bool:
        return len(self._times) > 0

    def learn(self, length: int, size: int) -> None:
        offset = size * self._stride - self._times * length
        least = np.maximum(self._least, offset)
        most = np.minimum(self._most, offset + self._stride - 1)
        left = least <= most
        self._times, self._stride = self._times[left], self._stride[left]
        self._least, self._most = least[left], most[left]
        self._shortest, self._longest = min(self._shortest, length), max(self._longest, length)

    def size_for(self, length: int) -> int | None:
        if not self._shortest <= length <= self._longest:
            return None
        least = ((self._times * length + self._least) // self._stride).min()
        most = ((self._times * length + self._most) // self._stride).max()
        return int(least) if least == most else None
