"""The body of `df.chunk`."""

from dflow.plan.nodes import WindowBody


class ChunkBody(WindowBody):
    """A window whose samples are whole messages, and which is sent as a list of them."""

    __slots__ = ()
