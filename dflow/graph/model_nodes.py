"""`df.model`: an ONNX model, or a graph compiled for the simulated device, as a node."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from dflow._suggestions import suggestion
from dflow.errors import GraphError, OptionError
from dflow.graph.definition import warn
from dflow.graph.nodes import FlowNode, ReadyPoint
from dflow.graph.signatures import find_ports
from dflow.plan.arguments import Placeholder
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import Body, Function, ModelBody
from dflow.plan.options import NodeOptions

if TYPE_CHECKING:
    from os import PathLike

    from typing_extensions import Unpack

    from dflow.device import CompiledGraph, Context
    from dflow.plan.options import OptionKeywords


def model(
    source: "str | PathLike[str] | bytes | CompiledGraph",
    *,
    device: "Literal['cpu', 'npu'] | Context | None" = None,
    threads: int | None = None,
    fallback: Literal["cpu"] | None = None,
    **options: "Unpack[OptionKeywords]",
) -> "FlowModel":
    """An ONNX file, its bytes, or a CompiledGraph, which takes and gives ndarrays.

    Call the result with ports, by position or input name, to add a node, or with values to run
    it at once. `threads` defaults to its share of the CPUs among the graph's models. `device` runs
    it on a simulated NPU; with `fallback="cpu"` it carries on when that is lost. Raises GraphError
    for a file that cannot be used.
    """
    return FlowModel(source, device, threads, fallback, options)


class FlowModel:
    """What `model` gives. `inputs` and `outputs` are records with `name`, `dtype` and `shape`."""

    def __init__(
        self,
        source: Any,
        device: Any,
        threads: int | None,
        fallback: str | None,
        options: Mapping[str, object],
    ) -> None:
        from dflow.runtime.instances.model_sources import model_source

        self._source = model_source(source, device, threads, fallback, options.get("name"))
        self._name = self._source.name
        self._options = NodeOptions().updated(
            self._name, options, ("device", "threads", "fallback")
        )
        self._threads = threads
        self._lock = threading.Lock()
        self._direct: Any = None
        self.inputs, self.outputs = self._source.inputs, self._source.outputs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """With ports, one port for each output; with values, the results. Several are a tuple."""
        values = self._in_order(args, kwargs)
        ports, arguments = find_ports(self._name, values, {})
        if not ports:
            with self._lock:
                self._direct = self._direct or self._source.open(self._threads)
            results = self._direct.run(*values)
            return results[0] if len(results) == 1 else tuple(results)
        from dflow.models.ports import as_input

        wired = zip(self.inputs, arguments.positional, strict=True)
        converters: list[Callable[[Any], Any]] = [
            partial(as_input, self._name, port)
            for port, value in wired
            if type(value) is Placeholder
        ]
        body = ModelBody(
            self._source.open, arguments, self._threads, self._source.weight, tuple(converters)
        )
        function = Function("run", tuple(range(len(ports))), tuple(range(len(self.outputs))))
        point = _ModelPoint(self._name, body, [function])
        point.source = self._source
        return FlowNode._holding(point, len(ports), len(self.outputs), self._options)(*ports)

    def _in_order(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
        names = [port.name for port in self.inputs]
        for name in kwargs:
            if name not in names:
                raise OptionError(
                    f"node {self._name!r} has no input {name!r}; {suggestion(name, names)}"
                )
        rest = names[len(args) :]
        if len(args) > len(names) or set(kwargs) != set(rest):
            missing = [name for name in rest if name not in kwargs]
            raise OptionError(
                f"node {self._name!r} takes {len(names)} input(s), {', '.join(map(repr, names))}, "
                f"but was given {len(args) + len(kwargs)}; give each once"
                + (f", {missing[0]!r} too" if missing else "")
            )
        return [*args, *(kwargs[name] for name in rest)]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_direct": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __repr__(self) -> str:
        return f"<model {self._name!r}>"


class _ModelPoint(ReadyPoint):
    source: Any
    _warned = False

    def _describe(self, node: FlowNode) -> tuple[Body, tuple[Function, ...]]:
        options = node._options
        if self.source.is_local and options.run_on in ("process", "ray"):
            raise GraphError(
                f"a device context cannot leave its process, so run_on={options.run_on!r} cannot "
                'work; give device="npu" instead, and each worker makes its own'
            )
        batched = isinstance(options.batch, DynamicBatch) and options.batch.max_size > 1
        if batched and self.source.dynamically_quantized and not self._warned:
            self._warned = True
            warn(
                f"node {node.name!r} batches a model that quantizes dynamically, so each result "
                "depends on its neighbours in the batch; for repeatable results use the float or "
                "a statically quantized model, or no batch"
            )
        return super()._describe(node)
