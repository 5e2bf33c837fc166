"""What a node runs. A body describes; the runtime loads it once for each instance."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from dflow.plan.nodes import Plan


class Slot(NamedTuple):
    """Stands for a node's input among a function's arguments."""

    port: int


class Arguments(NamedTuple):
    """How a node's inputs and constants are passed to its function."""

    positional: tuple[object, ...]
    keywords: Mapping[str, object]

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of the inputs alone."""
        positional, keywords = self
        if not any(type(value) is Slot for value in keywords.values()):
            leading = next(i for i, value in enumerate(positional) if type(value) is Slot)
            if all(type(value) is Slot for value in positional[leading:]):
                if not leading and not keywords:
                    return function
                return partial(function, *positional[:leading], **keywords)

        def bound(*inputs: object) -> Any:
            return function(
                *[inputs[v.port] if type(v) is Slot else v for v in positional],
                **{k: inputs[v.port] if type(v) is Slot else v for k, v in keywords.items()},
            )

        return bound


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


class UdfBody(NamedTuple):
    """A class in the style of `dflow.flow_func`. The node's functions name its methods."""

    construct: Callable[[], object]
    name: str
    params: Mapping[str, object]
    closures: Mapping[str, "Plan"]
    work_path: str = ""
    balance: str | None = None  # "scatter" or "gather"
    is_cpp: bool = False  # `construct` then gives the path of a library with the functions


class ModelBody(NamedTuple):
    """`open` takes a number of threads and gives an object with the face of `models.Model`."""

    open: Callable[[int | None], Any]
    arguments: Arguments | None = None
    threads: int | None = None
    weight: float = 1  # its claim on the graph's threads; 0 if it does not run on them
    converters: tuple[Callable[[Any], Any], ...] | None = None  # make arrays of lists, for batches
    gives_tensors: bool = False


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


class GatherBody(NamedTuple):
    pass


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
