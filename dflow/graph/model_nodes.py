"""`df.model`: an ONNX or LiteRT model, or a graph compiled for the simulated device, as a node."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from dflow._suggestions import suggestion
from dflow.errors import GraphError, OptionError
from dflow.graph.nodes import FlowNode, ReadyPoint
from dflow.graph.notices import warn
from dflow.graph.signatures import find_ports
from dflow.plan.arguments import Arguments, Placeholder
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import Body, Function, ModelBody, State
from dflow.plan.options import NodeOptions

if TYPE_CHECKING:
    from os import PathLike

    from typing_extensions import Unpack

    from dflow.device import CompiledGraph, Context
    from dflow.models.settings import Providers
    from dflow.plan.options import OptionKeywords

_OWN_OPTIONS = (
    "device", "threads", "fallback", "batch_axis", "state", "initial_state", "providers",
    "session_options",
)  # fmt: skip


def model(
    source: "str | PathLike[str] | bytes | CompiledGraph",
    *,
    device: "Literal['cpu', 'npu'] | Context | None" = None,
    threads: int | None = None,
    fallback: Literal["cpu"] | None = None,
    batch_axis: Mapping[str, int | None] | None = None,
    state: Mapping[str, str] | None = None,
    initial_state: Mapping[str, Any] | None = None,
    providers: "Providers | None" = None,
    session_options: Mapping[str, Any] | None = None,
    **options: "Unpack[OptionKeywords]",
) -> "FlowModel":
    """An ONNX or LiteRT file, its bytes, or a CompiledGraph, which takes and gives ndarrays.

    Call the result with ports, by position or input name, to add a node, or with values to run
    it at once. `threads` defaults to its share of the CPUs among the graph's models. `device` runs
    it on a simulated NPU; with `fallback="cpu"` it carries on when that is lost.

    `providers` lists ONNX Runtime's providers or LiteRT's delegates, each as a name or as
    `(name, options)`; the start fails unless the first is in use. `session_options` is a dict.

    `batch_axis` gives, by name, the axis on which a DynamicBatch lies in each port for which the
    file leaves that open. None is for an output that has none, and has each message run alone.

    `state` maps inputs to the outputs that are fed back to them, for each stream. Those ports leave
    the node, and start as zeros, or as `initial_state` has them by input. Raises GraphError for a
    file or a state that cannot be used.
    """
    from dflow.graph.model_axes import read_batch_axis

    made = FlowModel(
        source, device, threads, fallback, options, state, initial_state, providers, session_options
    )
    made._batch_axis = read_batch_axis(made._name, made._source, batch_axis)
    return made


class FlowModel:
    """What `model` gives. `inputs` and `outputs` are records with `name`, `dtype` and `shape`."""

    _state: tuple[State, ...] = ()  # a stored pickle may lack it
    _batch_axis: Mapping[str, int | None] | None = None

    def __init__(
        self,
        source: Any,
        device: Any,
        threads: int | None,
        fallback: str | None,
        options: Mapping[str, object],
        state: Mapping[str, str] | None = None,
        initial_state: Mapping[str, Any] | None = None,
        providers: "Providers | None" = None,
        session_options: Mapping[str, Any] | None = None,
    ) -> None:
        from dflow.graph.model_state import read_state
        from dflow.runtime.instances.model_sources import model_source

        self._source = model_source(
            source, device, threads, fallback, options.get("name"), providers, session_options
        )
        self._name = self._source.name
        self._options = NodeOptions().updated(self._name, options, _OWN_OPTIONS)
        self._threads = _fixed_threads(self._name, threads, self._source.settings.session_options)
        self._lock = threading.Lock()
        self._direct: Any = None
        inputs, outputs = self._source.inputs, self._source.outputs
        self._state = read_state(self._name, inputs, outputs, state, initial_state)
        names, fed_back = [each.name for each in self._state], {each.output for each in self._state}
        self.inputs = tuple(port for port in inputs if port.name not in names)
        self.outputs = tuple(port for i, port in enumerate(outputs) if i not in fed_back)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """With ports, one port for each output; with values, the results. Several are a tuple."""
        values = self._in_order(args, kwargs)
        ports, arguments = find_ports(self._name, values, {})
        if not ports and self._state:
            raise GraphError(
                f"model {self._name!r} keeps its state for each stream, so it runs only as a node; "
                "call it with ports, or make one without state= to run at once"
            )
        if not ports:
            with self._lock:
                self._direct = self._direct or self._source.opener()(self._threads)
            results = self._direct.run(*values)
            return results[0] if len(results) == 1 else tuple(results)
        from dflow.models.ports import as_input

        wired = zip(self.inputs, arguments.positional, strict=True)
        converters: list[Callable[[Any], Any]] = [
            partial(as_input, self._name, port)
            for port, value in wired
            if type(value) is Placeholder
        ]
        by_name = dict(zip((port.name for port in self.inputs), arguments.positional, strict=True))
        by_name |= {each.name: Placeholder(len(ports) + i) for i, each in enumerate(self._state)}
        body = ModelBody(
            self._source.open,
            Arguments(tuple(by_name[port.name] for port in self._source.inputs), {}),
            self._threads,
            self._source.weight,
            tuple(converters),
            state=self._state,
        )
        function = Function("run", tuple(range(len(ports))), tuple(range(len(self.outputs))))
        point = _ModelPoint(self._name, body, [function])
        point.source, point.batch_axis = self._source, self._batch_axis
        return FlowNode._holding(point, len(ports), len(self.outputs), self._options)(*ports)

    def _in_order(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
        names = [port.name for port in self.inputs]
        for name in kwargs:
            if any(name == each.name for each in self._state):
                raise OptionError(
                    f"node {self._name!r} feeds {name!r} back by itself; leave it out"
                )
            if name not in names:
                raise OptionError(
                    f"node {self._name!r} has no input {name!r}; {suggestion(name, names)}"
                )
        rest = names[len(args) :]
        optional = [port.name for port in self.inputs if port.optional]
        missing = [name for name in rest if name not in kwargs and name not in optional]
        if len(args) > len(names) or missing or not kwargs.keys() <= set(rest):
            raise OptionError(
                f"node {self._name!r} takes {len(names)} input(s), {', '.join(map(repr, names))}, "
                f"but was given {len(args) + len(kwargs)}; give each once"
                + (f", {missing[0]!r} too" if missing else "")
            )
        return [*args, *(kwargs.get(name) for name in rest)]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_direct": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __repr__(self) -> str:
        return f"<model {self._name!r}>"


class _ModelPoint(ReadyPoint):
    source: Any
    batch_axis: Mapping[str, int | None] | None = None
    _warned = False

    def _describe(self, node: FlowNode) -> tuple[Body, tuple[Function, ...]]:
        options = node._options
        if self.source.is_local and options.run_on in ("process", "ray"):
            raise GraphError(
                f"a device context cannot leave its process, so run_on={options.run_on!r} cannot "
                'work; give device="npu" instead, and each worker makes its own'
            )
        if isinstance(options.batch, DynamicBatch):
            from dflow.graph.model_axes import with_axes
            from dflow.graph.model_state import check_batchable

            assert isinstance(self._body, ModelBody)
            given = self.batch_axis or {}
            self._body = with_axes(node.name, self._body, self.source, given, options.batch)
            check_batchable(self._body.state, self.source.inputs)
        batched = isinstance(options.batch, DynamicBatch) and options.batch.max_size > 1
        if batched and self.source.dynamically_quantized and not self._warned:
            self._warned = True
            warn(
                f"node {node.name!r} batches a model that quantizes dynamically, so each result "
                "depends on its neighbours in the batch; for repeatable results use the float or "
                "a statically quantized model, or no batch"
            )
        body, functions = super()._describe(node)
        assert isinstance(body, ModelBody)
        return body._replace(open=self.source.opener(options.replicas)), functions


def _fixed_threads(node: str, threads: int | None, options: Mapping[str, Any]) -> int | None:
    """The library's own word for `threads` counts in the graph's budget too."""
    for key in ("intra_op_num_threads", "num_threads"):
        if key in options and threads is not None:
            raise OptionError(f"node {node!r} has both threads and {key}; give only one")
        if type(options.get(key)) is int and options[key] > 0:
            return int(options[key])
    return threads
