"""What every instance is, and what it is given in order to load."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dflow._core.readers import Entrance
from dflow.plan.nodes import Node

if TYPE_CHECKING:
    from dflow.models.settings import Assignment
    from dflow.runtime.services.outboxes import FarOutbox, Outbox
    from dflow.runtime.services.udf import GraphServices


class Condition(NamedTuple):
    """What a host knows of an instance that it keeps alive."""

    state: Literal["restarting", "stuck"] | None = None  # why it cannot take a call now
    reason: str = ""
    restarts: int = 0
    pid: int | None = None
    abandoned: int = 0  # threads that are still in a call
    copied_bytes: int = 0  # on the way to and from another process


class Instance:
    """A loaded instance, wherever it lives: all that the engine knows of a host.

    It has one callable for each of the node's functions. The engine makes one call at a time, on
    any thread, with values (a generator gives an iterable), with a list of messages for a UDF, or
    with queues for stream inputs. A call that raises InstanceLost is the last.
    """

    stacks_batches = False  # its callables are Batchers, and take a batch's items as they are
    can_abort = False  # it has `abort`
    assignment: "Assignment | None" = None  # of a model that was given providers
    is_lost = False  # said of a stream's object that has gone with its process
    set_away: Callable[[bool], object] = bool  # has the engine prefer its siblings, or stop that

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.functions = functions

    def new_object(self) -> "Instance":
        """For a `per_stream` node: make one stream's object, whose functions are then called."""
        raise NotImplementedError

    def abort(self, is_forsaken: Callable[[], bool]) -> None:
        """Nobody wants the results of a call. Called from another thread, and must not block.

        It may come late, so `is_forsaken` says whether that is true of the call now in progress.
        """

    def interrupt(self) -> None:
        """End the call in progress early, if that can be done. Called from another thread."""

    def condition(self) -> Condition:
        """Called from any thread, and must not block."""
        return Condition()

    def tear_down(self) -> Any:
        """Call the teardowns of its objects, unless that has been done. No call is running.

        An async node's stream object gives a coroutine that does so.
        """

    def close(self) -> None:
        """Free what it holds. A call that could not be interrupted may still be running."""


class Seat(NamedTuple):
    """What an instance needs in order to load."""

    node: Node
    identity: tuple[int, int, int]  # device id, instance id, instance count
    threads: int | None  # a model's share of the graph's
    services: Sequence["GraphServices"] = ()  # a UDF's, one for each function
    inner: Entrance | None = None  # of the graph that the node stands for
    copies_arguments: bool = False  # a class's constructor gets copies, for `by_value`
    outboxes: Sequence["Outbox | FarOutbox"] = ()  # as `services`; none on another machine
