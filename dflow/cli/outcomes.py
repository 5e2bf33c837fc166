"""Pairs a graph's results with the items that they came of, in the order of the input."""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from typing import Any

from dflow.errors import NodeError, NoResult
from dflow.records.readers.sources import Part
from dflow.records.writers.snapshots import snapshot

_MOST_BEHIND = 256  # parts


class BadRecord(Exception):
    """The outcome of an item that could not be read, and so never went to the graph."""


class Outcomes:
    """Successive outcomes, each with its item's kept columns and its place in the input."""

    def __init__(self, keep: Sequence[str]) -> None:
        self.values: list[Any] = []
        self.kept: dict[str, list[Any]] = {name: [] for name in keep}
        self.items = 0  # how many have no outcome still to come after these
        self.absences: list[str] = []  # why, for those that take no row
        self._starts: list[int] = []
        self._origins: list[tuple[Part, int] | None] = []

    def add(self, values: Sequence[Any], part: Part | None = None, offset: int = 0) -> None:
        """They are of successive items of the part, if that is known."""
        self._starts.append(len(self.values))
        self._origins.append(part and (part, offset))
        self.values += values
        for name, column in self.kept.items():
            known = part and part.block.columns.get(name)
            column += known[offset : offset + len(values)] if known else [None] * len(values)

    def origin(self, row: int) -> tuple[Part, int] | None:
        run = bisect_right(self._starts, row) - 1
        found = self._origins[run]
        return found and (found[0], found[1] + row - self._starts[run])


class Pairing:
    """Holds the parts of the input from when they are read until all their results have come.

    One thread may `expect` while another pairs.
    """

    def __init__(self, keep: Sequence[str]) -> None:
        self._keep = keep
        self._parts: deque[Part] = deque()
        self._used = 0  # items of the first part
        self._passed = 0  # of the items that went to the graph
        # Items that a window has absorbed count as done at once, so a failure may come after them.
        self._behind: deque[Part] = deque(maxlen=0 if keep else _MOST_BEHIND)

    def expect(self, part: Part) -> None:
        """The kept values are copied, since a node may change the item that holds them."""
        columns = part.block.columns
        kept = {name: snapshot(values) for name, values in columns.items() if name in self._keep}
        self._parts.append(part._replace(block=part.block._replace(columns=kept)))

    def one_each(self, results: list[Any]) -> Outcomes:
        """For a graph that gives one result for each item."""
        outcomes, before = Outcomes(self._keep), self._passed
        self._pass(len(results), outcomes, results)
        outcomes.add(results[self._passed - before :])  # what the end of the input has flushed
        return outcomes

    def several(self, results: list[tuple[int, Any]], is_exact: bool) -> list[Outcomes]:
        """Each result has the number of its item, or unless `is_exact` of one not after it.

        Gives those of the items that are complete, and then those of the item that may not be.
        """
        complete, rest = Outcomes(self._keep), Outcomes(self._keep)
        last = max((number for number, _ in results), default=self._passed)
        self._pass(0, complete)
        for number, result in results:
            self._pass(number - self._passed, complete)
            outcomes = complete if self._passed < last else rest
            if isinstance(result, NoResult):
                outcomes.absences.append(result.reason)
                continue
            index = result.index if isinstance(result, NodeError) else number if is_exact else None
            outcomes.add([result], *self._find(index))
        return [complete, rest]

    def ending(self) -> Outcomes:
        """What is left when the graph has given all its results."""
        outcomes = Outcomes(self._keep)
        self._pass(sum(len(part.block.places) for part in self._parts), outcomes)
        return outcomes

    def _pass(self, count: int, outcomes: Outcomes, results: list[Any] | None = None) -> None:
        """Move past so many of the graph's items, and the bad records before and after them."""
        done = 0
        while self._parts:
            part = self._parts[0]
            size = len(part.block.places) - self._used
            if part.block.problem is not None:
                outcomes.add([BadRecord(part.block.problem)] * size, part)
            elif done >= count:
                break
            else:
                size = min(size, count - done)
                if results is not None:
                    outcomes.add(results[done : done + size], part, self._used)
                done += size
            outcomes.items += size
            self._used += size
            if self._used == len(part.block.places):
                self._behind.append(self._parts.popleft())
                self._used = 0
        self._passed += done

    def _find(self, index: int | None) -> tuple[Part | None, int]:
        """The item with this number among the graph's, if its part is still held."""
        if index is None:
            return None, 0
        offset = index - self._passed + self._used
        if offset < 0:
            for part in reversed(self._behind):
                offset += len(part.block.places) if part.block.problem is None else 0
                if offset >= 0:
                    return part, offset
            return None, 0
        for position in range(len(self._parts)):  # an iterator would mind `expect`
            part = self._parts[position]
            if part.block.problem is None:
                if offset < len(part.block.places):
                    return part, offset
                offset -= len(part.block.places)
        return None, 0
