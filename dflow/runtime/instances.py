"""Loads one instance of a node in this process."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dflow._core.copies import copy_arguments
from dflow._core.runner import call_as
from dflow.plan.bodies import ClassBody, FunctionBody, GraphBody, ModelBody, NativeBody, UdfBody
from dflow.plan.nodes import Node

if TYPE_CHECKING:
    from dflow.runtime.engine import Runtime
    from dflow.runtime.links import GraphLink


class Instance:
    """A loaded instance, wherever it lives: all that the engine knows of a host.

    It has one callable for each of the node's functions. The engine makes one call at a time, on
    any thread, with values (a generator gives an iterable), with a list of messages for a UDF, or
    with queues for stream inputs. A call that raises InstanceLost is the last.
    """

    copied_bytes = 0  # on the way to and from another process
    stacks_batches = False  # its callables are Batchers, and take a batch's items as they are

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.functions = functions

    def interrupt(self) -> None:
        """End the call in progress early, if that can be done. Called from another thread."""

    def close(self) -> None:
        """Free what it holds. A call that could not be interrupted may still be running."""


class Seat(NamedTuple):
    """What an instance needs in order to load."""

    node: Node
    identity: tuple[int, int, int]  # device id, instance id, instance count
    threads: int | None  # a model's share of the graph's
    links: Sequence["GraphLink"]  # a UDF's, one for each function
    inner: "Runtime | None" = None  # the graph that the node stands for
    runtime: "Runtime | None" = None  # the graph that the node is in, unless that is elsewhere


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
        args, kwargs = body.args, body.kwargs
        if seat.runtime is not None and seat.runtime.plan.by_value:
            args, kwargs = copy_arguments(args, kwargs)
        target = body.cls(*args, **kwargs)
        methods = zip(seat.node.functions, body.method_arguments, strict=True)
        return Instance([arguments.bind(getattr(target, f.name)) for f, arguments in methods])
    if isinstance(body, UdfBody) and body.is_cpp:
        from dflow.runtime.cpp_instance import CppInstance

        return CppInstance(seat, body)
    if isinstance(body, UdfBody):
        from dflow.runtime.udf_instance import load_udf

        return load_udf(seat, body)
    if isinstance(body, ModelBody):
        from dflow.runtime.model_instance import ModelInstance

        return ModelInstance(body, seat.threads, seat.node.outputs)
    if isinstance(body, NativeBody):
        from dflow.runtime.native_instance import LoadedNative

        return LoadedNative(seat, body)
    assert isinstance(body, GraphBody) and seat.inner is not None
    from dflow.runtime.nested import GraphInstance

    return GraphInstance(seat.inner, body.arguments, yields=seat.node.functions[0].yields)
