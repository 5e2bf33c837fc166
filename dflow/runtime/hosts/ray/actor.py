"""The actor that holds one instance."""

import gc
import os
from typing import Any

from dflow._core.data import FlowMsg
from dflow.plan.nodes import state_of
from dflow.runtime.hosts.ray import references
from dflow.runtime.hosts.ray.outbox import Outbox
from dflow.runtime.hosts.ray.parcels import CALL_BYTES, Packed, Parcel, pack, size_of, unpack
from dflow.runtime.hosts.ray.progress import Address, Progress
from dflow.runtime.hosts.ray.routes import Routes
from dflow.runtime.hosts.remote.resident import Resident, read_only
from dflow.runtime.hosts.remote.situations import Situation
from dflow.transport.workers import _failures, descendants, startup
from dflow.transport.workers._pickling import Pickler
from dflow.transport.workers.reports.settings import Settings

Reply = tuple[bool, Any]  # whether the call returned; a packed result, or else a packed exception


class DflowNode:
    """Ray lists actors by the name of their class. What its methods give comes with its reports."""

    def __init__(self, settings: Settings) -> None:
        import ray

        references.register(ray)
        descendants.lead_group(os.pipe())
        self._pickler = Pickler(in_worker=True)
        self._parcels: list[Packed] = []
        self._size = 0  # of the reply that is being made
        self._progress = Progress()
        self._situation = Situation(self._progress.notice, self._progress.running)
        self._outbox = Outbox(self._progress, settings)

    def ping(self) -> tuple[int, Address | None]:
        return os.getpid(), self._progress.address

    def load(self, start: dict[str, Any], refs: list[Any], routes: Routes) -> tuple[Reply, bytes]:
        return self._load(start, refs, routes), self._outbox.take()

    def _load(self, start: dict[str, Any], refs: list[Any], routes: Routes) -> Reply:
        self._place, self._forwarded = f"actor {start['name']!r}", routes.forwarded
        try:
            startup.find_modules(start)
            self._pickler.shared_types = frozenset(start["codecs"])
            _, seat = references.put_back(refs, startup.unpickle, start)
            states = len(state_of(seat.node))  # follow the outputs, and are never forwarded
            self._outputs = [len(function.outputs) + states for function in seat.node.functions]
            export = self._export if routes.forwarded else None
            self._resident = Resident(
                seat, self._situation, export=export, stacks_batches=routes.stacks_batches
            )
        except Exception as error:
            return self._failure(error)
        return True, pack(None, self._pickler)

    def unload(self) -> bytes:
        del self._resident
        gc.collect()
        self._progress.close()
        return self._outbox.take()

    def run(self, number: int, calls: list[Packed], settings: Settings | None) -> Any:
        """A reply for each of the first calls, up to CALL_BYTES, and beside them any parcels."""
        self._progress.number = number
        self._size = 0
        if settings is not None:
            self._outbox.apply(settings)
        try:
            replies = [self._run(call) for call in calls if self._size < CALL_BYTES]
            answer = replies, self._outbox.take()
            return (answer, self._parcels) if self._forwarded else answer
        finally:
            self._parcels = []

    def _run(self, call: Packed) -> Reply:
        self._progress.begin_call()
        try:
            packed = pack(self._resident.serve(*unpack(call)), self._pickler)
        except SystemExit:
            raise
        except BaseException as error:
            return self._failure(error)
        self._size += size_of(packed)
        return True, packed

    def _failure(self, error: BaseException) -> Reply:
        return False, _failures.pack(error, self._pickler, self._place)

    def _export(self, position: int, result: Any) -> Any:
        if self._outputs[position] == 1:
            return self._parcel(position, 0, result)
        if not isinstance(result, tuple):
            return result
        return tuple(self._parcel(position, port, value) for port, value in enumerate(result))

    def _parcel(self, position: int, port: int, value: Any) -> Any:
        is_shared = self._forwarded.get((position, port))
        if is_shared is None or type(value) is FlowMsg:  # the graph must see its header
            return value
        # The next actor has not been introduced to the classes that this one knows.
        stranger = Pickler(in_worker=True, knows_classes=False)
        packed = pack(read_only(value) if is_shared else value, stranger)
        if all(type(buffer) is bytes for buffer in packed[1]):
            return value
        self._parcels.append(packed)
        self._size += size_of(packed)
        return Parcel(len(self._parcels) - 1, size_of(packed))
