"""`dflow replay`."""

import argparse
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from dflow._core.engine.outcomes import SKIP
from dflow._core.readers import describe_error
from dflow.cli import targets
from dflow.cli.failures import Failed, WrongUse, report
from dflow.errors import NodeError, NoResult
from dflow.profiler.text import printable

if TYPE_CHECKING:
    from dflow.graph.stream import Stream
    from dflow.records.recordings.reader import Recording

SUMMARY = "run a recording through a graph again, and compare the results"
DESCRIPTION = """\
Feed a graph the inputs that graph.stream(record=FILE) recorded, with the same drops and
`latest` values. Report the first result that differs from the recorded one, and exit with 1."""


class Result(NamedTuple):
    value: Any = None  # a tuple, if there are several outputs
    problem: str | None = None  # in place of that
    time: int | None = None
    is_known: bool = True


def declare(parser: argparse.ArgumentParser) -> None:
    targets.declare(parser)
    parser.add_argument("file", metavar="FILE", help="the recording")
    tolerance = "numbers may differ by ATOL + RTOL * |recorded|; by default they must be equal"
    parser.add_argument("--rtol", type=float, default=0.0, help=tolerance)
    parser.add_argument("--atol", type=float, default=0.0, help="see --rtol")
    parser.add_argument("--speed", type=float, help="1 keeps the recorded pace; default: at once")
    parser.add_argument(
        "--allow-pickle", action="store_true", help="load pickled values, which can run any code"
    )


def run(options: argparse.Namespace) -> int:
    from dflow.cli.differences import first_difference
    from dflow.records.recordings.reader import Recording

    if not (options.rtol >= 0 and options.atol >= 0):
        raise WrongUse("--rtol and --atol must be 0 or more")
    recording = Recording(options.file)
    pickled = [topic for topic, form in recording.contents.counts if form == "pickle"]
    if pickled and not options.allow_pickle:
        raise Failed(
            f"{options.file} has pickled values in {pickled[0]}, and unpickling can run any code; "
            "add --allow-pickle if you trust the file"
        )
    if notice := recording.notice():
        report("dflow replay", notice)
    graph, outputs = targets.load(options.graph), recording.description.outputs
    if len(graph._outputs) != outputs:
        raise Failed(f"{options.file} has {outputs} output(s), but the graph {len(graph._outputs)}")
    if recording.description.on_error == "skip":
        recording.description = recording.description._replace(on_error="raise")
    count = unknown = 0
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is incomplete")
            stream = graph._replay(recording, options.speed, options.allow_pickle)
        results = _replayed(stream)
        for count, was in enumerate(_recorded(recording, options.allow_pickle), 1):
            now = next(results, Result(problem="nothing, since the stream had ended"))
            unknown += not was.is_known
            if was.problem is None and now.problem is None:
                difference = first_difference(was.value, now.value, options.rtol, options.atol)
            elif was.problem != now.problem:
                difference = f": recorded {was.problem or 'a value'}, but now "
                difference += now.problem or "a value"
            else:
                difference = None
            if difference and was.is_known:
                print(printable(f"Result {count - 1}, at time {was.time}, differs{difference}"))
                return 1
        if recording.contents.ending == "ended" and next(results, None):
            print(f"Result {count} differs: the recorded stream had ended, but now there is more")
            return 1
    finally:
        graph.close(drain=False)
    caveat = f", and {unknown} that could not be stored were not compared" if unknown else ""
    print(f"All {count - unknown} result(s) are as recorded{caveat}.")
    return 0


def _recorded(recording: "Recording", allow_pickle: bool) -> Iterator[Result]:
    for entry in recording.entries():
        kind = entry[0].kind
        if kind in ("input", "events"):
            continue
        messages = [each.load(allow_pickle) for each in entry]
        time = messages[0].get_start_time()
        if kind == "output":
            values = {each.port: msg.value for each, msg in zip(entry, messages, strict=True)}
            row = tuple(values.get(port, SKIP) for port in range(recording.description.outputs))
            yield Result(row if len(row) > 1 else row[0], None, time)
        else:
            yield Result(None, f"that {messages[0].value}", time, kind != "unstorable")


def _replayed(stream: "Stream") -> Iterator[Result]:
    while True:
        try:
            result = next(stream)
        except StopIteration:
            return
        except NodeError as error:
            result = error
        if isinstance(result, NodeError | NoResult):
            yield Result(problem=f"that {describe_error(result)}")
        else:
            yield Result(result)
