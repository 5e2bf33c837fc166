"""A graph as plain data."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

from dflow.dtypes import TensorDesc
from dflow.errors import GraphError
from dflow.plan.batches import CountBatch, TimeBatch
from dflow.plan.bodies import Body
from dflow.plan.options import DEFAULT_DEPTH, NodeOptions

GRAPH_INPUT: Final = -1


class StartError(GraphError):
    """A fault that is reported only when the graph starts, as CANN reports it at the first feed.

    Until then a program may still mend it, through a setter or by writing a file.
    """


class Port(NamedTuple):
    """An output of `Plan.nodes[node]`, or with GRAPH_INPUT an input of the graph."""

    node: int
    number: int


class Latest(NamedTuple):
    default: object


class Wire(NamedTuple):
    """What feeds one input of a node."""

    source: Port
    latest: Latest | None = None
    batch: CountBatch | TimeBatch | None = None


class Function(NamedTuple):
    """One entry point of a node, and the node's ports that it uses."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    yields: bool = False
    stream_input: bool = False
    choice: Callable[[Any], object] | None = None


class QueueAttributes(NamedTuple):
    """CANN's settings for the queues into and out of a node."""

    depth: int | None = None
    overwrite: bool = False

    @property
    def size(self) -> int:
        return self.depth or DEFAULT_DEPTH


class Server(NamedTuple):
    """Another machine that a deploy file names, with its address if the NUMA config has one."""

    cluster: int
    number: int
    address: str | None = None


class Node(NamedTuple):
    name: str
    body: Body
    functions: tuple[Function, ...]
    inputs: tuple[Wire, ...]
    outputs: int
    options: NodeOptions
    queues: QueueAttributes = QueueAttributes()
    devices: tuple[int, ...] | None = None  # one instance on each, in place of `replicas`
    servers: tuple[Server | None, ...] | None = None  # of each device; None is this machine

    @property
    def instances(self) -> int:
        return len(self.devices) if self.devices else self.options.replicas


class Input(NamedTuple):
    name: str
    schema: TensorDesc | None = None


class Alignment(NamedTuple):
    cache: int
    seconds: float | None
    dropout: bool


class Plan(NamedTuple):
    name: str
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Port, ...]
    workers: int | None = None
    by_value: bool = False
    n_mapping: bool = False
    catches: bool = False
    alignment: Alignment | None = None
    dynamic_schedule: bool = False
    loads_in_parallel: bool = False
