"""Drives a function that reads its inputs from queues."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dflow._core.data import FlowMsg
from dflow._core.engine import current_info
from dflow._core.engine.outcomes import SKIP, Failure, InstanceLost
from dflow._core.stages import Puller
from dflow.errors import FLOW_FUNC_FAILED, DfAbortException, DfException
from dflow.flow_func import FlowMsgQueue
from dflow.plan.nodes import Function, UdfBody
from dflow.plan.steps import Step
from dflow.runtime.instances.base import Seat
from dflow.runtime.services.losses import Losses


def serve_stream_input(
    puller: Puller, step: Step, seat: Seat, function: Callable[..., Any], losses: Losses
) -> None:
    """The whole life of one instance's thread."""
    assert step.function is not None
    declared = step.function
    is_udf = isinstance(seat.node.body, UdfBody)
    send = puller.put
    queues = [
        FlowMsgQueue(
            partial(puller.take, port),
            partial(puller.size, port),
            step.depth,
            gives_values=not is_udf,
        )
        for port in range(len(step.inputs))
    ]
    if is_udf:
        seat.services[seat.node.functions.index(declared)].send = send

    def call() -> None:
        try:
            if is_udf:
                function(queues)
                return
            results = function(*queues)
            for result in results if declared.yields else (results,):
                _send_result(result, declared, send)
        except DfAbortException:
            pass
        except BaseException as error:
            info, cause = current_info(), error
            if isinstance(error, InstanceLost):
                cause = error.__cause__ or error
            # With no message to fail, calling it again could only raise again.
            fatal = info is None or cause is not error
            if fatal:
                losses.lose_node(seat.node, cause)
            # The error that a queue raises for a message with a code passes that code on.
            marked = info.ret_code if info and isinstance(error, DfException) else 0
            code, identifier = marked or FLOW_FUNC_FAILED, info.transaction_id if info else 0
            failure = Failure.of_node(seat.node.name, identifier, cause, code)
            failure.log()
            puller.fail(failure, code, fatal)

    puller.serve(seat.identity, call)


def _send_result(result: Any, function: Function, send: Callable[[int, FlowMsg], None]) -> None:
    outputs = len(function.outputs)
    if result is SKIP:
        return
    if outputs > 1 and not (isinstance(result, tuple) and len(result) == outputs):
        raise ValueError(f"it has {outputs} outputs; give a tuple of {outputs}, not {result!r}")
    for port, value in enumerate(result if outputs > 1 else (result,)):
        if value is not SKIP and (function.choice is None or function.choice(value)):
            send(port, value if type(value) is FlowMsg else FlowMsg(value))
