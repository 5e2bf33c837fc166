from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, final

from dflow._core.data import FlowMsg

__all__ = [
    "NativeFunction",
    "NativeInstance",
    "Params",
    "emits_many",
    "node_problem",
    "set_log",
    "table",
]

@final
class Params:
    def __new__(cls, params: Mapping[str, object]) -> Params: ...

def set_log(enabled: Callable[[int], bool], write: Callable[[int, str], None]) -> None: ...

table: object

def node_problem(address: int) -> str | None: ...
def emits_many(address: int) -> bool: ...

@final
class NativeInstance:
    def __new__(
        cls,
        address: int,
        *,
        name: str,
        params: Mapping[str, object],
        ports: tuple[int, int],
        identity: tuple[int, int, int],
        functions: Iterable[tuple[str, int, Sequence[int], bool]],
        work_path: str = "",
        services: Sequence[object] | None = None,
    ) -> NativeInstance: ...
    @property
    def functions(self) -> list[NativeFunction]: ...
    def close(self) -> None: ...

@final
class NativeFunction:
    def __new__(
        cls, instance: NativeInstance, index: int, gives_headers: bool = True
    ) -> NativeFunction: ...
    def __call__(self, *values: object) -> Any: ...
    def call_udf(self, messages: list[FlowMsg]) -> tuple[int, str]: ...
