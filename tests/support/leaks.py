from collections import Counter

from dflow._core.data import live_blocks
from dflow._core.engine import live_records

CHECKED = live_records() is not None


def in_use():
    """Blocks of memory, and in a checked build the engine's records."""
    return Counter(blocks=live_blocks(), **live_records() or {})
