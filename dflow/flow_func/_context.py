"""What a UDF's function can do during a call."""

from collections.abc import Sequence
from typing import Any, Final

from dflow._core.data import FlowFlag, FlowMsg
from dflow.errors import FLOW_FUNC_ERR_PARAM_INVALID, FLOW_FUNC_FAILED
from dflow.flow_func._balance import BalanceConfig
from dflow.flow_func._calls import ContextBase
from dflow.flow_func._logs import logger
from dflow.flow_func._services import SendLate, UdfServices

FLOW_FLAG_EOS: Final = int(FlowFlag.DATA_FLOW_FLAG_EOS)
FLOW_FLAG_SEG: Final = int(FlowFlag.DATA_FLOW_FLAG_SEG)


class MetaRunContext(ContextBase):
    """Allocates and sends messages. A new message has the header of the call's first input."""

    def __init__(
        self,
        services: UdfServices,
        outputs: Sequence[int],
        balance: str | None,
        send_late: SendLate | None = None,
    ) -> None:
        super().__init__(services, outputs, send_late)
        self._balance = balance

    def set_multi_outputs(
        self, index: int, outputs: Sequence[Any], balance_config: BalanceConfig | None
    ) -> int:
        """Send several on one port, each with the labels of its position in the config."""
        if not isinstance(balance_config, BalanceConfig | None):
            raise TypeError(f"balance_config must be a BalanceConfig, not {balance_config!r}")
        messages = [self._as_message(output) for output in outputs]
        try:
            if index not in self._positions:
                raise ValueError(f"this function's outputs are {list(self._positions)}")
            if balance_config is not None:
                labels = balance_config._labels(self._balance, len(messages))
        except ValueError as error:
            logger.error("cannot send on output %s: %s", index, error)
            return FLOW_FUNC_ERR_PARAM_INVALID
        for number, msg in enumerate(messages):
            if balance_config is not None:
                info = msg.info
                info.data_label, info.route_label = labels[number]
                msg.info = info
            if code := self._deliver(self._positions[index], msg):
                return code
        return 0

    def raise_exception(self, exception_code: int, user_context_id: int) -> None:
        """Report the transaction in hand, and return. Fatal unless the graph catches exceptions."""
        self._services.report(exception_code, user_context_id)

    def get_exception(self) -> tuple[bool, int, int]:
        """In a call with no inputs, and once: (True, code, context id). Else (False, 0, 0)."""
        exception, self._exception = self._exception, None
        return (False, 0, 0) if exception is None else (True, *exception)

    def run_flow_model(
        self, model_key: str, input_msgs: Sequence[Any], timeout: int
    ) -> tuple[int, list[FlowMsg]]:
        """Run a closure and wait `timeout` ms (-1: for ever). (0, outputs), or (564000, [])."""
        inputs = [self._as_message(msg) for msg in input_msgs]
        outputs = self._services.invoke(model_key, inputs, timeout)
        return (FLOW_FUNC_FAILED, []) if outputs is None else (0, outputs)
