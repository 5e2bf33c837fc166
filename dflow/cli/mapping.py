"""`dflow map`: its options, and the order of its steps."""

import argparse
import codecs
import contextlib
import io
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from dflow.cli import job_graphs, job_plans, job_state, profiling, resuming, targets
from dflow.cli.destinations import STANDARD_OUTPUT, Destination, Kept, Piped, standard_output
from dflow.cli.failures import Failed, WrongUse
from dflow.cli.jobs import Job
from dflow.cli.tally import Tally
from dflow.cli.writing import OWN_COLUMNS, Recorder
from dflow.plan.nodes import Plan
from dflow.profiler.text import counted
from dflow.records.checkpoints import ENDING, Progress, WorkFolder
from dflow.records.files import STANDARD_INPUT, endings, is_pipe, write_whole
from dflow.records.readers.blocks import WHOLE, Request
from dflow.records.readers.sources import READERS, Source, Unreadable
from dflow.records.writers.outputs import ENDINGS, TABLES, WRITERS, writer_for

SUMMARY = "run a batch job: stream files through a graph or a function"
DESCRIPTION = """\
Send each item of INPUT through a graph or a function, and write the results in the same order.

  INPUT               an item is
  .csv, .tsv          a row, with --column, --keep or --input-format; else a line
  .parquet, .npy      a row
  .jsonl, .ndjson     the JSON value on a line
  .json               the same, or an item of its one list
  a folder            a file's path (see --files), in the order of their names
  anything else, -    a line of text; blank lines are not items

A file may also end in .gz or .zst. An item that fails is reported by its position and keeps
its place in OUTPUT; the exit status is then 1. OUTPUT appears under its name only when it is
complete. Until then the work is kept in OUTPUT.dflow, from which --resume goes on.

  dflow map search:embed sentences.txt -o vectors.npy
  dflow map search:embed reviews.csv --column text --keep id -o vectors.parquet --resume
  dflow map ocr.py:read_page scans --glob '**/*.jpg' --keep path -o pages.csv"""


def declare(parser: argparse.ArgumentParser) -> None:
    targets.declare(parser)
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="+", help="files, folders, or - for standard input")
    add("-o", "--output", required=True, help=f"a {ENDINGS} file, or - for standard output")
    add("--progress", action=argparse.BooleanOptionalAction, help="show a bar, as on a terminal")
    profiling.declare(parser)

    add = parser.add_argument_group("reading").add_argument
    add("--column", metavar="NAME", action="append", help="the graph's input; once for each")
    add(
        "--keep",
        metavar="A,B",
        action="extend",
        type=lambda names: [name.strip() for name in names.split(",")],
        help="write these columns beside result and error; a file has path, and a line has line",
    )
    add("--input-format", choices=READERS, help="whatever INPUT's ending")
    add("--encoding", help="of text that is neither UTF-8 nor UTF-16")
    add("--glob", metavar="PATTERN", help="which of a folder's files, such as '**/*.jpg'")
    add("--sort", choices=("name", "natural"), help="the order of files; natural has 2 before 10")
    add(
        "--files",
        choices=("path", "bytes", "text"),
        default="path",
        help="what the graph gets of each file in a folder (default: path)",
    )

    add = parser.add_argument_group("failures and interruptions").add_argument
    add("--skip-bad", action="store_true", help="an unreadable record fails alone")
    add("--errors", metavar="FILE", help="list every failure there, as JSON Lines")
    add("--max-failures", metavar="N", type=int, help="stop when more than N items have failed")
    add("--resume", action="store_true", help="go on where an interrupted run stopped")
    add("--retry-failed", action="store_true", help="rerun only the items that failed in OUTPUT")
    add("--force", action="store_true", help="resume though the graph changed or may keep state")


def run(options: argparse.Namespace) -> int:
    _check_use(options)
    tally = Tally()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_terminable())
        target: Any
        if options.output == STANDARD_OUTPUT:
            target = stack.enter_context(standard_output())
        elif is_pipe(options.output):
            target = stack.enter_context(io.FileIO(options.output, "w"))
        else:
            target = stack.enter_context(WorkFolder(options.output))
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            return _run(options, target, tally, stack)
        except resuming.NothingToDo as reason:
            tally.say(str(reason))
            return reason.status
        except Unreadable as error:
            mend = f"--skip-bad counts {error.what} as one failed item and goes on"
            raise Failed(f"{error}; {mend}") from None


def _run(
    options: argparse.Namespace, target: Any, tally: Tally, stack: contextlib.ExitStack
) -> int:
    graph, modules = targets.load_with_modules(options.graph)
    shape = job_plans.prepare(graph, is_live=any(map(is_pipe, options.inputs)), say=tally.say)
    _check_graph(options, shape)
    columns, keep = options.column or [WHOLE], options.keep or []
    source, total = _checked_source(options, shape.plan, tally)
    path = "-.jsonl" if options.output == STANDARD_OUTPUT else options.output
    writer = writer_for(path, {name: source.types.get(name) for name in keep} | {"error": "string"})

    destination: Destination
    if isinstance(target, WorkFolder):
        facts = _facts(source, shape, modules)
        choice = resuming.choose(target, facts, options, tally.say)
        kept = Kept(target, choice, source, writer, path)
        destination = stack.enter_context(kept.opened(tally, facts.unrestorable))
    else:
        destination = Piped(target, path, writer, stack)
    failures = destination.failures
    if options.errors is not None:
        failures = [*failures, stack.enter_context(io.FileIO(options.errors, "w"))]
        for line in destination.earlier_failures():
            write_whole(failures[-1], line)

    start, is_table = destination.start, bool(keep) or endings(path)[0] in TABLES
    recorder = Recorder(
        writer,
        destination.results,
        failures,
        keep if is_table else None,
        start,
        tally,
        source.has_several,
    )
    job = Job(
        graph,
        shape,
        columns,
        keep,
        recorder,
        tally,
        destination.save,
        is_live=source.has_pipe,
        is_prompt=source.has_pipe and isinstance(destination, Piped),
        skips_bad=options.skip_bad,
        max_failures=options.max_failures,
    )
    bar = tally.running(options.progress, start.items, destination.count(total))
    with profiling.as_asked(options), job_plans.running(graph) as failed_teardowns, bar:
        job.run(source.parts(destination.wanted()))
    totals = destination.finish(recorder.progress)
    if totals is None:
        failed = recorder.progress.failed
        tally.say(f"nothing succeeded and {failed:,} failed, so {path} is left as it was")
        return 1
    has_gaps = totals.failed or totals.skipped or totals.dropped
    if has_gaps or failed_teardowns or options.retry_failed or sys.stderr.isatty():
        tally.say(_summary(totals, options.output, writer.filler))
    if failed_teardowns:
        raise failed_teardowns[0]
    return 1 if totals.failed else 0


def _summary(totals: Progress, output: str, filler: str) -> str:
    counts = {"failed": totals.failed, "skipped": totals.skipped, "dropped": totals.dropped}
    gaps = [f"{count:,} {why}" for why, count in counts.items() if count]
    places = f"; {', '.join(gaps)}" if gaps else ""
    places += f", written as {filler}" if totals.succeeded < totals.rows else ""
    where = "" if output == STANDARD_OUTPUT else f" in {output}"
    return f"{counted(totals.succeeded, 'result')}{where}{places}"


def _check_use(options: argparse.Namespace) -> None:
    """What can be refused before a graph that may be slow to load."""
    output, keep = options.output, options.keep or []
    if output != STANDARD_OUTPUT and endings(output)[0] not in WRITERS:
        raise WrongUse(f"OUTPUT must end in {ENDINGS}, not {output!r}")
    _check_paths(options)
    try:
        codecs.lookup(options.encoding or "utf-8")
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise WrongUse(f"there is no text encoding {options.encoding!r}") from None
    if keep and endings(output)[0] == ".npy":
        raise WrongUse("a .npy file has no columns for --keep; write to a .parquet or .jsonl file")
    for index, name in enumerate(keep):
        if name in (*OWN_COLUMNS, *keep[:index]):
            raise WrongUse(f"--keep would give the output two columns named {name!r}")
    if options.max_failures is not None and options.max_failures < 0:
        raise WrongUse(f"--max-failures must be 0 or more, not {options.max_failures}")
    if options.resume or options.retry_failed:
        if any(map(is_pipe, [output, *options.inputs])):
            raise WrongUse("--resume and --retry-failed need files as INPUT and OUTPUT, not pipes")
    elif options.force:
        raise WrongUse("--force needs --resume or --retry-failed")


def _check_paths(options: argparse.Namespace) -> None:
    files = [path for path in options.inputs if path != STANDARD_INPUT]
    for path in files:
        if not os.path.exists(path) and re.search("[*?]", path):
            raise WrongUse(f"there is no file {path!r}; give a folder, and the pattern as --glob")
        os.stat(path)
    if options.glob is not None and not any(map(os.path.isdir, files)):
        raise WrongUse("--glob chooses among the files of a folder; give one as INPUT")
    if options.errors == STANDARD_OUTPUT:
        raise WrongUse("--errors needs a file, since standard output is for results")
    pairs = [("OUTPUT", options.output, "INPUT", path) for path in files]
    if options.errors is not None:
        pairs += [("--errors", options.errors, "INPUT", path) for path in files]
        pairs.append(("--errors", options.errors, "OUTPUT", options.output))
    for what, path, other_what, other in pairs:
        is_same = os.path.realpath(path) == os.path.realpath(other)
        with contextlib.suppress(OSError):
            is_same = os.path.samefile(path, other)
        if is_same:
            raise WrongUse(f"{what} is the same file as {other_what}; give it another name")


def _check_graph(options: argparse.Namespace, shape: job_plans.Shape) -> None:
    plan, _, untraceable = shape
    if endings(options.output)[0] == ".npy" and len(plan.outputs) > 1:
        raise WrongUse(f"the graph has {len(plan.outputs)} outputs; write to a .jsonl file")
    if options.column and len(options.column) != len(plan.inputs):
        raise WrongUse(
            f"the graph has {counted(len(plan.inputs), 'input')}, but --column was given "
            f"{counted(len(options.column), 'time')}; give it once for each"
        )
    if options.keep and untraceable:
        raise WrongUse(f"--keep cannot work, since {untraceable}; end the graph with df.gather")


def _checked_source(
    options: argparse.Namespace, plan: Plan, tally: Tally
) -> tuple[Source, int | None]:
    """Also gives the number of items. A refusal comes alone, without the notices before it."""
    notices: list[str] | None = []

    def notify(notice: str) -> None:
        if notices is None:
            tally.say(notice)
        else:
            notices.append(notice)

    given, keep = options.column or [WHOLE], options.keep or []
    columns = tuple(dict.fromkeys([*given, *keep]))
    names = [each.name for each in plan.inputs]
    ours = [os.path.realpath(path) for path in (options.output, options.errors) if path]
    source = Source(
        options.inputs,
        Request(columns, frozenset(keep).difference(given), options.encoding, notify),
        form=options.input_format,
        tables=bool(options.column or keep),
        skips_bad=options.skip_bad,
        convert=partial(_as_inputs, _as_given(names)) if len(names) > len(given) else None,
        files=options.files,
        pattern=options.glob,
        sort=options.sort,
        ours={*ours, ours[0] + ENDING},
    )
    total = source.check()
    if total == 0:
        notify(f"{', '.join(options.inputs)} {'have' if options.inputs[1:] else 'has'} no items")
    for notice in notices or ():
        tally.say_unless_repeated(notice)
    tally.sum_up()
    notices = None
    return source, total


def _facts(source: Source, shape: job_plans.Shape, modules: dict[str, str]) -> resuming.Facts:
    plan, layout, untraceable = shape
    unrestorable = "the input is a pipe" if source.has_pipe else None
    if state := job_state.why_unrestorable(plan, layout):
        unrestorable = f"{state}, and that state cannot be restored"
    return resuming.Facts(
        source,
        job_graphs.identity(plan, modules),
        unrestorable or untraceable,
        job_state.likely_state(plan),
        layout.several,
    )


@contextlib.contextmanager
def _terminable() -> Iterator[None]:
    """Have `kill` and a closed terminal clean up as Ctrl-C does, unless `nohup` says not to."""
    with contextlib.ExitStack() as restore:
        for number in signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _as_given(names: list[str]) -> list[list[str]]:
    """The keys for the inputs: their names, or those without the number that made them unique."""
    plain = [re.sub(r"_\d+$", "", name) for name in names]
    return [names, plain] if len(set(plain)) == len(names) else [names]


def _as_inputs(spellings: list[list[str]], value: Any) -> Sequence[Any]:
    names = spellings[0]
    for keys in spellings if isinstance(value, dict) else ():
        if all(key in value for key in keys):
            return [value[key] for key in keys]
    if isinstance(value, list) and len(value) == len(names):
        return value
    raise ValueError(
        f"the graph has {len(names)} inputs, so give --column for each, or make each record a "
        f"JSON list of {len(names)} values or an object with the keys {', '.join(names)}"
    )
