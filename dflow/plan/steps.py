"""The steps that a plan is lowered to, as plain data. The runtime makes a stage of each."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import UnionType
from typing import Literal, NamedTuple

from dflow.plan.batches import CountBatch, TimeBatch
from dflow.plan.nodes import Function, Node, WindowBody
from dflow.plan.sides import Side

Kind = Literal[
    "source",
    "join",
    "call",
    "batch",
    "stream_input",
    "absorb",
    "gather",
    "merge",
    "teardown",
    "sink",
]


class Outlet(NamedTuple):
    """One output of a step, and what is known of the messages on it."""

    step: "Step"
    port: int
    root: int | None  # the graph input whose transactions it carries, if gather could follow them
    scope: Hashable = None  # outlets of one scope carry the same items, one for one
    rate: tuple[str, ...] = ()  # what upstream is known to change the number of messages
    several: str | None = None  # the node because of which a transaction may have several results
    leftovers: str | None = None  # the node whose timer or flush may send what no input started
    lags: bool = False  # a marker that has no position may come before values of earlier times


@dataclass(eq=False)
class Step:
    kind: Kind
    inputs: list[Outlet]
    outputs: int
    node: Node | None = None
    function: Function | None = None
    absorber: WindowBody | CountBatch | TimeBatch | None = None
    rate: Literal["same", "loose", "yields", "absorbs"] = "same"
    depth: int = 0
    ahead: int = 0  # how many results may wait for their turn
    on_full: str | None = None
    sides: dict[int, Side] = field(default_factory=dict)  # by input of a join
    by_arrival: bool = False  # a join of inputs that do not come one for one
    is_one_for_one: bool = True  # a transaction has one result here, unless it is skipped

    # What `lower` works out from the whole graph.
    consumers: list[list[tuple["Step", int]]] = field(default_factory=list)  # by output
    reaches: set[int] = field(default_factory=set)  # the graph's outputs that it holds up
    aside: bool = False  # only side inputs need it
    unawaited: bool = False  # only `latest` does, so it may drop, and is not told of the end
    in_order: bool = False  # markers must not overtake values
    keeps_boundaries: bool = False  # nor must those with EOS or SEG, which a window needs
    gathered: bool = False
    is_endless: bool = False  # only functions with no inputs feed it, so no stream's end comes
    is_last: bool = False  # it feeds only outputs and gathers, so no node needs its calls in order
    feeds_only_outputs: bool = False
    has_rivals: bool = False  # a generator whose results may wait for those of another

    @property
    def name(self) -> str:
        return self.node.name if self.node else ""

    def ports_with(self, kind: type | UnionType) -> list[int]:
        """Its side inputs of that kind."""
        return [port for port, side in self.sides.items() if isinstance(side, kind)]


class Inlet(NamedTuple):
    """Inputs of the graph that are paired with each other, and meet no others but as sides."""

    ports: tuple[int, ...]
    is_side: bool  # what they are sent gives no result
    is_timed: bool  # some node pairs them by time


class Layout(NamedTuple):
    """The steps in topological order, from the source to the sink."""

    steps: list[Step]
    capacity: int  # how many transactions fill all the queues
    slack: int  # how many more may have finished behind a slow one
    several: str | None  # why a transaction might not have exactly one outcome per output
    inlets: tuple[Inlet, ...]
    no_calls: str | None  # why it cannot serve single calls, even if each would have one result
    no_streams: str | None  # why it cannot serve `graph.stream()`
    keeps_data: bool  # between transactions
    serves_one_map: bool  # some node cannot keep streams apart
    n_mapping: bool
    needs_its_depths: bool  # with shorter queues, some node might wait for ever
    warnings: list[str]
    only_fed: str | None = None  # why it serves only `feed` and `fetch`
