"""Where a job's rows go: straight to a pipe, or to an attempt that can be resumed."""

import atexit
import contextlib
import dataclasses
import io
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from dflow.cli import resuming
from dflow.cli.tally import Tally
from dflow.profiler.text import counted
from dflow.records.checkpoints import Attempt, Progress, WorkFolder
from dflow.records.files import endings, packing, seekable
from dflow.records.readers.sources import EVERY, Source
from dflow.records.writers.base import Writer
from dflow.records.writers.outputs import spliced, write_out

STANDARD_OUTPUT = "-"


class Destination:
    """It takes the job's rows in `results`, and the lines about its failures in `failures`."""

    results: io.RawIOBase
    failures: list[io.RawIOBase]
    start: Progress

    def wanted(self) -> Iterable[range]:
        """The numbers of the items that are still to be run."""
        return [EVERY]

    def count(self, total: int | None) -> int | None:
        """How many items the job has, of an input that has `total`."""
        return total

    def earlier_failures(self) -> Iterable[bytes]:
        return ()

    def save(self, progress: Progress) -> None:
        pass

    def finish(self, progress: Progress) -> Progress | None:
        """Gives the counts of the whole output, or None if an earlier one was left as it was."""
        raise NotImplementedError


@contextlib.contextmanager
def standard_output() -> Iterator[io.RawIOBase]:
    """Whatever else is written there meanwhile, by C code or a worker, goes to standard error."""
    _flush()
    with open(os.dup(1), "wb", buffering=0) as own:
        os.dup2(2, 1)
        try:
            yield own
        finally:
            _flush()
            os.dup2(own.fileno(), 1)
            atexit.unregister(_divert)
            atexit.register(_divert)  # last in, so it runs before what the graph's libraries left


def _divert() -> None:
    with contextlib.suppress(OSError):
        _flush()
        os.dup2(2, 1)


def _flush() -> None:
    import ctypes

    for stream in sys.stdout, sys.__stdout__:
        if stream is not None and not stream.closed:
            stream.flush()
    ctypes.CDLL(None).fflush(None)


class Piped(Destination):
    """To a file that cannot be replaced or read back, so nothing can be resumed."""

    def __init__(self, file: Any, path: str, writer: Writer, stack: contextlib.ExitStack) -> None:
        self._file, self._path, self._writer = file, path, writer
        self.results, self.failures, self.start = file, [], Progress()
        if not writer.spools_the_output or endings(path)[1]:
            self.results = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115

    def finish(self, progress: Progress) -> Progress:
        if self.results is not self._file:
            with (
                open(self.results.fileno(), "rb", closefd=False) as spool,
                open(self._file.fileno(), "wb", closefd=False) as file,
            ):
                write_out(self._writer, spool, progress.rows, file, self._path)
        return progress


class Kept(Destination):
    """To an attempt in the work folder. A retry's rows then replace the gaps of its `base`."""

    def __init__(
        self, work: WorkFolder, choice: resuming.Choice, source: Source, writer: Writer, path: str
    ) -> None:
        self._work, self._source, self._writer, self._path = work, source, writer, path
        self._attempt, self._base = choice.attempt, choice.base
        self._is_retryable = choice.is_retryable
        self.start = self._saved = self._attempt.progress()

    @contextlib.contextmanager
    def opened(self, tally: Tally, obstacle: str | None) -> Iterator["Kept"]:
        """If the job stops short, this says how to go on, or the `obstacle` to that."""
        attempt = self._attempt
        try:
            attempt.cut_back(self.start)
            if self._base is not None:
                with self._stored() as pieces:
                    for piece in () if self._writer.spools_the_output else pieces:
                        self._writer.admit(piece)
            with open(attempt.results, "rb") as spool:
                self._writer.restore(spool)
            with (
                open(attempt.results, "ab", buffering=0) as self.results,
                open(attempt.failures, "ab", buffering=0) as failures,
            ):
                self.failures = [failures]
                yield self
        except BaseException as error:
            if isinstance(error, OSError) and error.filename is None:
                error.filename = self._path
            if not self._saved.items:
                attempt.remove()
            elif attempt.is_unfinished:
                where = f"{self._work.name}/{attempt.number}"
                going_on = "to go on, run the same command with --resume"
                going_on = f"it cannot be resumed, since {obstacle}" if obstacle else going_on
                done = counted(self._saved.items, "item")
                tally.say(f"the work on {done} is kept in {where}; {going_on}")
            raise

    @contextlib.contextmanager
    def _stored(self) -> Iterator[Iterator[Any]]:
        """The rows of the output as it is."""
        assert self._base is not None
        before = resuming.totals(self._base)
        with seekable(self._work.output, None) as path:
            yield self._writer.stored(path) if before.succeeded else self._writer.stored_gaps(path)

    def wanted(self) -> Iterable[range]:
        if self._base is None:
            return [EVERY[self.start.items :]]
        left = islice(self._base.failed_items(), self.start.items, None)
        return (range(item, item + 1) for item in left)

    def count(self, total: int | None) -> int | None:
        return total if self._base is None else resuming.totals(self._base).failed

    def earlier_failures(self) -> Iterator[bytes]:
        with open(self._attempt.failures, "rb") as file:
            yield from file

    def save(self, progress: Progress) -> None:
        self._attempt.save(progress)
        self._saved = progress

    def finish(self, progress: Progress) -> Progress | None:
        attempt = self._attempt
        is_futile = self._base is None and progress.failed and not progress.succeeded
        if is_futile and os.path.exists(self._work.output):
            attempt.remove()
            return None
        totals = progress if self._base is None else _merged(self._base, progress)
        made = self._make(totals.rows)
        if totals.failed and self._is_retryable:
            attempt.record_finish(made, self._source.stamps(attempt.failed_items()), totals)
        attempt.record_output(made, totals)
        self._work.publish(made)
        self._work.clear_up(attempt)
        return totals

    def _make(self, rows: int) -> str:
        """Gives the path of the whole output."""
        attempt, writer, compression = self._attempt, self._writer, endings(self._path)[1]
        if self._base is None and writer.spools_the_output and not compression:
            return attempt.results
        try:
            with open(attempt.results, "rb") as spool, open(attempt.output, "wb") as file:
                if self._base is None:
                    write_out(writer, spool, rows, file, self._path)
                    return attempt.output
                with self._stored() as old, packing(file, compression) as packed:
                    pieces = spliced(old, writer.spooled(spool), self._base.failed_items())
                    writer.write(pieces, packed, rows)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(attempt.output)
            raise
        return attempt.output


def _merged(base: Attempt, retry: Progress) -> Progress:
    before = resuming.totals(base)
    return dataclasses.replace(
        before,
        succeeded=before.succeeded + retry.succeeded,
        failed=retry.failed,
        skipped=before.skipped + retry.skipped,
        dropped=before.dropped + retry.dropped,
    )
