"""The objects of a `pyflow` class: one for an instance, or one for each stream."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from dflow._core.engine import call_as
from dflow._core.runners.copies import copy_arguments
from dflow.plan.nodes import ClassBody, Function, is_async
from dflow.runtime.instances.base import Instance, Seat

_ABANDONED_SECONDS = 1.5  # less than the grace period of a graph that closes


class ClassObject(Instance):
    def __init__(self, seat: Seat, body: ClassBody) -> None:
        args, kwargs = body.args, body.kwargs
        if seat.copies_arguments:
            args, kwargs = copy_arguments(args, kwargs)
        target, self._identity = body.cls(*args, **kwargs), seat.identity
        methods = zip(seat.node.functions, body.method_arguments, strict=True)
        super().__init__([arguments.bind(getattr(target, f.name)) for f, arguments in methods])
        self._teardowns = [getattr(target, name) for name in body.teardowns]

    def tear_down(self) -> Any:
        call_each(partial(call_as, self._identity, None, each) for each in self._take_teardowns())

    def _take_teardowns(self) -> Iterator[Callable[[], Any]]:
        """Each is given once, whichever threads ask."""
        with contextlib.suppress(IndexError):
            while True:
                yield self._teardowns.pop(0)


class AsyncObject(ClassObject):
    """All its functions are async, and so is its `tear_down`."""

    def __init__(self, seat: Seat, body: ClassBody) -> None:
        super().__init__(seat, body)
        self.functions = list(map(_as_async, seat.node.functions, self.functions))
        self._calls = 0  # in progress; counted only if there is a teardown to keep waiting
        if self._teardowns:
            pairs = zip(seat.node.functions, self.functions, strict=True)
            self.functions = [f if each.yields else partial(self._count, f) for each, f in pairs]

    async def _count(self, method: Callable[..., Any], *args: object) -> Any:
        self._calls += 1
        try:
            return await method(*args)
        finally:
            self._calls -= 1

    async def tear_down(self) -> None:
        """Only a call that was abandoned can make it wait, and not for ever."""
        import asyncio

        give_up_at = time.monotonic() + _ABANDONED_SECONDS
        while self._calls and time.monotonic() < give_up_at:
            await asyncio.sleep(0.01)
        await await_each(self._take_teardowns())


class ObjectMaker(Instance):
    """The instance of a `per_stream` node."""

    def __init__(self, seat: Seat, body: ClassBody) -> None:
        super().__init__(())
        self._seat, self._body = seat, body

    def new_object(self) -> Instance:
        return construct(self._seat, self._body)


class ObjectKeeper(Instance):
    """Stands for an ObjectMaker, and tears down the objects that closing has left no job for."""

    def __init__(self, maker: Instance, is_async: bool) -> None:
        super().__init__(())
        self._maker, self._is_async = maker, is_async
        self._objects: dict[Instance, None] = {}

    def new_object(self) -> Instance:
        kept = _KeptObject(self._maker.new_object(), self._objects)
        self._objects[kept] = None
        return kept

    def tear_down(self) -> Any:
        teardowns = [each.tear_down for each in self._objects.copy()]
        return await_each(teardowns) if self._is_async else call_each(teardowns)


class _KeptObject(Instance):
    def __init__(self, made: Instance, among: dict[Instance, None]) -> None:
        super().__init__(made.functions)
        self._made, self._among = made, among

    def tear_down(self) -> Any:
        self._among.pop(self, None)
        return self._made.tear_down()


def construct(seat: Seat, body: ClassBody) -> Instance:
    return (AsyncObject if is_async(seat.node) else ClassObject)(seat, body)


def call_each(functions: Iterable[Callable[[], object]]) -> None:
    """In order, whatever the earlier ones raise."""
    with contextlib.ExitStack() as stack:
        for function in reversed(list(functions)):
            stack.callback(function)


async def await_each(functions: Iterable[Callable[[], object]]) -> None:
    """As `call_each`, for functions of which any may be async."""
    async with contextlib.AsyncExitStack() as stack:
        for function in reversed(list(functions)):
            stack.push_async_callback(_await_if_async, function)


async def _await_if_async(function: Callable[[], Any]) -> None:
    result = function()
    if hasattr(result, "__await__"):
        await result


def _as_async(declared: Function, method: Callable[..., Any]) -> Callable[..., Any]:
    async def call(*args: object) -> Any:
        return method(*args)

    async def generate(*args: object) -> AsyncIterator[Any]:
        for result in method(*args):
            yield result

    return method if declared.awaits else generate if declared.yields else call
