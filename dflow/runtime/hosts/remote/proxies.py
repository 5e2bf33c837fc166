"""The callables through which the engine runs the functions of a remote instance."""

import contextlib
import itertools
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from dflow._core.data import FlowInfo, FlowMsg
from dflow._core.engine import current_info
from dflow._core.engine.outcomes import InstanceLost
from dflow.errors import FLOW_FUNC_STATUS_EXIT, DfAbortException, GraphClosed
from dflow.plan.nodes import UdfBody
from dflow.runtime.hosts.remote.protocol import CLOSE, OPEN, RESUME, RETURNED, THROW, YIELDED
from dflow.runtime.hosts.remote.restarts import Crash, Outage, Peer
from dflow.runtime.hosts.remote.supervisor import Supervisor, is_overrun
from dflow.runtime.instances.base import Seat
from dflow.runtime.services.udf import GraphServices
from dflow.transport.worker import WorkerDied

Results = Generator[Any, None, Any]  # yields what the function yields, and returns what it returns
Call = Callable[[int, FlowInfo | None, tuple[Any, ...]], tuple[Any, Supervisor, Peer]]


def proxy(supervisor: Supervisor, seat: Seat, position: int, calls_back: bool) -> Any:
    declared = seat.node.functions[position]
    if isinstance(seat.node.body, UdfBody):
        return partial(_udf, supervisor, position, seat.services[position], calls_back)
    if declared.stream_input:
        run = partial(_run_on_queues, supervisor, position)
        if declared.yields:
            return lambda *queues: run(_Requests(None, queues))
        return lambda *queues: _result(run(_Requests(None, queues)))
    call = supervisor.call
    if declared.yields:
        return lambda *args: drive(call, position, args, None)
    return lambda *args: call(position, current_info(), args, None)[0]


class _Requests:
    """Answers what one call of a function asks of the graph."""

    def __init__(self, services: GraphServices | None, queues: Any = ()) -> None:
        self._services: Any = services
        self.queues = queues
        self.is_doomed = False  # the exception that follows is fatal to the instance
        self.taken: tuple[int, FlowMsg] | None = None  # the last answer, if it was a message
        self.unread: tuple[int, FlowMsg] | None = None  # one that a dead process never saw

    def __call__(self, name: str, *args: Any) -> Any:
        self.taken = None
        try:
            return getattr(self, f"_{name}")(*args)
        except DfAbortException:
            self.unread = None  # its stream has ended, and the function may go on to read another
            raise

    def _take(self, port: int, timeout: float | None) -> FlowMsg | None:
        if self.unread is not None and self.unread[0] == port:
            (_, msg), self.unread = self.unread, None
        else:
            msg = self.queues[port]._take(timeout)
        self.taken = None if msg is None else (port, msg)
        return msg

    def _size(self, port: int) -> Any:
        return (
            1 if self.unread is not None and self.unread[0] == port else self.queues[port]._size()
        )

    def _send(self, position: int, msg: FlowMsg) -> None:
        self._services.send(position, msg)

    def _report(self, code: int, context_id: int) -> None:
        self._services.report(code, context_id)

    def _next_report(self) -> Any:
        return self._services.next_report()

    def _invoke(self, key: str, inputs: tuple[FlowMsg, ...], timeout_ms: int) -> Any:
        outputs = self._services.invoke(key, list(inputs), timeout_ms)
        return None if outputs is None else tuple(outputs)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _doom(self) -> None:
        self.is_doomed = True


_numbers = itertools.count()


def drive(call: Call, position: int, args: tuple[Any, ...], requests: _Requests | None) -> Results:
    """Open a run through `call`, and take it to its end in the process where it began."""
    number, info = next(_numbers), current_info()
    (event, value), home, peer = call(OPEN, info, (number, position, *args))
    del args
    try:
        while event != RETURNED:
            op, answer = RESUME, None
            if event == YIELDED:
                yield value
            else:
                assert requests is not None
                if value[0] == "take" and current_info() is not None:
                    home.succeeded()  # with the message before
                try:
                    answer = requests(*value)
                except Exception as error:
                    op, answer = THROW, error
            del value
            event, value = home.resume(peer, op, info, (number, answer), continues=event != YIELDED)
            if requests is not None and event == YIELDED:
                requests.taken = None
    except (Crash, InstanceLost, WorkerDied):
        raise
    except BaseException as error:
        if not (isinstance(error, KeyboardInterrupt) or is_overrun(error)):
            _close(home, peer, number, info)
        raise
    home.succeeded()
    return value


def _close(home: Supervisor, peer: Peer, number: int, info: FlowInfo | None) -> None:
    with contextlib.suppress(WorkerDied, GraphClosed, Outage):
        home.resume(peer, CLOSE, info, (number,))


def _result(results: Results) -> Any:
    try:
        next(results)
    except StopIteration as end:
        return end.value
    raise AssertionError("only a generator yields")


def _run_on_queues(supervisor: Supervisor, position: int, requests: _Requests) -> Results:
    """A crash fails the message in hand. If there is none, the function just begins again."""
    depths = tuple(queue.maxsize for queue in requests.queues)
    while True:
        try:
            return (yield from drive(supervisor.call, position, depths, requests))
        except WorkerDied:
            requests.unread = requests.unread or requests.taken
            if requests.unread is None and current_info() is not None:
                raise
        except Crash:
            if requests.unread is None and current_info() is not None:
                raise
        except GraphClosed:
            raise DfAbortException("the graph is closing", FLOW_FUNC_STATUS_EXIT) from None
        requests.taken = None


def _udf(
    supervisor: Supervisor,
    position: int,
    services: GraphServices,
    calls_back: bool,
    inputs: list[Any],
) -> None:
    has_queues = services.function.stream_input
    requests = _Requests(services, inputs if has_queues else ())
    try:
        if has_queues:
            _result(_run_on_queues(supervisor, position, requests))
        elif calls_back:
            supervisor.call(position, current_info(), (inputs,), requests)
        else:
            _result(drive(supervisor.call, position, (inputs,), requests))
    except BaseException as error:
        services.reported = None
        if requests.is_doomed and isinstance(error, Exception):
            raise services.lose(error) from error
        raise
    if services.reported is not None:
        raise services.end_call()
