from collections.abc import Callable
from typing import Any, final

from dflow._core.message import FlowMsg
from dflow._core.runner import Runner

__all__ = ["FunctionRunner", "MessageRunner", "send_message"]

@final
class FunctionRunner(Runner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[..., Any],
        *,
        yields: bool = False,
        choice: Callable[[Any], object] | None = None,
        passes_eos: bool = False,
    ) -> None: ...

@final
class MessageRunner(Runner):
    def __init__(
        self,
        name: str,
        outputs: int,
        identity: tuple[int, int, int],
        function: Callable[[list[FlowMsg]], object],
    ) -> None: ...

def send_message(port: int, msg: FlowMsg) -> None: ...
