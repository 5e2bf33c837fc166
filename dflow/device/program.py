"""What a compiled graph does on the timeline's thread."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from dflow.device import events
from dflow.device.errors import InvalidStateError, OperationError
from dflow.device.hardware import Hardware
from dflow.device.memory import Storage
from dflow.device.timeline import Timeline
from dflow.device.work import ModelledWork
from dflow.errors import DfException, GraphClosed, logger
from dflow.models import Session

#: Is given each run's inputs and the session's last output, which is not one of the graph's.
Watch: TypeAlias = Callable[[Mapping[str, Any], Any], None]

_PACE_SLACK = 1.1
_NOTABLE_LAG = 1e-3  # seconds


class Program:
    """A graph's session on a timeline. Queued work holds this, so it outlives a destroyed graph."""

    def __init__(
        self,
        session: Session,
        timeline: Timeline,
        profile: Hardware,
        work: ModelledWork,
        *,
        dynamic: bool,
        watch: Watch | None,
    ) -> None:
        self.session = session
        self.run_session = session.sibling()  # so that terminating a `run` spares dispatches
        self._timeline = timeline
        self._profile = profile
        self._work = work
        self._dynamic = dynamic
        self._watch = watch
        self._lag = 0.0  # behind the modelled times; past _NOTABLE_LAG, that has been said

    def dispatch(self, inputs: list[Storage], outputs: list[Storage], fault: str | None) -> None:
        """Compute `outputs`, or mark them as failed so that reading them raises."""
        feed = {}
        for name, storage in zip(self.session.input_names, inputs):  # noqa: B905 (hot, and equal)
            if storage.borrowers:
                self._timeline.await_return(storage)
            feed[name] = storage.data
            fault = fault or storage.failure
        for storage in outputs:
            if storage.borrowers:
                self._timeline.await_return(storage)
        if fault is None:
            try:
                results = self._compute(self.session, feed)
                if self._dynamic:
                    _check_shapes(results, outputs)
            except DfException as error:
                fault = str(error)
            else:
                for index, storage in enumerate(outputs):
                    storage.store(results[index])
                return
        for storage in outputs:
            storage.failure = fault

    def run(self, arrays: Sequence[NDArray[Any]], fault: str | None, ticket: object) -> list[Any]:
        """A write of each input, a dispatch and a read of each output, as one job."""
        if fault is not None:
            raise OperationError(fault)
        self._transfer("write", arrays)
        feed = dict(zip(self.session.input_names, arrays, strict=True))
        try:
            results = self._compute(self.run_session, feed, ticket)
        except GraphClosed:
            if self._timeline.stop_reason is not None:
                raise InvalidStateError(self._timeline.stop_reason) from None
            raise
        except DfException as error:
            raise OperationError(str(error)) from error
        self._transfer("read", results)
        return results

    def _compute(self, session: Session, feed: dict[str, Any], ticket: object = None) -> list[Any]:
        if not (self._timeline.pace or events.listeners or self._watch):
            return session.run(feed, None, ticket)
        start = time.monotonic_ns()
        results = session.run(feed, None, ticket)
        took = (time.monotonic_ns() - start) / 1e9
        if self._watch:
            self._watch(feed, results.pop())
        if self._timeline.pace or events.listeners:
            work = self._work(feed) if callable(self._work) else self._work
            launch, nbytes = self._profile.launch_seconds, total_bytes([*feed.values(), *results])
            seconds, units = launch + work.seconds, work.ratios(launch)
            if self._timeline.pace and self._lag <= _NOTABLE_LAG:
                self._check_pace(took, seconds)
            self._timeline.finish("dispatch", self.session.name, start, nbytes, seconds, units)
        return results

    def _check_pace(self, took: float, modelled: float) -> None:
        self._lag = max(0.0, self._lag + took - _PACE_SLACK * modelled)
        if self._lag > _NOTABLE_LAG:
            logger().warning(
                "pace=True cannot keep the modelled time of %s: a run should take %.3g ms, but "
                "simulating it took %.3g ms, so queues and drops will be worse than on the device",
                self.session.name,
                modelled * 1e3,
                took * 1e3,
            )

    def _transfer(self, kind: events.Kind, arrays: Sequence[Any]) -> None:
        if self._timeline.pace or events.listeners:
            nbytes = total_bytes(arrays)
            seconds = self._profile.transfer_seconds(nbytes)
            self._timeline.finish(kind, "", time.monotonic_ns(), nbytes, seconds)


def total_bytes(values: Sequence[Any]) -> int:
    return sum(getattr(value, "nbytes", 0) for value in values)  # a sequence or a map has none


def _check_shapes(results: list[Any], outputs: list[Storage]) -> None:
    for index, (result, storage) in enumerate(zip(results, outputs, strict=True)):
        if result.shape != storage.data.shape:
            raise OperationError(
                f"output {index} came out with shape {result.shape}, but its tensor has "
                f"{storage.data.shape}; create the tensor with the first"
            )
