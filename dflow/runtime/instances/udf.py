"""An instance of a class in the style of `dflow.flow_func`."""

from collections.abc import Callable
from typing import Any

from dflow._suggestions import suggestion
from dflow.errors import GraphError
from dflow.flow_func import FlowFuncRegister, MetaRunContext, PyMetaParams
from dflow.flow_func._calls import UdfFunction
from dflow.plan.nodes import Function, UdfBody
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.services.udf import GraphServices


def load_udf(seat: Seat, body: UdfBody) -> Instance:
    node, target = seat.node, body.construct()
    initializer = FlowFuncRegister.initializer(type(target))
    if initializer is not None:
        ports = len(node.inputs), node.outputs
        params = PyMetaParams(body.name, ports, body.work_path, seat.identity, body.params)
        code = getattr(target, initializer)(params)
        if code:
            raise GraphError(f"{initializer} returned {code}, not 0")
    return Instance(
        [
            _caller(_method(target, function.name), function, services, body.balance)
            for function, services in zip(node.functions, seat.services, strict=True)
        ]
    )


def _method(target: object, name: str) -> Any:
    if not hasattr(target, name):
        methods = [each for each in dir(type(target)) if not each.startswith("_")]
        raise GraphError(
            f"{type(target).__name__} has no method {name!r}; {suggestion(name, methods)}"
        )
    return getattr(target, name)


def _caller(
    method: Callable[..., Any], function: Function, services: GraphServices, balance: str | None
) -> Callable[[list[Any]], None]:
    context = MetaRunContext(services, function.outputs, balance)
    return UdfFunction(method, function.name, context, function.stream_input).call
