from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import disjoint_base

from dflow._core.message import FlowInfo
from dflow._core.tensor import Tensor

__all__ = ["Doors"]

@disjoint_base
class Doors:
    def __call__(self, *inputs: object, timeout: float | None = None) -> Any: ...
    def feed(
        self,
        feed_dict: Mapping[Any, object],
        timeout: int = -1,
        partial_inputs: bool = False,
        *,
        copy: bool = True,
    ) -> int: ...
    def feed_data(
        self,
        feed_dict: Mapping[Any, object],
        flow_info: FlowInfo | None = None,
        timeout: int = -1,
        partial_inputs: bool = False,
        *,
        copy: bool = True,
    ) -> int: ...
    def fetch(
        self, indexes: Sequence[int] | None = None, timeout: int = -1
    ) -> tuple[list[Any], int]: ...
    def fetch_data(
        self, indexes: Sequence[int] | None = None, timeout: int = -1
    ) -> tuple[list[Tensor], FlowInfo, int]: ...
