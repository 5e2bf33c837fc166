"""`graph.stream`: checks its arguments, and puts a session together."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from dflow._suggestions import suggestion
from dflow.errors import GraphError, OptionError
from dflow.plan.batches import check_count
from dflow.runtime.readers.maps import ON_ERROR
from dflow.runtime.readers.streams.channels import LateChannel, StreamingGraph
from dflow.runtime.readers.streams.session import Session
from dflow.runtime.services.loop import running_loop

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
    opening.begin(may_block=graph.started or running_loop() is None)
    session.begin()
    return session


def _check_background(graph: StreamingGraph, sources: Sequence[Any]) -> None:
    names = [each.name for each in graph.plan.inputs]
    if sources and len(sources) != len(names):
        raise GraphError(
            f"the graph takes {len(names)} input(s), {', '.join(names)}, but stream got "
            f"{len(sources)} source(s); give one for each, or none and use send"
        )
    if graph.plan.workers == 0:
        raise GraphError(
            "a stream's sources and on_result need threads, but workers=0; leave it unset, or use "
            "send and receive"
        )
