"""`run_on="pool"` and `"thread"`: loads one instance of a node in this process."""

from dflow._core.engine import call_as
from dflow.plan.nodes import (
    ClassBody,
    FunctionBody,
    GraphBody,
    ModelBody,
    NativeBody,
    UdfBody,
    has_teardown,
    is_async,
)
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.instances.classes import ObjectKeeper, ObjectMaker, construct


def load(seat: Seat, context: HostContext) -> Instance:
    instance, node = load_here(seat), seat.node
    if node.options.per_stream and has_teardown(node):
        return ObjectKeeper(instance, is_async(node))
    return instance


def load_here(seat: Seat) -> Instance:
    instance: Instance = call_as(seat.identity, None, _load, seat)
    return instance


def _load(seat: Seat) -> Instance:
    body = seat.node.body
    if isinstance(body, FunctionBody | ClassBody) and body.before_load is not None:
        body.before_load()
    if isinstance(body, FunctionBody):
        return Instance([body.arguments.bind(body.function)])
    if isinstance(body, ClassBody):
        return ObjectMaker(seat, body) if seat.node.options.per_stream else construct(seat, body)
    if isinstance(body, UdfBody) and body.is_cpp:
        from dflow.runtime.instances.cpp import CppInstance

        return CppInstance(seat, body)
    if isinstance(body, UdfBody):
        from dflow.runtime.instances.udf import load_udf

        return load_udf(seat, body)
    if isinstance(body, ModelBody):
        from dflow.runtime.instances.model import ModelInstance

        return ModelInstance(body, seat.threads, seat.node.outputs)
    if isinstance(body, NativeBody):
        from dflow.runtime.instances.native import LoadedNative

        return LoadedNative(seat, body)
    assert isinstance(body, GraphBody) and seat.inner is not None
    from dflow.runtime.instances.nested import GraphInstance

    return GraphInstance(seat.inner, body.arguments, yields=seat.node.functions[0].yields)
