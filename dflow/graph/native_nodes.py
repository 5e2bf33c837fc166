"""`df.native`: a node that is written in C, against dflow.h."""

import copy
import os
import threading
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from dflow.errors import GraphError, OptionError
from dflow.graph.nodes import FlowNode, ReadyPoint
from dflow.graph.signatures import find_ports
from dflow.plan.batches import check_count
from dflow.plan.nodes import Function, NativeBody
from dflow.plan.options import NodeOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dflow._core.native import NativeFunction
    from dflow.plan.options import OptionKeywords

MAX_PORTS = 1024


def get_include() -> str:
    """The folder that holds `dflow.h`, and `dflow_node.pxd` for Cython."""
    return os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "include")


def native(
    library: "str | os.PathLike[str] | ModuleType",
    symbol: str,
    *,
    inputs: int = 1,
    outputs: int = 1,
    params: Mapping[str, object] | None = None,
    **options: "Unpack[OptionKeywords]",
) -> "FlowNative":
    """The node that a shared library, or an extension module, exports as `symbol`.

    Call the result with ports to add a node, which runs without the GIL, or with values to run it
    at once. The library is loaded now, and is trusted like any other code in the process. Raises
    GraphError for a missing library or symbol, or another version of the interface.
    """
    return FlowNative(library, symbol, inputs, outputs, {} if params is None else params, options)


class FlowNative:
    """What `native` gives."""

    def __init__(
        self,
        library: Any,
        symbol: str,
        inputs: int,
        outputs: int,
        params: Mapping[str, object],
        options: Mapping[str, object],
    ) -> None:
        from dflow._core.native import Params, emits_many
        from dflow.runtime.instances.native import locate

        if not (isinstance(symbol, str) and symbol.isidentifier() and symbol.isascii()):
            raise OptionError(f"symbol must be the name that DFLOW_NODE defines, not {symbol!r}")
        self._options = NodeOptions().updated(symbol, options, ("inputs", "outputs", "params"))
        self._name = self._options.name or symbol
        try:
            self.inputs = check_count("inputs", inputs, 1, MAX_PORTS)
            self.outputs = check_count("outputs", outputs, 1, MAX_PORTS)
            if not isinstance(params, Mapping):
                raise OptionError(f"params must be a dict, not {params!r}")
            Params(params)
            is_module = isinstance(library, ModuleType)
            where = library.__name__ if is_module else _path_of(library)
            self._body = NativeBody(where, symbol, copy.deepcopy(dict(params)), is_module)
            self._emits_many = emits_many(locate(self._body))
        except GraphError as error:
            raise type(error)(f"node {self._name!r}: {error.message}") from error.__cause__
        self._lock = threading.Lock()
        self._direct: NativeFunction | None = None

    def __call__(self, *inputs: Any) -> Any:
        """With ports, one port for each output; with values, the results. Several are a tuple.

        Called with values, a node that emits many gives an iterator over its results.
        """
        ports, _ = find_ports(self._name, inputs, {})
        if len(inputs) != self.inputs:
            raise OptionError(
                f"node {self._name!r} takes {self.inputs} input(s) but was given {len(inputs)}; "
                "give one for each, or change `inputs`"
            )
        if not ports:
            return self._run(inputs)
        if len(ports) < len(inputs):
            raise GraphError(
                f"node {self._name!r} was given both ports and values; give constants in `params`"
            )
        return self._add(ReadyPoint(self._name, self._body, [self._function()]))(*ports)

    def _function(self) -> Function:
        inputs, outputs = tuple(range(self.inputs)), tuple(range(self.outputs))
        return Function(self._body.symbol, inputs, outputs, yields=self._emits_many)

    def _add(self, point: ReadyPoint) -> FlowNode:
        return FlowNode._holding(point, self.inputs, self.outputs, self._options)

    def _run(self, values: tuple[object, ...]) -> Any:
        from dflow._core.native import NativeFunction
        from dflow.runtime.instances.native import instantiate

        with self._lock:
            if self._direct is None:
                ports = self.inputs, self.outputs
                instance = instantiate(self._body, self._name, ports, (0, 0, 1))
                self._direct = NativeFunction(instance, 0, False)
            return self._direct(*values)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_direct": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __repr__(self) -> str:
        return f"<native {self._name!r}>"


def _path_of(library: object) -> str:
    """An absolute path, so that it holds in another process; or a name for the system to find."""
    if not isinstance(library, str | bytes | os.PathLike) or not os.fspath(library):
        raise OptionError(f"library must be a path or an extension module, not {library!r}")
    path = os.fsdecode(library)
    is_name = not isinstance(library, os.PathLike) and os.sep not in path
    return path if is_name and not os.path.exists(path) else os.path.abspath(path)
