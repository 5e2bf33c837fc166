"""What a UDF's function can do during a call."""

from collections.abc import Callable, Sequence
from typing import Any, Final, Protocol

import numpy as np

from dflow._core.buffer import alloc_bytes
from dflow._core.message import FlowFlag, FlowInfo, FlowMsg
from dflow._core.tensor import Tensor, alloc_tensor
from dflow.errors import FLOW_FUNC_ERR_PARAM_INVALID, FLOW_FUNC_FAILED
from dflow.flow_func._balance import BalanceConfig
from dflow.flow_func._logs import logger

FLOW_FLAG_EOS: Final = int(FlowFlag.DATA_FLOW_FLAG_EOS)
FLOW_FLAG_SEG: Final = int(FlowFlag.DATA_FLOW_FLAG_SEG)


class Link(Protocol):
    """A function's line to its graph, wherever it runs."""

    send: Callable[[int, FlowMsg], None]  # takes a position among the function's outputs

    def report(self, code: int, context_id: int) -> None:
        """Report an exception for the transaction in hand."""

    def next_report(self) -> tuple[int, int] | None:
        """The oldest exception that this function has not been told of."""

    def invoke(self, key: str, inputs: list[FlowMsg], timeout_ms: int) -> list[FlowMsg] | None:
        """Run a closure. None if that fails."""


class MetaRunContext:
    """Allocates and sends messages. A new message has the header of the call's first input."""

    def __init__(self, link: Link, outputs: Sequence[int], balance: str | None) -> None:
        self._link = link
        self._positions = {port: position for position, port in enumerate(outputs)}
        self._balance = balance
        self._info: FlowInfo | None = None
        self._exception: tuple[int, int] | None = None

    def _begin(self, inputs: list[FlowMsg]) -> None:
        if inputs:
            self._info = inputs[0].info
            self._info.ret_code = 0
            self._exception = None
        else:
            self._info = None
            self._exception = self._link.next_report()

    def alloc_tensor_msg(self, shape: Sequence[int], dtype: Any, align: int = 64) -> FlowMsg:
        """A message with an uninitialised tensor, to be filled and then sent without a copy."""
        return FlowMsg(alloc_tensor(shape, dtype, align), self._info)

    def alloc_raw_data_msg(self, size: int, align: int = 64) -> FlowMsg:
        return FlowMsg(alloc_bytes(size, align), self._info)

    def alloc_empty_data_msg(self) -> FlowMsg:
        return FlowMsg(None, self._info)

    def to_flow_msg(self, tensor: Tensor) -> FlowMsg:
        """A message that shares the tensor's memory."""
        return FlowMsg(tensor if isinstance(tensor, Tensor) else Tensor(tensor), self._info)

    def get_user_data(self, size: int, offset: int = 0) -> bytearray:
        return (self._info or FlowInfo()).get_user_data(size, offset)

    def _as_message(self, output: object) -> FlowMsg:
        if isinstance(output, FlowMsg):
            return output
        if isinstance(output, np.ndarray | np.generic):
            return FlowMsg(Tensor(output), self._info)
        raise TypeError(f"an output must be a FlowMsg or an ndarray, not {type(output).__name__}")

    def set_output(
        self, index: int, output: Any, balance_config: BalanceConfig | None = None
    ) -> int:
        """Send a FlowMsg, or a copy of an ndarray. Gives 0, or 164000 and sends nothing."""
        position = self._positions.get(index)
        if position is None or balance_config is not None:
            return self.set_multi_outputs(index, [output], balance_config)
        self._link.send(position, output if type(output) is FlowMsg else self._as_message(output))
        return 0

    def set_multi_outputs(
        self, index: int, outputs: Sequence[Any], balance_config: BalanceConfig | None
    ) -> int:
        """Send several on one port, each with the labels of its position in the config."""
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
            self._link.send(self._positions[index], msg)
        return 0

    def raise_exception(self, exception_code: int, user_context_id: int) -> None:
        """Report the transaction in hand, and return. Fatal unless the graph catches exceptions."""
        self._link.report(exception_code, user_context_id)

    def get_exception(self) -> tuple[bool, int, int]:
        """In a call with no inputs, and once: (True, code, context id). Else (False, 0, 0)."""
        exception, self._exception = self._exception, None
        return (False, 0, 0) if exception is None else (True, *exception)

    def run_flow_model(
        self, model_key: str, input_msgs: Sequence[Any], timeout: int
    ) -> tuple[int, list[FlowMsg]]:
        """Run a closure and wait `timeout` ms (-1: for ever). (0, outputs), or (564000, [])."""
        inputs = [self._as_message(msg) for msg in input_msgs]
        outputs = self._link.invoke(model_key, inputs, timeout)
        return (FLOW_FUNC_FAILED, []) if outputs is None else (0, outputs)
