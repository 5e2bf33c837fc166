"""The side inputs of a node: those that do not start it, but are looked up when it does."""

from typing import Final, NamedTuple

MOST_WAITING_SETS: Final = 128  # for the time to pass, unless the node's depth is more


class Latest(NamedTuple):
    default: object
    shared: bool = False


class Nearest(NamedTuple):
    tolerance: int
    default: object
    max_wait: float | None


class During(NamedTuple):
    max_wait: float | None


class Previous(NamedTuple):
    initial: object


Timed = Nearest | During
Side = Latest | Nearest | During | Previous


def name_of(side: Side) -> str:
    """That of the call that makes it."""
    return type(side).__name__.lower()
