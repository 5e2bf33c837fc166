"""`graph.stream`: checks its arguments, and puts a session together."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from dflow._suggestions import suggestion
from dflow.errors import GraphError, OptionError
from dflow.plan.batches import check_count
from dflow.runtime.readers.maps import ON_ERROR
from dflow.runtime.readers.streams.channels import LateChannel, StreamingGraph
from dflow.runtime.readers.streams.session import Session
from dflow.runtime.services.loop import running_loop

if TYPE_CHECKING:
    from dflow.records.recordings.reader import Recording
    from dflow.runtime.readers.streams.recorder import Recorder

ON_FULL = ("block", "drop_oldest")

_numbers = itertools.count(1)


def open_stream(
    graph: StreamingGraph,
    sources: Sequence[Any],
    name: str | int | None,
    on_error: str,
    on_result: Callable[[Any], object] | None,
    depth: int,
    on_full: str,
    record: str | os.PathLike[str] | None,
) -> Session:
    if on_error not in ON_ERROR:
        raise GraphError(f"on_error cannot be {on_error!r}; {suggestion(on_error, ON_ERROR)}")
    if on_full not in ON_FULL:
        raise GraphError(
            f"a stream's on_full cannot be {on_full!r}; {suggestion(on_full, ON_FULL)}"
        )
    if not isinstance(name, str | int | None):
        raise OptionError(f"a stream's name must be a str or an int, not {name!r}")
    if on_result is not None and not callable(on_result):
        raise OptionError(f"on_result must be callable, not {on_result!r}")
    if graph.layout.no_streams is not None:
        raise GraphError(graph.layout.no_streams)
    if sources or on_result is not None:
        _check_background(graph, sources)
    depth = check_count("a stream's depth", depth, 1)
    name = f"stream-{next(_numbers)}" if name is None else name
    opening = LateChannel(graph, name, on_error, depth, on_full != "block")
    session = Session(graph, opening, sources, on_result)
    if record is not None:
        session.recorder = _recorder(graph, record, name, on_error, depth)
        opening.prepare = session.recorder.start
    return _begun(session)


def open_replay(
    graph: StreamingGraph, recording: "Recording", speed: float | None, allow_pickle: bool
) -> Session:
    from dflow.runtime.readers.streams.replay import ReplayPump

    if graph.layout.no_streams is not None:
        raise GraphError(graph.layout.no_streams)
    about = recording.description
    opening = LateChannel(graph, about.name, about.on_error, about.depth, False)
    session = Session(graph, opening, (), None)
    session.pump = pump = ReplayPump(graph, recording, speed, allow_pickle)
    opening.prepare = pump.prepare
    return _begun(session)


def _begun(session: Session) -> Session:
    opening = session.opening
    try:
        opening.begin(may_block=opening.graph.started or running_loop() is None)
    except BaseException:
        if session.recorder is not None:
            session.recorder.give_up()
        raise
    session.begin()
    return session


def _recorder(
    graph: StreamingGraph, path: object, name: str | int, on_error: str, depth: int
) -> "Recorder":
    from dflow.records.recordings.format import Description
    from dflow.records.recordings.writer import RecordingWriter
    from dflow.runtime.readers.streams.recorder import Recorder, check_repeatable, step_names

    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"record must be the path of a file, not {path!r}")
    plan, layout = graph.plan, graph.layout
    check_repeatable(plan, layout)
    if (refusal := graph.refusal()) is not None:  # before the file is replaced
        raise refusal
    inputs = [each.name for each in plan.inputs]
    about = Description(name, inputs, len(plan.outputs), step_names(layout), on_error, depth)
    return Recorder(RecordingWriter(os.fsdecode(path), about), graph.streams)


def _check_background(graph: StreamingGraph, sources: Sequence[Any]) -> None:
    names = [each.name for each in graph.plan.inputs]
    if sources and len(sources) != len(names):
        raise GraphError(
            f"the graph takes {len(names)} input(s), {', '.join(names)}, but stream got "
            f"{len(sources)} source(s); give one for each, or none and use send"
        )
    main = [inlet for inlet in graph.layout.inlets if not inlet.is_side]
    if sources and len(main) > 1 and (timed := [inlet for inlet in main if inlet.is_timed]):
        raise GraphError(
            f"input {names[timed[0].ports[0]]!r} is paired by time and also gives results of its "
            "own, so its source could not keep its own pace; give no sources, and use send_to"
        )
    if graph.plan.workers == 0:
        raise GraphError(
            "a stream's sources and on_result need threads, but workers=0; leave it unset, or use "
            "send and receive"
        )
