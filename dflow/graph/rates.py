"""`window`, `chunk`, `gather` and `latest`: ports that run at another rate than their source."""

from typing import Literal

from dflow._suggestions import suggestion
from dflow.errors import GraphError
from dflow.graph.nodes import FlowData, FlowNode, FlowOutput, LatestPort, ReadyPoint
from dflow.plan.batches import check_count
from dflow.plan.chunks import ChunkBody
from dflow.plan.nodes import Body, Function, GatherBody, WindowBody
from dflow.plan.options import NodeOptions, check_flag

TAILS = ("drop", "pad", "keep")


def window(
    port: FlowData | FlowOutput,
    size: int,
    hop: int | None = None,
    *,
    tail: Literal["drop", "pad", "keep"] = "drop",
) -> FlowOutput:
    """Windows of `size` samples along axis 0, one every `hop` (default: `size`). Each is a copy.

    EOS, SEG and the end of a stream close the last window if it has a sample that no other
    had: `tail` says whether to drop it, pad it with zeros, or keep it short.
    """
    size = check_count("node 'window': size", size, 1)
    hop = size if hop is None else check_count("node 'window': hop", hop, 1)
    if tail not in TAILS:
        raise GraphError(f"node 'window': tail cannot be {tail!r}; {suggestion(tail, TAILS)}")
    return _built_in("window", WindowBody(size, hop, tail), port)


def chunk(port: FlowData | FlowOutput, size: int, *, drop_last: bool = False) -> FlowOutput:
    """Lists of `size` successive values of a stream, of any kind. The values are not copied.

    EOS, SEG and the end of a stream send a shorter list, unless `drop_last` discards it. A value
    that was skipped, dropped or failed takes no place in a list.
    """
    size = check_count("node 'chunk': size", size, 1)
    tail = "drop" if check_flag("node 'chunk': drop_last", drop_last) else "keep"
    return _built_in("chunk", ChunkBody(size, size, tail), port)


def gather(port: FlowData | FlowOutput, *, keep_skips: bool = False) -> FlowOutput:
    """All that one transaction produced on the port, as one list, possibly empty.

    A failed or dropped item fails or drops the list. With `keep_skips`, a transaction that was
    skipped before it was split stays skipped, and gives no list.
    """
    return _built_in("gather", GatherBody(check_flag("keep_skips", keep_skips)), port)


def latest(
    port: FlowData | FlowOutput, default: object = None, *, shared: bool = False
) -> LatestPort:
    """As an input of a node: the newest value seen on the port so far, or else `default`.

    The work behind it never delays or fails a transaction, so unless told otherwise its first
    queue drops its oldest message when full. A skip, drop or error there keeps the old value.
    Calls, maps and the feed have one value. Each `graph.stream()` has its own, unless `shared`.
    """
    return LatestPort(_checked("latest", port), default, check_flag("shared", shared))


def _built_in(name: str, body: Body, port: FlowData | FlowOutput) -> FlowOutput:
    point = ReadyPoint(name, body, [Function("", (0,), (0,))])
    output: FlowOutput = FlowNode._holding(point, 1, 1, NodeOptions())(_checked(name, port))
    return output


def _checked(name: str, port: object) -> FlowData | FlowOutput:
    if not isinstance(port, FlowData | FlowOutput):
        what = "the result of latest" if isinstance(port, LatestPort) else type(port).__name__
        raise GraphError(f"{name} takes a FlowData or one output of a node, not {what}")
    return port
