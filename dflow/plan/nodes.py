"""A graph as plain data: a plan has nodes, each node a body, and some bodies a plan of their own.

A body says what its node runs. The runtime loads it once for each instance.
"""

from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from dflow.dtypes import TensorDesc
from dflow.errors import GraphError
from dflow.plan.arguments import Arguments
from dflow.plan.batches import CountBatch, TimeBatch
from dflow.plan.options import DEFAULT_DEPTH, NodeOptions
from dflow.plan.sides import Side

if TYPE_CHECKING:
    from dflow.plan.axes import ModelAxes

GRAPH_INPUT: Final = -1
DEFAULT_MAX_BYTES: Final = 512 * 2**20


class StartError(GraphError):
    """A fault that is reported only when the graph starts, as CANN reports it at the first feed.

    Until then a program may still mend it, through a setter or by writing a file.
    """


class FunctionBody(NamedTuple):
    function: Callable[..., Any]
    arguments: Arguments
    before_load: Callable[[], object] | None = None


class ClassBody(NamedTuple):
    """Constructed once for each instance. The node's functions name its methods."""

    cls: type
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    method_arguments: tuple[Arguments, ...]
    before_load: Callable[[], object] | None = None
    teardowns: tuple[str, ...] = ()  # the methods that end an object, in the order to call them


class UdfBody(NamedTuple):
    """A class in the style of `dflow.flow_func`. The node's functions name its methods."""

    construct: Callable[[], object]
    name: str
    params: Mapping[str, object]
    closures: Mapping[str, "Plan"]
    work_path: str = ""
    balance: str | None = None  # "scatter" or "gather"
    is_cpp: bool = False  # `construct` then gives the path of a library with the functions


class State(NamedTuple):
    """A model's input that is fed back from one of its outputs."""

    name: str  # of the input
    output: int  # among all the model's
    initial: Any
    axis: int | None  # along which a batch is stacked; None if it is not known


class ModelBody(NamedTuple):
    """`open` takes a number of threads and gives an object with the face of `models.Model`.

    An instance takes the `state` after the node's inputs, and gives it after the node's outputs.
    """

    open: Callable[[int | None], Any]
    arguments: Arguments | None = None
    threads: int | None = None
    weight: float = 1  # its claim on the graph's threads; 0 if it does not run on them
    converters: tuple[Callable[[Any], Any], ...] | None = None  # make arrays of lists, for batches
    gives_tensors: bool = False
    state: tuple[State, ...] = ()
    axes: "ModelAxes | None" = None  # for a DynamicBatch; None if its file has not been read


class NativeBody(NamedTuple):
    """A node of dflow.h."""

    library: str  # a path, or the name of an extension module
    symbol: str
    params: Mapping[str, object]
    is_module: bool = False


class GraphBody(NamedTuple):
    plan: "Plan"
    arguments: Arguments


class WindowBody(NamedTuple):
    size: int
    hop: int
    tail: str
    rate: float | None = None  # the time that one sample takes


class GatherBody(NamedTuple):
    keep_skips: bool = False


Body = (
    FunctionBody
    | ClassBody
    | UdfBody
    | ModelBody
    | NativeBody
    | GraphBody
    | WindowBody
    | GatherBody
)


def runs_in_c(body: Body) -> bool:
    return body.is_cpp if isinstance(body, UdfBody) else isinstance(body, NativeBody)


class Port(NamedTuple):
    """An output of `Plan.nodes[node]`, or with GRAPH_INPUT an input of the graph."""

    node: int
    number: int


class Wire(NamedTuple):
    """What feeds one input of a node."""

    source: Port
    side: Side | None = None
    batch: CountBatch | TimeBatch | None = None


class Function(NamedTuple):
    """One entry point of a node, and the node's ports that it uses."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    yields: bool = False
    stream_input: bool = False  # set for a source too: a function that has no inputs, so no queues
    choice: Callable[[Any], object] | None = None
    awaits: bool = False  # it is `async def`


class QueueAttributes(NamedTuple):
    """CANN's settings for the queues out of a node, and for those from a graph input into it."""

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
    independent_calls: bool = False
    copy_context: bool = False
    max_bytes: int | None = DEFAULT_MAX_BYTES


def state_of(node: Node) -> tuple[State, ...]:
    return node.body.state if isinstance(node.body, ModelBody) else ()


def is_async(node: Node) -> bool:
    """Whether it lives on the graph's event loop, where its instances are only places for calls."""
    return any(function.awaits for function in node.functions)


def has_teardown(node: Node) -> bool:
    return isinstance(node.body, ClassBody) and bool(node.body.teardowns)


def has_plain_function(node: Node) -> bool:
    """Whether it calls a function that belongs to no object, and so has no state to guard."""
    if not isinstance(node.body, FunctionBody):
        return False
    function = node.body.function
    while isinstance(function, partial):
        function = function.func
    return isinstance(function, FunctionType)
