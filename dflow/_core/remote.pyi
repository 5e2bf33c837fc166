from collections.abc import Callable
from typing import Any, final

from dflow._core.message import FlowInfo
from dflow._core.runner import Runner

__all__ = ["BundleRunner", "retire_instance", "set_current_info"]

def retire_instance() -> None: ...
def set_current_info(info: FlowInfo | None) -> None: ...

@final
class BundleRunner(Runner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[[list[Any]], list[tuple[BaseException | None, Any]]],
        *,
        passes_eos: bool,
    ) -> None: ...
