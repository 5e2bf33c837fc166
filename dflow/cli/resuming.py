"""Decides whether a run begins anew, goes on with an earlier attempt, or retries its failures."""

import argparse
import contextlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from dflow.cli.failures import Failed
from dflow.profiler.text import counted
from dflow.records.checkpoints import Attempt, Progress, WorkFolder
from dflow.records.files import RecordError, stamps
from dflow.records.readers.sources import Source

OPTIONS = ("column", "keep", "input_format", "encoding", "files")  # those that change the results

_ANEW = "to start again, leave out --resume"


class Facts(NamedTuple):
    """What decides whether work of one run is good for another."""

    source: Source
    graph: dict[str, str]  # stamps of its parts
    unrestorable: str | None  # why no run can go on where another stopped
    likely_state: str | None
    several: str | None  # why an item may not have exactly one row


class Choice(NamedTuple):
    attempt: Attempt
    base: Attempt | None  # the finished attempt whose failed items are to be run
    is_retryable: bool


class NothingToDo(Exception):
    def __init__(self, reason: str, status: int) -> None:
        super().__init__(reason)
        self.status = status


def totals(finished: Attempt) -> Progress:
    return Progress(**(finished.finish() or {})["totals"])


def choose(
    work: WorkFolder, facts: Facts, options: argparse.Namespace, say: Callable[[str], None]
) -> Choice:
    """Raises Failed if what is asked for would give a wrong output, or NothingToDo."""
    job: dict[str, Any] = {
        "inputs": [] if facts.source.has_pipe else facts.source.stamps(),
        "options": {name: getattr(options, name) for name in OPTIONS},
        "graph": facts.graph,
        "unrestorable": facts.unrestorable,
    }
    _end_what_was_published(work, job, options)
    base = _base(work, job, facts, options) if options.retry_failed else None
    job["retries"] = base and base.number
    is_retryable = not (facts.several or facts.unrestorable)
    unfinished = [attempt for attempt in work.attempts() if attempt.is_unfinished]
    if options.resume and (attempt := _resumable(unfinished, job, facts, options)):
        attempt.check()
        say(f"going on after {counted(attempt.progress().items, 'item')}")
        return Choice(attempt, base, is_retryable)
    if options.resume:
        finished = None if base else _finished(work)
        if finished and not _difference(finished.job(), job, False):
            failed = counted(totals(finished).failed, "failed item")
            raise NothingToDo(
                f"{options.output} is complete; --retry-failed reruns its {failed}", 1
            )
        say(f"no unfinished work is in {work.name}, so this starts from the beginning")
    elif unfinished:
        furthest = max(unfinished, key=_items_done)
        for other in unfinished:
            if other is not furthest:
                other.remove()
        if _items_done(furthest):
            say(
                f"starting from the beginning; --resume would go on with the work in {work.name}, "
                "which is kept until this run is complete"
            )
    return Choice(work.new_attempt(job), base, is_retryable)


def _end_what_was_published(
    work: WorkFolder, job: dict[str, Any], options: argparse.Namespace
) -> None:
    """A run may have been killed after its output appeared, while it removed its files."""
    for attempt in work.attempts():
        if (failed := attempt.failures_if_published(work.output)) is None:
            continue
        is_ours = False
        with contextlib.suppress(RecordError):  # half of it may be gone
            is_ours = not _difference(attempt.job(), job, False)
        is_retryable = attempt.finish() is not None
        work.clear_up(attempt)
        if options.resume and is_ours and not is_retryable:
            raise NothingToDo(f"{options.output} is complete", 1 if failed else 0)
        return


def _items_done(attempt: Attempt) -> int:
    with contextlib.suppress(RecordError):
        return attempt.progress().items
    return 0


def _resumable(
    attempts: list[Attempt], job: dict[str, Any], facts: Facts, options: argparse.Namespace
) -> Attempt | None:
    """The furthest that is of this job. If all are of others, the newest says what differs."""
    begun = [attempt for attempt in attempts if attempt.progress().items]
    if not job["retries"] and begun and all(attempt.job()["retries"] for attempt in begun):
        raise Failed("the unfinished work is a retry; give --retry-failed too")
    begun = [attempt for attempt in begun if attempt.job()["retries"] == job["retries"]]
    if not begun:
        return None
    differences = {attempt: _difference(attempt.job(), job, options.force) for attempt in begun}
    alike = [attempt for attempt in begun if differences[attempt] is None]
    if not alike:
        raise Failed(f"cannot resume, since {differences[begun[0]]}; {_ANEW}")
    _check_state(facts, "resume", options.force)
    return max(alike, key=_items_done)


def _check_state(facts: Facts, action: str, is_forced: bool) -> None:
    if facts.likely_state and not is_forced:
        raise Failed(
            f"cannot {action}: {facts.likely_state}, and that cannot be restored; give --force if "
            "no result depends on the items before it, or else start again"
        )


def _difference(old: dict[str, Any], new: dict[str, Any], is_forced: bool) -> str | None:
    if reason := old["unrestorable"] or new["unrestorable"]:
        return str(reason)
    if changed := _changed_input(old["inputs"], new["inputs"]) or _changed_option(old, new):
        return changed
    parts = [*new["graph"], *old["graph"]]
    part = next((each for each in parts if old["graph"].get(each) != new["graph"].get(each)), None)
    if part is not None and not is_forced:
        return f"the graph has changed ({part}); if its results have not, give --force"
    return None


def _changed_input(old: list[list[str]], new: list[list[str]]) -> str | None:
    if len(old) != len(new):
        return f"the input has changed: it had {counted(len(old), 'file')}, and has {len(new)}"
    pairs = zip(old, new, strict=True)
    return next((f"the input {b[0]} has changed" for a, b in pairs if a[1] != b[1]), None)


def _changed_option(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    for name in OPTIONS:
        if (before := old["options"].get(name)) != new["options"][name]:
            was = ",".join(before) if isinstance(before, list) else before
            return f"--{name.replace('_', '-')} has changed: it was {was or 'not given'}"
    return None


def _finished(work: WorkFolder) -> Attempt | None:
    """The attempt that made the output as it now is, if that has failed items."""
    records = [(each, record) for each in work.attempts() if (record := each.finish())]
    if not records or not os.path.isfile(work.output):
        return None
    (stamp,) = stamps([work.output])
    return next((each for each, record in records if record["output"] == stamp), None)


def _base(
    work: WorkFolder, job: dict[str, Any], facts: Facts, options: argparse.Namespace
) -> Attempt:
    """The graph may have changed, since mending it is the usual reason for a retry."""
    if facts.unrestorable:
        raise Failed(f"cannot retry single items, since {facts.unrestorable}")
    if facts.several:
        raise Failed(f"cannot retry single items, since {facts.several}; end it with df.gather")
    base = _finished(work)
    if base is None:
        if any(attempt.is_unfinished for attempt in work.attempts()):
            raise Failed("cannot retry, since the job is unfinished; finish it with --resume first")
        if not os.path.exists(options.output):
            raise Failed(f"cannot retry, since there is no {options.output}; run the job first")
        if any(attempt.finish() for attempt in work.attempts()):
            raise Failed(f"cannot retry, since {options.output} has changed after the job wrote it")
        raise NothingToDo(f"no failed items of {options.output} are on record, so none is run", 0)
    inputs = (base.finish() or {})["inputs"], facts.source.stamps(base.failed_items())
    if changed := _changed_input(*inputs) or _changed_option(base.job(), job):
        raise Failed(f"cannot retry, since {changed}; run without --retry-failed to start again")
    _check_state(facts, "retry", options.force)
    return base
