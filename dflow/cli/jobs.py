"""Runs a job's items through its graph, and has the results recorded as they come."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, tee
from operator import itemgetter
from typing import Any

from dflow.cli.failures import Failed
from dflow.cli.job_plans import Shape, unnumbered
from dflow.cli.outcomes import Pairing
from dflow.cli.tally import Tally
from dflow.cli.writing import Recorder
from dflow.errors import FAILED, NodeError
from dflow.graph.flow_graph import FlowGraph
from dflow.records.checkpoints import Progress
from dflow.records.readers.blocks import WHOLE
from dflow.records.readers.sources import Part
from dflow.records.writers.base import next_batch_size
from dflow.records.writers.snapshots import UNCHANGING, snapshot

SAVE_SECONDS = 1.0

_MOST_UNREAD = 2**16  # of a stream's items, beyond those that fill the graph


class Job:
    """The calling thread records results in batches, which is what makes small items cheap.

    A slow item must not hold back those before it. So each second another thread records what
    waits, and has it saved.

    columns: those that are the graph's inputs. WHOLE alone may hold a sequence of them all.
    is_live: the input is a pipe, so a result must not wait for the next item to be read.
    is_prompt: each result is to be written at once.
    """

    def __init__(
        self,
        graph: FlowGraph,
        shape: Shape,
        columns: Sequence[str | None],
        keep: Sequence[str],
        recorder: Recorder,
        tally: Tally,
        save: Callable[[Progress], None],
        *,
        is_live: bool,
        is_prompt: bool,
        skips_bad: bool,
        max_failures: int | None,
    ) -> None:
        self._graph, self._columns, self._recorder = graph, columns, recorder
        self._tally, self._save = tally, save
        self._plan, self._layout = shape.plan, shape.layout
        self._is_exact = shape.is_numbered
        self._has_several = self._layout.several is not None
        can_stream = self._plan.workers != 0 and self._layout.no_streams is None
        # Behind a window, only a map can say how many items are done.
        needs_a_map = shape.untraceable and (skips_bad or not is_prompt)
        self._streams = is_live and can_stream and not needs_a_map
        # With no pool, a node may count on its result being used before its next call.
        self._is_prompt = is_prompt or self._plan.workers == 0
        self._max_failures, self._failed_before = max_failures, recorder.progress.failed
        self._pairing = Pairing(keep)
        self._fed = 0
        self._waiting: list[Any] = []
        self._batch_size = 1
        self._lock = threading.Lock()
        self._is_sound = True  # no recording has been cut short
        self._error: BaseException | None = None  # that another thread met

    def run(self, parts: Iterable[Part]) -> None:
        """However it ends, what is finished is recorded and saved first."""
        inputs = self._inputs(parts)
        results: Any
        if self._streams:
            results = self._graph.stream(*inputs, on_error="return")
        else:
            results = self._graph.map(*inputs, on_error="return")
        has_ended = threading.Event()
        saver = threading.Thread(target=self._keep_saving, args=(results, has_ended), daemon=True)
        saver.name = "dflow checkpoints"
        try:
            saver.start()
            self._collect(results)
            if self._error is not None:
                raise self._error
            self._record(is_last=True)
        except BaseException:
            with contextlib.suppress(Exception):  # the first error is the one to tell
                self._record()
            with contextlib.suppress(OSError):
                self._stop(saver, has_ended)
            raise
        else:
            self._stop(saver, has_ended)
        finally:
            results.close()

    def _stop(self, saver: threading.Thread, has_ended: threading.Event) -> None:
        self._is_sound = False
        has_ended.set()
        if saver.is_alive():
            saver.join()
        self._save(self._recorder.safe)

    def _inputs(self, parts: Iterable[Part]) -> list[Iterator[Any]]:
        count = len(self._plan.inputs)
        blocks = tee(self._readable(parts), count) if count > 1 else [self._readable(parts)]
        if len(self._columns) == count:
            pairs = zip(self._columns, blocks, strict=True)
            return [chain.from_iterable(map(itemgetter(name), each)) for name, each in pairs]
        wholes = (chain.from_iterable(map(itemgetter(WHOLE), each)) for each in blocks)
        return [map(itemgetter(index), each) for index, each in enumerate(wholes)]

    def _readable(self, parts: Iterable[Part]) -> Iterator[Any]:
        for part in parts:
            self._pairing.expect(part)
            if part.block.problem is None:
                self._fed += len(part.block.places)
                yield part.block.columns
            elif self._is_prompt or self._max_failures is not None:
                self._record()

    def _collect(self, results: Any) -> None:
        waiting, watches = self._waiting, self._max_failures is not None
        for result in results:
            if type(result) not in UNCHANGING:
                result = snapshot(result)
            waiting.append(self._numbered(result, results) if self._has_several else result)
            if len(waiting) >= self._batch_size or (watches and isinstance(result, NodeError)):
                self._record()

    def _numbered(self, result: Any, results: Any) -> tuple[int, Any]:
        """With its item's number among those fed, or an earlier one if the graph cannot say."""
        number = None
        if isinstance(result, NodeError):
            number = result.index
        elif self._is_exact:
            number, result = unnumbered(result)
        if number is not None:
            return number, result
        if self._streams:
            return self._fed - self._layout.capacity - self._layout.slack - _MOST_UNREAD, result
        return results.finished - 1, result

    def _keep_saving(self, results: Any, has_ended: threading.Event) -> None:
        saved = self._recorder.safe
        try:
            while not has_ended.wait(SAVE_SECONDS):
                self._record()
                if (safe := self._recorder.safe) is not saved:
                    self._save(saved := safe)
        except BaseException as error:
            self._error = error
            results.close()

    def _record(self, is_last: bool = False) -> None:
        with self._lock:
            if not self._is_sound:
                if is_last:
                    raise self._error or Failed("the results could not be written")
                return
            self._is_sound = False
            try:
                self._record_waiting(is_last)
            except Exception as error:
                self._error = error
                raise
            self._is_sound = True

    def _record_waiting(self, is_last: bool) -> None:
        results = self._waiting[:]
        del self._waiting[: len(results)]
        recorder, progress = self._recorder, self._recorder.progress
        size_before = progress.results_bytes
        loss = _take_loss(results, self._has_several)
        if self._has_several:
            complete, rest = self._pairing.several(results, self._is_exact)
            recorder.record(complete)
            recorder.record(rest, ends_an_item=False)
        else:
            recorder.record(self._pairing.one_each(results))
        if loss is not None:
            raise loss
        if is_last:
            recorder.record(self._pairing.ending())
            recorder.safe = progress
        self._tally.advance(progress.items)
        if results and not self._is_prompt:
            written = progress.results_bytes - size_before
            self._batch_size = next_batch_size(self._batch_size, len(results), written)
        failed = progress.failed - self._failed_before
        if self._max_failures is not None and failed > self._max_failures:
            raise Failed(
                f"stopped, since {failed:,} failed and --max-failures is {self._max_failures}"
            )


def _take_loss(results: list[Any], are_numbered: bool) -> NodeError | None:
    """A node that has no instance left fails every item in flight, through no fault of theirs.

    Gives the first such error, and removes it and the results after it.
    """
    values = [result for _, result in results] if are_numbered else results
    for index, value in enumerate(values) if NodeError in set(map(type, values)) else ():
        if type(value) is NodeError and (value.transaction_id, value.error_code) == (0, FAILED):
            del results[index:]
            return value
    return None
