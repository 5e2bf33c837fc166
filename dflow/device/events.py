"""Tells listeners, such as the profiler, what the devices of this process do."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["write", "read", "dispatch"]
Units: TypeAlias = tuple[tuple[str, float], ...]


class Event(NamedTuple):
    """A finished transfer or dispatch. The times are measured, by `time.monotonic_ns`."""

    device: str  # the context's name
    kind: Kind
    label: str  # the graph's name, for a dispatch
    start_ns: int
    end_ns: int
    nbytes: int  # for a dispatch, those of its inputs and outputs
    modelled_seconds: float
    units: Units = ()  # modelled: the share of that time for each unit


# Append to listen, remove to stop. A listener runs on the timeline's thread and must not block.
listeners: list[Callable[[Event], None]] = []
