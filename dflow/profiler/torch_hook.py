"""Records a range for each PyTorch operator. Never imports PyTorch itself."""

import functools
import sys
from contextlib import AbstractContextManager
from typing import Any

from dflow._core.trace import start_tagged, stop_range


def operator_ranges() -> AbstractContextManager[object] | None:
    """A context for this thread, or None if PyTorch is not loaded or the thread is in one."""
    torch = sys.modules.get("torch")
    if torch is None or getattr(torch.__spec__, "_initializing", False):
        return None
    dispatch = sys.modules.get("torch.utils._python_dispatch")
    if dispatch is None:
        return None
    mode = _mode(dispatch)
    is_inside = any(type(each) is mode for each in dispatch._get_current_dispatch_mode_stack())
    return None if is_inside else mode()


@functools.cache
def _mode(dispatch: Any) -> Any:
    class OperatorRanges(dispatch.TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # otherwise torch.compile would fall back to running eagerly

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # otherwise the first operator would import all of torch._dynamo

        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            opened = start_tagged("torch_op", operator.name().partition(".")[0])
            try:
                return operator(*args, **(kwargs or {}))
            finally:
                stop_range(opened)

    return OperatorRanges
