from typing import final

from dflow._core.native.loaded import NativeFunction
from dflow._core.runner import Runner

__all__ = ["NativeRunner"]

@final
class NativeRunner(Runner):
    def __init__(
        self, name: str, outputs: int, identity: tuple[int, int, int], function: NativeFunction
    ) -> None: ...
