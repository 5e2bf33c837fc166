from typing import final

from typing_extensions import disjoint_base

from dflow._core.native.loaded import NativeFunction
from dflow._core.runner import Runner

__all__ = ["NativeRunner", "UdfRunner"]

@disjoint_base
class NativeRunner(Runner):
    def __init__(
        self, name: str, outputs: int, identity: tuple[int, int, int], function: NativeFunction
    ) -> None: ...

@final
class UdfRunner(NativeRunner):
    def __init__(
        self, name: str, outputs: int, identity: tuple[int, int, int], udf: object
    ) -> None: ...
