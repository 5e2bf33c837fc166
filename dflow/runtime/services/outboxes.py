"""Takes what a UDF's own threads send between its calls to the graph, from a worker too."""

import contextlib
import copy
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from dflow._core.data import FlowMsg
from dflow._core.engine import Scheduler, Stage
from dflow._core.stages import LateSender, LooseStage
from dflow.errors import FLOW_FUNC_ERR_NOT_SUPPORT, FLOW_FUNC_STATUS_EXIT, DfAbortException, logger
from dflow.plan.steps import Step
from dflow.runtime.services.threads import Threads
from dflow.runtime.services.udf import GraphServices

if TYPE_CHECKING:
    import socket
    from multiprocessing.connection import Connection


class Outbox:
    """That of one function of one instance. The graph connects it when it starts.

    What comes before that, from a thread that a C++ UDF's Init has begun, is kept until then.
    """

    def __init__(self, among: "Outboxes", services: GraphServices, instance: int) -> None:
        self._among, self._services, self.instance = among, services, instance
        self.sender: LateSender | None = None
        self._lock = threading.Lock()  # for the next
        self._early: list[tuple[int, FlowMsg]] = []

    def connect(self, sender: LateSender) -> None:
        with self._lock:
            for position, msg in self._early:
                sender.send(position, msg)
            self.sender, self._early = sender, []

    def send(self, position: int, msg: FlowMsg) -> int:
        """Gives a code. Having sent, it waits until there is room for more."""
        if self._services.function.stream_input:
            try:
                self._services.send(position, msg)
            except DfAbortException:
                return FLOW_FUNC_STATUS_EXIT
            return 0
        with self._lock:
            if self.sender is None:
                self._early.append((position, copy.deepcopy(msg)))
                return 0
        code = self.sender.send(position, msg)
        if code == FLOW_FUNC_ERR_NOT_SUPPORT:
            _refuse(self._services.node.name, "the results of a map, stream or call end with it")
        while not (code or _is_exiting() or self.sender.wait_for_room()):
            pass
        return code

    def for_worker(self) -> "FarOutbox":
        return self._among.open_to_workers(self)


class FarOutbox:
    """Stands for an Outbox in a worker, whose link to the graph is open only during a call.

    Each send waits for its code, so that nothing on the link can overtake it. Sends at the same
    time have a connection each, since one may wait for room that another does not need.
    """

    def __init__(self, address: bytes, number: int) -> None:
        self._address, self._number = address, number
        self._idle: deque[Connection] = deque()

    def __reduce__(self) -> tuple[type, tuple[bytes, int]]:
        return FarOutbox, (self._address, self._number)

    def send(self, position: int, msg: FlowMsg) -> int:
        import cloudpickle

        request = cloudpickle.dumps((self._number, position, msg), protocol=5)
        try:
            connection = self._take_connection()
            connection.send_bytes(request)
            answer: int | Exception = connection.recv()
        except (OSError, EOFError):
            return FLOW_FUNC_STATUS_EXIT
        self._idle.append(connection)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _take_connection(self) -> "Connection":
        from multiprocessing.connection import Client

        try:
            return self._idle.pop()
        except IndexError:
            return Client(os.fsdecode(self._address), "AF_UNIX")


class Outboxes:
    """Those of one graph. Workers reach them through a socket, once there are any workers."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._lock = threading.RLock()  # a finaliser may close the graph
        self._waiting: dict[tuple[str, int], list[Outbox]] = {}  # by node and function
        self._far: list[Outbox] = []
        self._listener: socket.socket | None = None
        self._connected: set[socket.socket] = set()
        self._is_closed = False

    def make(self, services: Sequence[GraphServices], instance: int) -> list[Outbox]:
        """One for each function of an instance."""
        made = [Outbox(self, each, instance) for each in services]
        for each, outbox in zip(services, made, strict=True):
            self._waiting.setdefault((each.node.name, id(each.function)), []).append(outbox)
        return made

    def connect(
        self,
        scheduler: Scheduler,
        stages: Mapping[Step, Stage],
        most_unfetched: Callable[[Step], int],
    ) -> None:
        for step, stage in stages.items():
            if isinstance(stage, LooseStage):
                for outbox in self._waiting.get((step.name, id(step.function)), ()):
                    sender = LateSender(scheduler, stage, outbox.instance, most_unfetched(step))
                    outbox.connect(sender)
        self._waiting.clear()

    def open_to_workers(self, outbox: Outbox) -> FarOutbox:
        import socket

        with self._lock:
            if self._is_closed:
                return FarOutbox(b"", 0)
            if self._listener is None:
                self._listener = socket.socket(socket.AF_UNIX)
                self._listener.bind(b"\0dflow-" + os.urandom(16).hex().encode())  # leaves no file
                self._listener.listen()
                self._threads.start("outboxes", partial(self._accept, self._listener))
            self._far.append(outbox)
            return FarOutbox(self._listener.getsockname(), len(self._far) - 1)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._far.clear()
            if self._listener is None:
                return
            import socket

            for each in (self._listener, *self._connected):
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)  # which wakes its thread, and that closes it

    def _accept(self, listener: "socket.socket") -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                peer, _ = listener.accept()
                with self._lock:
                    if self._is_closed or _user_of(peer) != os.geteuid():  # a request is a pickle
                        peer.close()
                    else:
                        self._connected.add(peer)
                        self._threads.start("outbox", partial(self._serve, peer))

    def _serve(self, peer: "socket.socket") -> None:
        from multiprocessing.connection import Connection

        try:
            with contextlib.suppress(OSError, EOFError), Connection(os.dup(peer.fileno())) as line:
                while True:
                    line.send(self._answer(line.recv_bytes()))
        finally:
            with self._lock:
                self._connected.discard(peer)
                peer.close()

    def _answer(self, request: bytes) -> int | Exception:
        try:
            number, position, msg = pickle.loads(request)
            with self._lock:
                outbox = None if self._is_closed else self._far[number]
            return FLOW_FUNC_STATUS_EXIT if outbox is None else outbox.send(position, msg)
        except Exception as error:
            return error


def refusal_on_ray(node: str, position: int, msg: FlowMsg) -> int:
    return _refuse(node, 'with run_on="ray" the graph hears of an instance only during one')


def _refuse(node: str, reason: str) -> int:
    logger().error("node %r cannot send after its call has returned: %s", node, reason)
    return FLOW_FUNC_ERR_NOT_SUPPORT


def _is_exiting() -> bool:
    """Python then joins its threads, and only afterwards are the graphs closed."""
    return bool(threading._SHUTTING_DOWN)  # type: ignore[attr-defined]


def _user_of(peer: "socket.socket") -> int:
    import socket
    import struct

    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])
