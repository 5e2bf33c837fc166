"""The folder in which a job keeps its work until the output is whole. docs/jobs.md has the format.

out.parquet.dflow/
    1/    an attempt: job.json, progress.json, results, failures.jsonl
    2/    a later one, which did not resume the first and so must not destroy it
"""

import contextlib
import dataclasses
import errno
import fcntl
import json
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any

from dflow.records.files import RecordError, size_and_time, stamps

VERSION = 1
ENDING = ".dflow"

_RESERVE_BYTES = 2**14


@dataclasses.dataclass
class Progress:
    """All that came of the first `items` is in the first bytes of the attempt's two files."""

    items: int = 0
    rows: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    dropped: int = 0
    results_bytes: int = 0
    failures_bytes: int = 0


class Attempt:
    """One run of a job, with those that resumed it."""

    def __init__(self, folder: str) -> None:
        self.folder, self.number = folder, int(os.path.basename(folder))
        self.results = os.path.join(folder, "results")
        self.failures = os.path.join(folder, "failures.jsonl")
        self.output = os.path.join(folder, "output")  # until it is whole
        self._reserve = os.path.join(folder, "reserve")

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            with open(os.path.join(self.folder, name), "rb") as file:
                content = json.load(file)
        except FileNotFoundError:
            return None
        except ValueError:
            content = None
        if not isinstance(content, dict) or not isinstance(content.get("version"), int):
            raise self._damaged(f"{name} cannot be read")
        if (version := content.pop("version")) != VERSION:
            raise RecordError(
                f"{self.folder} is a checkpoint of version {version}, and this dflow knows "
                f"version {VERSION}; go on with the dflow that wrote it"
            )
        return content

    def _damaged(self, problem: str) -> RecordError:
        mend = "run without --resume or --retry-failed to start again"
        return RecordError(f"the checkpoint {self.folder} is damaged ({problem}); {mend}")

    def _write(self, name: str, content: dict[str, Any]) -> None:
        path = os.path.join(self.folder, name)
        with open(f"{path}.new", "w", encoding="ascii") as file:
            file.write(json.dumps({"version": VERSION, **content}, indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())
        os.replace(f"{path}.new", path)

    def begin(self, job: dict[str, Any]) -> None:
        os.mkdir(self.folder)
        self._write("job.json", job)

    def job(self) -> dict[str, Any]:
        job = self._read("job.json") or {}
        if not job.keys() >= {"inputs", "options", "graph", "unrestorable", "retries"}:
            raise self._damaged("job.json is not whole")
        return job

    def progress(self) -> Progress:
        try:
            return Progress(**self._read("progress.json") or {})
        except TypeError:
            raise self._damaged("progress.json cannot be read") from None

    @property
    def is_unfinished(self) -> bool:
        return os.path.exists(self.results)

    def _sizes(self, progress: Progress) -> dict[str, int]:
        return {self.results: progress.results_bytes, self.failures: progress.failures_bytes}

    def check(self) -> None:
        """Raises RecordError if less is there than the checkpoint says."""
        for path, size in self._sizes(self.progress()).items():
            if (os.path.getsize(path) if os.path.exists(path) else 0) < size:
                raise self._damaged(f"{os.path.basename(path)} is cut short")

    def cut_back(self, progress: Progress) -> None:
        """Drop what was written after the checkpoint, and set room aside for the last one."""
        for name in "finished.json", "output.json":
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(self.folder, name))
        for path, size in self._sizes(progress).items():
            with open(path, "ab") as file:
                file.truncate(size)
        with contextlib.suppress(OSError), open(self._reserve, "wb") as file:
            file.write(os.urandom(_RESERVE_BYTES))

    def save(self, progress: Progress) -> None:
        """The files reach the disk first, so that not even a power cut leaves a false record."""
        _sync(self.results)
        if progress.failures_bytes:
            _sync(self.failures)
        try:
            self._write("progress.json", dataclasses.asdict(progress))
        except OSError:
            if not os.path.exists(self._reserve):
                raise
            os.unlink(self._reserve)
            self._write("progress.json", dataclasses.asdict(progress))

    def failed_items(self) -> Iterator[int]:
        with open(self.failures, "rb") as file:
            for line in file:
                try:
                    yield json.loads(line)["item"]
                except (ValueError, KeyError, TypeError):
                    raise self._damaged("failures.jsonl cannot be read") from None

    def record_finish(self, made: str, inputs: list[list[str]], totals: Progress) -> None:
        """Note what a retry of the failed items needs, before `made` becomes the output."""
        record = {"output": stamps([made])[0], "inputs": inputs}
        self._write("finished.json", record | {"totals": dataclasses.asdict(totals)})

    def finish(self) -> dict[str, Any] | None:
        return self._read("finished.json")

    def record_output(self, made: str, totals: Progress) -> None:
        """Note which file is about to become the output, so that a later run knows if it did."""
        self._write("output.json", {"output": size_and_time(made), "failed": totals.failed})

    def failures_if_published(self, output: str) -> int | None:
        """How many failed items the output has, if it is this attempt's."""
        with contextlib.suppress(OSError, RecordError):
            record = self._read("output.json") or {}
            if record.get("output") == size_and_time(output):
                return record.get("failed")
        return None

    def drop_results(self) -> None:
        for path in self.results, self._reserve:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def remove(self) -> None:
        self.drop_results()  # first, since without them what is left is no work to resume
        shutil.rmtree(self.folder, ignore_errors=True)


class WorkFolder:
    """A job's attempts. One process at a time may enter it; leaving removes it if it is empty."""

    def __init__(self, output: str) -> None:
        self._given, self.output = output, os.path.realpath(output)
        is_link = os.path.islink(output)
        self.name = (self.output if is_link else output) + ENDING  # for messages
        self.path = self.output + ENDING  # a node may change the current folder

    def __enter__(self) -> "WorkFolder":
        try:
            if os.path.isdir(self.output):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if os.path.exists(self.output) and not os.access(self.output, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.path)
        except OSError as error:
            reason = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror
            raise OSError(error.errno, f"cannot be written: {reason}", self._given) from None
        self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise RecordError(f"another job is writing {self._given}; wait for its end") from None
        except OSError:  # some network file systems have no locks
            pass
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path)
        os.close(self._lock)

    def attempts(self) -> list[Attempt]:
        """The newest first."""
        names = [name for name in os.listdir(self.path) if name.isascii() and name.isdigit()]
        return [Attempt(f"{self.path}/{name}") for name in sorted(names, key=int, reverse=True)]

    def new_attempt(self, job: dict[str, Any]) -> Attempt:
        number = max((attempt.number for attempt in self.attempts()), default=0) + 1
        attempt = Attempt(f"{self.path}/{number}")
        try:
            attempt.begin(job)
        except OSError as error:
            attempt.remove()
            raise OSError(error.errno, error.strerror, self._given) from None
        return attempt

    def publish(self, made: str) -> None:
        """Make a whole file the output."""
        _sync(made)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(made, stat.S_IMODE(os.stat(self.output).st_mode))
        os.replace(made, self.output)

    def clear_up(self, published: Attempt) -> None:
        """Leave only what a retry needs. Its note of the output goes last, in case of a kill."""
        published.drop_results()
        for other in self.attempts():
            if other.number != published.number:
                other.remove()
        if published.finish() is None:
            published.remove()
        else:
            os.unlink(os.path.join(published.folder, "output.json"))


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
