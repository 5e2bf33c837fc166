"""The bodies of `df.chunk` and `df.time_window`."""

from dflow.plan.nodes import WindowBody


class ChunkBody(WindowBody):
    """A window whose samples are whole messages, and which is sent as a list of them."""

    __slots__ = ()


class TimeWindowBody(WindowBody):
    """A window whose size and hop are times, and which is sent as a list of messages."""

    __slots__ = ()
