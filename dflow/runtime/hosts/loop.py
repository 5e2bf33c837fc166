"""An async node: one instance, on the graph's event loop, which has all of the node's calls."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from dflow.errors import GraphClosed
from dflow.plan.nodes import has_teardown
from dflow.runtime.hosts import local
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.instances.classes import await_each
from dflow.runtime.services.loop import OwnLoop


def load(seat: Seat, context: HostContext) -> Instance:
    return LoopInstance(seat, context)


class LoopInstance(Instance):
    def __init__(self, seat: Seat, context: HostContext) -> None:
        self._loop = context.loop
        loaded: list[Instance] = []
        try:
            _call_on(self._loop, lambda: loaded.append(local.load(seat, context)))
        except KeyboardInterrupt:  # the constructor goes on, and its object would be forgotten
            if has_teardown(seat.node):
                end = partial(_call_on, self._loop, lambda: loaded and loaded[0].tear_down())
                context.teardowns.begin(seat.node.name, end, None)
            raise
        self._instance = loaded[0]
        super().__init__(self._instance.functions)

    def new_object(self) -> Instance:
        return self._instance.new_object()

    def tear_down(self) -> None:
        _call_on(self._loop, self._instance.tear_down)


def _call_on(loop: OwnLoop, function: Callable[[], Any]) -> None:
    """Blocks until it has returned, and what it gave has been awaited."""
    try:
        loop.run(await_each([function])).result()
    except CancelledError:
        raise GraphClosed("the graph's event loop was stopped") from None
