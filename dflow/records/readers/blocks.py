"""What readers are asked for, and what they give.

Records travel in blocks, column by column, since a trivial job would otherwise spend most of its
time on each record's way through Python.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from dflow._suggestions import nearest
from dflow.profiler.text import shortened
from dflow.records.files import RecordError

WHOLE: Final = None  # stands among the names of columns for the whole record
MOST_LISTED = 50

Columns = dict[str | None, Sequence[Any]]


class Request(NamedTuple):
    columns: tuple[str | None, ...] = (WHOLE,)
    optional: frozenset[str] = frozenset()  # a JSON record may lack these
    encoding: str | None = None
    notify: Callable[[str], object] = lambda notice: None
    unwanted: int = 0  # so many of the first records will not be loaded

    @property
    def names(self) -> list[str]:
        return [name for name in self.columns if name is not None]


class Block(NamedTuple):
    """Successive records that are all readable, or all have one `problem`.

    Their values are in `columns`, or come from `load`, which may raise ValueError or OSError.
    """

    unit: str  # what `places` count
    places: Sequence[int | str]
    columns: Columns
    load: Callable[[slice], Columns] | None = None
    problem: str | None = None
    types: Mapping[str, Any] = {}  # Arrow's, of the columns that have one

    def cut(self, part: slice) -> "Block":
        """Those records, loaded."""
        columns = {name: values[part] for name, values in self.columns.items()}
        if self.load is not None and self.problem is None:
            columns |= self.load(part)
        return self._replace(places=self.places[part], columns=columns, load=None)


def runs(count: int, problems: Mapping[int, str]) -> Iterator[tuple[slice, str | None]]:
    """Parts `count` records at those that have a problem."""
    start = 0
    for index in sorted(problems):
        if start < index:
            yield slice(start, index), None
        yield slice(index, index + 1), problems[index]
        start = index + 1
    if start < count:
        yield slice(start, count), None


def split(block: Block, problems: Mapping[int, str]) -> Iterator[Block]:
    """A loaded block as several, with each unreadable record alone."""
    for part, problem in runs(len(block.places), problems):
        yield block.cut(part)._replace(problem=problem) if problems else block


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def matches(name: str, known: Sequence[str]) -> list[int]:
    """Where `name` is among the known, as it is spelled or else whatever its case."""
    exact = [index for index, each in enumerate(known) if each == name]
    return exact or [index for index, each in enumerate(known) if _folded(each) == _folded(name)]


def listed(names: Iterable[str]) -> str:
    shown = [repr(shortened(name, 60)) for name in names]
    more = f" and {len(shown) - MOST_LISTED:,} more" if shown[MOST_LISTED:] else ""
    return ", ".join(shown[:MOST_LISTED]) + more or "none"


def no_column(name: str, known: Sequence[str]) -> str:
    near = nearest(name, known)
    hint = f" (did you mean {near!r}?)" if near else ""
    return f"no column {name!r}{hint}; its columns: {listed(known)}"


def find_column(path: str, name: str, known: Sequence[str]) -> int:
    found = matches(name, known)
    if not found:
        raise RecordError(f"{path} has {no_column(name, known)}")
    if found[1:]:
        raise RecordError(f"{path} has {len(found)} columns named {name!r}; rename all but one")
    return found[0]
