"""`latest`, `nearest`, `during` and `previous`: inputs that a node looks up when it runs."""

import math

from dflow._core.engine.outcomes import SKIP
from dflow.errors import GraphError
from dflow.graph.nodes import FlowData, FlowOutput, LatestPort, SidePort, checked_port
from dflow.plan.batches import check_count
from dflow.plan.options import check_flag
from dflow.plan.retries import check_number
from dflow.plan.sides import During, Nearest, Previous


def latest(
    port: FlowData | FlowOutput, default: object = None, *, shared: bool = False
) -> LatestPort:
    """As an input of a node: the newest value seen on the port so far, or else `default`.

    The work behind it never delays or fails a transaction, so unless told otherwise its first
    queue drops its oldest message when full. A skip, drop or error there keeps the old value.
    Calls, maps and the feed have one value. Each `graph.stream()` has its own, unless `shared`.
    """
    return LatestPort(checked_port("latest", port), default, check_flag("shared", shared))


def nearest(
    port: FlowData | FlowOutput,
    tolerance: int,
    *,
    default: object = SKIP,
    max_wait: float | None = None,
) -> SidePort:
    """As an input of a node: the port's value nearest in time to the node's main message.

    The earlier wins a tie. With none within `tolerance`, the node gets `default`, or is skipped.
    It waits until the port has passed that time or ended, but at most `max_wait` seconds.
    """
    tolerance = check_count("nearest: tolerance, in the units of time,", tolerance, 0, 2**64 - 1)
    how = Nearest(tolerance, default, _seconds("nearest", max_wait))
    return SidePort(checked_port("nearest", port), how)


def during(port: FlowData | FlowOutput, *, max_wait: float | None = None) -> SidePort:
    """As an input of a node: the list of the port's values since the node's last main message.

    Those are after the time of that message, up to and including the time of this one. It waits
    until the port has passed that time or ended, but at most `max_wait` seconds.
    """
    return SidePort(checked_port("during", port), During(_seconds("during", max_wait)))


class Loop(SidePort):
    """What `previous` gives."""

    def connect(self, port: FlowData | FlowOutput) -> None:
        """Say, once, which port is fed back. It may lie behind the nodes that take the loop."""
        if self.port is not None:
            raise GraphError(f"this loop is already connected to {self.port!r}; make another")
        self.port = checked_port("connect", port)


def previous(initial: object) -> Loop:
    """As an input of a node: what some port gave for the stream's previous transaction.

    Name the port with `connect`. Each stream starts with a copy of `initial`, and a skip, drop or
    error on the port keeps the older value.
    """
    return Loop(None, Previous(initial))


def _seconds(name: str, max_wait: float | None) -> float | None:
    if max_wait not in (None, math.inf):
        check_number(f"{name}: max_wait", max_wait, 0)
    return max_wait
