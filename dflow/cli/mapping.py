"""`dflow map`."""

import argparse
import codecs
import contextlib
import os
import re
import signal
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import tee
from operator import itemgetter
from typing import IO, Any

from dflow.cli import profiling, reading, targets
from dflow.cli.failures import WrongUse, line, report
from dflow.cli.writing import JsonLinesWriter, NpyWriter
from dflow.errors import NodeError, NoResult
from dflow.graph.flow_graph import FlowGraph
from dflow.profiler.files import replacing
from dflow.profiler.text import counted

SUMMARY = "stream a file or a folder through a graph"
DESCRIPTION = """\
Send each item of INPUT through a graph, and write the results in the same order.

  INPUT               an item is
  .jsonl, .ndjson     the JSON value on a line
  .npy                a row
  a folder            a file's path (see --files), in the order of their names
  anything else, -    a line of text; blank lines are not items

An item that fails is reported by its position, and keeps its place in OUTPUT as null
(.jsonl) or as a row of NaN or zeroes (.npy); the exit status is then 1. OUTPUT appears
under its name only when it is complete.

  dflow map search:embed sentences.txt -o vectors.npy"""

_PROGRAM = "dflow map"
_WRITERS: dict[str, type[JsonLinesWriter | NpyWriter]]
_WRITERS = {".jsonl": JsonLinesWriter, ".ndjson": JsonLinesWriter, ".npy": NpyWriter}


def declare(parser: argparse.ArgumentParser) -> None:
    targets.declare(parser)
    parser.add_argument("input", metavar="INPUT", help="a file, a folder, or - for standard input")
    parser.add_argument(
        "-o", "--output", required=True, help="a .jsonl or .npy file, or - for standard output"
    )
    parser.add_argument("--input-format", choices=reading.FORMATS, help="whatever INPUT's ending")
    parser.add_argument("--encoding", help="of text that is neither UTF-8 nor UTF-16")
    parser.add_argument(
        "--files",
        choices=("path", "bytes", "text"),
        default="path",
        help="what the graph gets of each file in a folder (default: path)",
    )
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a bar; by default, if standard error is a terminal",
    )
    profiling.declare(parser)


def run(options: argparse.Namespace) -> int:
    ending = ".jsonl" if options.output == "-" else os.path.splitext(options.output)[1].lower()
    _check_use(options, ending)
    with _output(options.output) as file, _terminable(), contextlib.redirect_stdout(sys.stderr):
        graph = targets.load(options.graph)
        plan, layout = graph._build()
        names = [each.name for each in plan.inputs]
        if ending == ".npy" and len(plan.outputs) > 1:
            raise WrongUse(f"the graph has {len(plan.outputs)} outputs; write to a .jsonl file")
        items = reading.open_items(
            options.input,
            options.input_format,
            options.encoding,
            options.files,
            partial(_as_inputs, _as_given(names)),
        )
        if left_out := reading.subfolders(options.input):
            report(_PROGRAM, f"leaving out {counted(left_out, 'subfolder')} of {options.input}")
        if items.total == 0:
            report(_PROGRAM, f"{options.input} has no items")
        writer = _WRITERS[ending](file)
        with profiling.as_asked(options), graph, _bar(options.progress, items.total) as bar:
            counts = _map_items(graph, len(names), layout.several is None, items.each, writer, bar)
        writer.finish()
    gaps = [f"{counts[why]:,} {why}" for why in ("failed", "skipped", "dropped") if counts[why]]
    if gaps or sys.stderr.isatty():
        places = f"; {', '.join(gaps)}" if gaps else ""
        places += f", written as {writer.filler}" if counts["gaps"] else ""
        where = "" if options.output == "-" else f" in {options.output}"
        report(_PROGRAM, f"{counted(counts['written'], 'result')}{where}{places}")
    return 1 if counts["failed"] else 0


def _check_use(options: argparse.Namespace, ending: str) -> None:
    if ending not in _WRITERS:
        raise WrongUse(f"OUTPUT must end in .jsonl or .npy, not {options.output!r}")
    with contextlib.suppress(OSError):
        if os.path.samefile(options.input, options.output):
            raise WrongUse("OUTPUT is the same file as INPUT; give it another name")
    if options.input != "-":
        os.stat(options.input)  # before a graph that may be slow to load
    try:
        codecs.lookup(options.encoding or "utf-8")
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise WrongUse(f"there is no text encoding {options.encoding!r}") from None


def _output(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdout.buffer) if path == "-" else replacing(path)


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
    if len(names) == 1:
        return (value,)
    for keys in spellings if isinstance(value, dict) else ():
        if all(key in value for key in keys):
            return [value[key] for key in keys]
    if isinstance(value, list) and len(value) == len(names):
        return value
    raise ValueError(
        f"the graph has {len(names)} inputs, so each line must be a JSON list of {len(names)} "
        f"values, or an object with the keys {', '.join(names)}"
    )


class _NoBar:
    n = 0

    def update(self, count: int) -> None:
        pass

    def write(self, text: str, file: IO[str]) -> None:
        print(text, file=file)


def _bar(wanted: bool | None, total: int | None) -> Any:
    from dflow._extras import require

    if wanted or (wanted is None and sys.stderr.isatty()):
        try:
            return require("tqdm", "progress", "A progress bar").tqdm(total=total, unit=" items")
        except ImportError as error:
            if wanted:
                raise
            report(_PROGRAM, str(error))
    return contextlib.nullcontext(_NoBar())


class _Positions:
    """Where in the input the items in flight stood, by their number from 0."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque()
        self._first = 0

    def noting(self, items: Iterator[reading.Item]) -> Iterator[Any]:
        for position, values in items:
            self._recent.append(position)
            yield values

    def of(self, number: int) -> str:
        index = number - self._first
        return self._recent[index] if 0 <= index < len(self._recent) else "at the end of the input"

    def forget_before(self, number: int) -> None:
        while self._first < number and self._recent:
            self._recent.popleft()
            self._first += 1


def _map_items(
    graph: FlowGraph,
    inputs: int,
    one_each: bool,
    items: Iterator[reading.Item],
    writer: JsonLinesWriter | NpyWriter,
    bar: Any,
) -> Counter[str]:
    """With `one_each`, an item has one place in the output; otherwise one for each result."""
    positions, counts = _Positions(), Counter[str]()
    columns = [map(itemgetter(i), c) for i, c in enumerate(tee(positions.noting(items), inputs))]
    fed_before = graph.stats().fed
    results: Any = graph.map(*columns, on_error="return")
    say: Callable[[str], None] = partial(bar.write, file=sys.stderr)
    for count, result in enumerate(results):
        number, problem = count if one_each else results.finished, None
        if isinstance(result, NoResult):
            counts[result.reason] += 1
            if not one_each:
                continue
        elif isinstance(result, NodeError):
            problem = str(result)
            if not one_each and result.transaction_id:
                number = result.transaction_id - fed_before - 1
        else:
            try:
                writer.add(result)
                counts["written"] += 1
            except ValueError as error:
                problem = str(error)
        if problem is not None:
            counts["failed"] += 1
            exact = one_each or isinstance(result, NodeError)
            place = positions.of(number) if exact else f"result {count + 1}"
            say(line(_PROGRAM, f"{place}: {problem}"))
        if problem is not None or isinstance(result, NoResult):
            counts["gaps"] += 1
            writer.add_gap()
        positions.forget_before(results.finished - 1)
        bar.update(results.finished - bar.n)
    bar.update(results.finished - bar.n)
    return counts
