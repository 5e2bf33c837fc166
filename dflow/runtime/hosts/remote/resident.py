"""The far side of a remote instance: loads it, and serves the graph's calls."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dflow._core.data import FlowInfo, FlowMsg, Tensor, readonly_view
from dflow._core.engine import answer_for_calls, call_as
from dflow._core.runners import Dispatcher, awaited, set_current_info
from dflow.plan.nodes import Node, UdfBody
from dflow.profiler.remote import call_traced
from dflow.runtime.hosts.local import load_here
from dflow.runtime.hosts.remote.aborts import Aborter
from dflow.runtime.hosts.remote.protocol import (
    ASSIGNMENT,
    CLOSE,
    DROP,
    MAKE,
    OPEN,
    RESUME,
    RETURNED,
    SITUATED,
    TEAR_DOWN,
    THROW,
    TRACED,
    WITHIN,
    YIELDED,
)
from dflow.runtime.hosts.remote.runs import Ask, Dialogue, GeneratorRun, Run
from dflow.runtime.hosts.remote.situations import Situation
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.instances.classes import call_each

Export = Callable[[int, Any], Any]
Functions = Sequence[Callable[..., Any]]

_in_hand = threading.local()  # keeps alive the header of the message that a thread took last


class _OpenRun(NamedTuple):
    position: int
    run: Run
    owner: int | None  # the stream's object whose method it is


class Resident:
    """`ask` makes a request of the graph in the middle of a call, where the host can do that.

    `export(position, result)` gives what to send in place of a function's result. With
    `stacks_batches`, a call has a list of a batch's items, and gives a list of results. With no
    `situation` it lives in the graph's own process, and is called through `call_in`. With
    `follows_context`, a generator runs in the context variables of the call that opened it.
    """

    def __init__(
        self,
        seat: Seat,
        situation: Situation | None,
        ask: Ask | None = None,
        export: Export | None = None,
        stacks_batches: bool = False,
        follows_context: bool = False,
    ) -> None:
        self._node, self._identity = seat.node, seat.identity
        self._outgoing = partial(_outgoing, seat.node, export)
        self._is_udf = isinstance(seat.node.body, UdfBody)
        self._services = [_RemoteServices(ask) for _ in seat.node.functions]
        self._situation = situation
        if situation is not None:
            answer_for_calls(situation)
        instance = load_here(seat._replace(services=self._services))  # type: ignore[arg-type]
        self.instance = instance
        self._objects: dict[int, Instance] = {}  # of a `per_stream` class
        self._context = None if follows_context else copy_context()  # as the constructor left it
        self._functions = instance.functions
        if situation is not None:
            weakref.finalize(self, _close, instance, self._objects)
        if situation is not None and instance.can_abort:
            run = Aborter(instance, situation).run
            self._functions = [partial(run, function) for function in self._functions]
        self._as_they_are = [
            stacks_batches or (export is None and len(function.outputs) < 2)
            for function in seat.node.functions
        ]
        if situation is not None and stacks_batches:
            from dflow.runtime.hosts.remote.far_batches import batched

            self._functions = [
                batched(seat.node, position, function, situation, partial(self._outgoing, position))
                for position, function in enumerate(self._functions)
            ]
        self._runs: dict[int, _OpenRun] = {}

    def compiled_serve(self) -> Callable[..., Any]:
        """`serve`, with a short cut for the functions whose results go as they are."""
        pairs = zip(self._functions, self._as_they_are, strict=False)
        functions = [function if as_it_is else None for function, as_it_is in pairs]
        return Dispatcher(self._identity, functions, self.serve).serve

    def serve(self, op: int, info: FlowInfo | None, args: tuple[Any, ...]) -> Any:
        if op < 0:
            return self._operate(op, info, args)
        result = awaited(call_as(self._identity, info, self._functions[op], *args))
        return result if self._as_they_are[op] else self._outgoing(op, result)

    def _operate(self, op: int, info: FlowInfo | None, args: tuple[Any, ...]) -> Any:
        if op == SITUATED and self._situation is not None:
            return self._situation.call_with(args[0], self.serve, args[1], info, args[2:])
        if op == TRACED:
            return call_traced(args[0], self._node.name, self.serve, args[1], info, args[2:])
        if op == ASSIGNMENT:
            return self.instance.assignment
        if op == MAKE:
            self._objects[args[0]] = call_as(self._identity, info, self.instance.new_object)
            return None
        if op == DROP:
            return call_as(self._identity, info, self._drop, args[0])
        if op == TEAR_DOWN:
            runs = [partial(self._close_run, number) for number in self._runs.copy()]
            objects = [partial(self._drop, number) for number in self._objects.copy()]
            return call_each([*runs, *objects, self.instance.tear_down])
        owner = None
        if op == WITHIN:
            owner, op, args = args[0], args[1], args[2:]
        if op >= 0:
            function = self._functions_of(owner)[op]
            return self._outgoing(op, awaited(call_as(self._identity, info, function, *args)))
        return call_as(self._identity, info, self._advance, owner, op, info, *args)

    def part_with(self, op: int, args: tuple[Any, ...]) -> Callable[[], None]:
        """Forget what a call that is still running has in hand. Gives what is then to end that."""
        owner = None
        if op == WITHIN:
            owner, op, args = args[0], args[1], args[2:]
        number = args[0] if op in (OPEN, RESUME, THROW, CLOSE) else None
        ends: list[Callable[[], object]] = [partial(self._close_run, number)]
        if number is not None and (opened := self._runs.pop(number, None)) is not None:
            owner, ends = opened.owner, [opened.run.close]
        if owner is not None and (stream_object := self._objects.pop(owner, None)) is not None:
            ends.append(stream_object.tear_down)
        return partial(call_each, ends)

    def _functions_of(self, owner: int | None) -> Functions:
        return self._functions if owner is None else self._objects[owner].functions

    def _drop(self, number: int) -> None:
        if (stream_object := self._objects.pop(number, None)) is not None:
            stream_object.tear_down()

    def _close_run(self, number: Any) -> None:
        if (opened := self._runs.pop(number, None)) is not None:
            opened.run.close()

    def _advance(
        self, owner: int | None, op: int, info: FlowInfo | None, number: int, *args: Any
    ) -> Any:
        if op == OPEN:
            run = self._open(self._functions_of(owner), args[0], info, args[1:])
            self._runs[number] = _OpenRun(args[0], run, owner)
        if op == CLOSE:
            return self._close_run(number)
        position, run, _ = self._runs[number]
        answer, error = args[0] if op == RESUME else None, args[0] if op == THROW else None
        event = RETURNED
        try:
            event, value = run.advance(answer, error)
        finally:
            if event == RETURNED:
                self._runs.pop(number, None)
        return event, self._outgoing(position, value) if event in (RETURNED, YIELDED) else value

    def _open(
        self, functions: Functions, position: int, info: FlowInfo | None, args: tuple[Any, ...]
    ) -> Run:
        declared, function = self._node.functions[position], functions[position]
        context = copy_context() if self._context is None else self._context.copy()
        if not (declared.stream_input or self._is_udf):
            return GeneratorRun(context, context.run(function, *args), self._context is None)

        def call(ask: Ask) -> Any:
            self._services[position].ask = ask
            if not declared.stream_input:
                return function(*args)
            queues = _queues(ask, depths=args, gives_values=not self._is_udf)
            return function(queues) if self._is_udf else function(*queues)

        within = partial(context.run, partial(call_as, self._identity, info))
        return Dialogue(within, call, yields=declared.yields, is_source=not declared.inputs)


def _close(instance: Instance, objects: dict[int, Instance]) -> None:
    objects.clear()
    instance.close()


def _outgoing(node: Node, export: Export | None, position: int, result: Any) -> Any:
    if len(node.functions[position].outputs) > 1 and isinstance(result, tuple):
        result = tuple(_guard_twins(result))
    return result if export is None else export(position, result)


def _guard_twins(results: tuple[Any, ...]) -> Iterator[Any]:
    """One array on two ports has several consumers, which the graph can no longer tell."""
    for value in results:
        yield read_only(value) if sum(other is value for other in results) > 1 else value


def read_only(value: Any) -> Any:
    if type(value) is Tensor:
        return readonly_view(value)
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _queues(ask: Ask, depths: tuple[int, ...], gives_values: bool) -> list[Any]:
    from dflow.flow_func import FlowMsgQueue

    def take(port: int, timeout: float | None) -> FlowMsg | None:
        msg: FlowMsg | None = ask("take", port, timeout)
        _in_hand.info = None if msg is None else msg.info
        set_current_info(_in_hand.info)
        return msg

    return [
        FlowMsgQueue(
            partial(take, port), partial(ask, "size", port), depth, gives_values=gives_values
        )
        for port, depth in enumerate(depths)
    ]


class _RemoteServices:
    """Stands for a UDF's GraphServices. What a report comes to is decided on the graph's side."""

    reported = None

    def __init__(self, ask: Any) -> None:
        self.ask = ask

    def send(self, position: int, msg: FlowMsg) -> None:
        self.ask("send", position, msg)

    def report(self, code: int, context_id: int) -> None:
        self.ask("report", code, context_id)

    def next_report(self) -> Any:
        return self.ask("next_report")

    def invoke(self, key: str, inputs: list[FlowMsg], timeout_ms: int) -> Any:
        outputs = self.ask("invoke", key, tuple(inputs), timeout_ms)
        return None if outputs is None else list(outputs)

    def lose(self, error: BaseException) -> BaseException:
        self.ask("doom")
        return error
