from typing import final

__all__ = ["CHANNEL_BYTES", "Channel"]

CHANNEL_BYTES: int

@final
class Channel:
    def __new__(cls, fd: int, in_worker: bool) -> Channel: ...
