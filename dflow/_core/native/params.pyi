from collections.abc import Mapping
from typing import final

__all__ = ["Params"]

@final
class Params:
    def __new__(cls, params: Mapping[str, object]) -> Params: ...
