"""An instance of a class in the style of `dflow.flow_func`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dflow._suggestions import suggestion
from dflow.errors import GraphError
from dflow.flow_func import FlowFuncRegister, MetaRunContext, PyMetaParams
from dflow.flow_func._calls import UdfFunction
from dflow.flow_func._services import SendLate
from dflow.plan.nodes import UdfBody
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.services.outboxes import FarOutbox, refusal_on_ray


def load_udf(seat: Seat, body: UdfBody) -> Instance:
    node, target = seat.node, body.construct()
    initializer = FlowFuncRegister.initializer(type(target))
    if initializer is not None:
        ports = len(node.inputs), node.outputs
        params = PyMetaParams(body.name, ports, body.work_path, seat.identity, body.params)
        code = getattr(target, initializer)(params)
        if code:
            raise GraphError(f"{initializer} returned {code}, not 0")
    return Instance([_caller(target, seat, body, i) for i in range(len(node.functions))])


def _method(target: object, name: str) -> Any:
    if not hasattr(target, name):
        methods = [each for each in dir(type(target)) if not each.startswith("_")]
        raise GraphError(
            f"{type(target).__name__} has no method {name!r}; {suggestion(name, methods)}"
        )
    return getattr(target, name)


def _caller(target: object, seat: Seat, body: UdfBody, number: int) -> Callable[[list[Any]], None]:
    function = seat.node.functions[number]
    method, send_late = _method(target, function.name), late_sender(seat, number)
    context = MetaRunContext(seat.services[number], function.outputs, body.balance, send_late)
    return UdfFunction(method, function.name, context, function.stream_input).call


def late_sender(seat: Seat, number: int) -> SendLate | None:
    """How other threads send for a function. None if they can do so as the function itself does."""
    outbox = seat.outboxes[number] if seat.outboxes else None
    if seat.node.functions[number].stream_input and not isinstance(outbox, FarOutbox):
        return None
    return partial(refusal_on_ray, seat.node.name) if outbox is None else outbox.send
