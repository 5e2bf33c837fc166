from typing import Any

__all__ = ["Exporter"]

class Exporter:
    _inner: Any
    def __buffer__(self, flags: int, /) -> memoryview: ...
