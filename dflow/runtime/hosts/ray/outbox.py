"""An actor's log records and warnings, which go with its next reply."""

import contextlib
import io
import pickle
import threading

from dflow.runtime.hosts.ray.progress import Progress
from dflow.transport.workers.reports import records
from dflow.transport.workers.reports.catching import Catcher
from dflow.transport.workers.reports.records import Report
from dflow.transport.workers.reports.settings import Settings

MOST_BYTES = 16 << 20  # that wait for a reply; further reports go to the actor's standard error


class Outbox:
    """The actor's side. They wait in its progress file, where they outlast a crash."""

    def __init__(self, progress: Progress, settings: Settings) -> None:
        self._progress = progress
        self._lock = threading.RLock()  # a finaliser may log at any point
        self.apply = Catcher(self._add, settings).apply

    def take(self) -> bytes:
        with self._lock:
            return self._progress.take_reports()

    def _add(self, report: Report | None) -> bool:
        # Ray shows its own log as it is told to.
        if report is None or records.logger_of(report).partition(".")[0] == "ray":
            return False
        with self._lock:
            if self._progress.report_bytes > MOST_BYTES:
                raise BlockingIOError
            self._progress.add_report(pickle.dumps(report))
        return False


def deliver(data: bytes) -> None:
    """In the program. The last report may have been cut short by the actor's death."""
    file = io.BytesIO(data)
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while file.tell() < len(data):
            records.deliver(pickle.load(file))
