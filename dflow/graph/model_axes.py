"""Reads a model's batch and length axes from its ports, and from `df.model`'s `batch_axis`."""

from collections.abc import Collection, Mapping, Sequence

from dflow._suggestions import suggestion
from dflow.errors import GraphError, OptionError
from dflow.graph.notices import warn
from dflow.models.ports import Port
from dflow.models.sized_by_data import outputs_sized_by_data
from dflow.plan.arguments import Placeholder
from dflow.plan.axes import InputAxes, ModelAxes, OutputAxes
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import ModelBody
from dflow.runtime.instances.model_sources import ModelSource, file_of

Given = Mapping[str, int | None]

_LIKE_A_BATCH = "n", "b"
_LIKE_A_LENGTH = "seq", "time", "len", "frame", "step"


def read_batch_axis(node: str, source: ModelSource, given: object) -> Given:
    """`batch_axis`, checked, and with no negative axis where the rank is known."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise OptionError(f"node {node!r}: batch_axis must map names to axes, not {given!r}")
    ports = {port.name: port for port in (*source.outputs, *source.inputs)}
    axes: dict[str, int | None] = {}
    for name, axis in given.items():
        if name not in ports:
            raise GraphError(
                f"node {node!r}: batch_axis names {name!r}, which the model does not have; "
                f"{suggestion(name, list(ports))}"
            )
        shape, may_be_none = ports[name].shape, ports[name] not in source.inputs
        if axis is None and may_be_none:
            axes[name] = None
        elif type(axis) is not int:
            wanted = "an int or None" if may_be_none else "an int"
            raise OptionError(f"node {node!r}: the batch_axis of {name!r} must be {wanted}")
        elif axis < 0 if shape is None else not -len(shape) <= axis < len(shape):
            raise GraphError(f"node {node!r}: {name!r} has the shape {shape}, and no axis {axis}")
        else:
            axes[name] = axis % len(shape) if shape else axis
    return axes


def with_axes(
    node: str, body: ModelBody, source: ModelSource, given: Given, batch: DynamicBatch
) -> ModelBody:
    """The body of a node that has this batch. Warns of what the file makes doubtful."""
    assert body.arguments is not None
    wired = zip(source.inputs, body.arguments.positional, strict=True)
    ports = [port for port, value in wired if type(value) is Placeholder]
    state = tuple(each._replace(axis=given.get(each.name, each.axis)) for each in body.state)
    for each in state:
        if each.axis is not None and each.initial.shape[each.axis : each.axis + 1] != (1,):
            raise GraphError(
                f"state {each.name!r} starts with the shape {each.initial.shape}, but must have "
                f"size 1 on its batch axis, {each.axis}; correct batch_axis or initial_state"
            )
    inputs = [port for port in ports if all(port.name != each.name for each in state)]
    fed_back = {each.output for each in state}
    outputs = [port for index, port in enumerate(source.outputs) if index not in fed_back]
    given = {each.name: each.axis for each in state if each.axis is not None} | dict(given)
    reader = _Reader(ports, given, batch)
    ins = tuple(map(reader.input_axes, inputs))
    outs = tuple(reader.output_axes(port, ins) for port in outputs)

    runs_alone = any(each.batch is None for each in outs)
    if not runs_alone and batch.max_size > 1:
        problem = _why_alone(source, inputs, ins, outputs, given, batch)
        runs_alone = problem is not None
        if problem:
            warn(f"node {node!r} runs each message alone, since {problem}")
        elif doubtful := next(filter(reader.is_doubtful, inputs), None):
            warn(
                f"node {node!r} stacks its batch on axis 0 of {doubtful.name!r}, but in the shape "
                f"{doubtful.shape} it could be another; say which with batch_axis"
            )
    is_open = all(
        port.shape is None or each.batch in _dynamic(port)
        for port, each in zip(inputs, ins, strict=True)
    )
    has_noise = source.dynamically_quantized
    axes = ModelAxes(ins, outs, reader.has_guessed, runs_alone, has_noise, is_open)
    return body._replace(state=state, axes=axes)


class _Reader:
    """Finds each port's axes, once it has settled from the inputs what the batch is called."""

    def __init__(self, inputs: Sequence[Port], given: Given, batch: DynamicBatch) -> None:
        self._given, self._size, self._pads = given, batch.max_size, batch.pad is not None
        self._name = _batch_name(inputs, given)
        self._is_dynamic = any(map(self._shows_dynamic_batch, inputs))
        self.has_guessed = False

    def _shows_dynamic_batch(self, port: Port) -> bool:
        axis = self._given.get(port.name)
        if axis is not None or 0 in _dynamic(port):
            return (axis or 0) in _dynamic(port)
        is_named = self._name is not None and "batch" in self._name.lower()
        return is_named or not (port.shape is None or port.shape[:1] in ((), (1,), (self._size,)))

    def is_doubtful(self, port: Port) -> bool:
        """Whether it may have either a fixed batch and a length, or a dynamic batch further in."""
        if self._is_dynamic or self._pads or port.name in self._given or not port.shape:
            return False
        names = [_name_of(port.shape[axis]) or "" for axis in _dynamic(port)]
        return port.shape[0] == self._size and not all(map(_is_like_a_length, names))

    def input_axes(self, port: Port) -> InputAxes:
        batch = self._batch_axis(port, ())
        if port.shape is None:
            return InputAxes(port.name, batch)
        sizes = _without(port.shape, batch)
        free = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
        length = free[0] if len(free) == 1 or 0 in free else -1
        name = _name_of(sizes[length]) if length >= 0 else None
        leads_with_one = port.shape[:1] == (1,) and port.name not in self._given
        return InputAxes(port.name, batch, length, name, leads_with_one)

    def output_axes(self, port: Port, inputs: Sequence[InputAxes]) -> OutputAxes:
        if self._given.get(port.name, 0) is None:
            return OutputAxes(port.name, None)
        batch = self._batch_axis(port, {each.length_name for each in inputs} - {None})
        return OutputAxes(port.name, batch, port.shape and _without(port.shape, batch))

    def _batch_axis(self, port: Port, lengths: Collection[str | None]) -> int:
        if (axis := self._given.get(port.name)) is not None:
            return axis
        shape, dynamic = port.shape or (), _dynamic(port)
        if self._is_dynamic and self._name is not None and shape.count(self._name) == 1:
            is_plain = len(dynamic) == 1 and self._name.lower() in _LIKE_A_BATCH
            self.has_guessed |= not (is_plain or "batch" in self._name.lower())
            return shape.index(self._name)
        self.has_guessed = True
        if self._is_dynamic:
            return next((axis for axis in dynamic if shape[axis] not in lengths), 0)
        return 0


def _batch_name(inputs: Sequence[Port], given: Given) -> str | None:
    """The name of an axis that was given, or else the likeliest of those that all inputs have."""
    for port in inputs:
        axis = given.get(port.name)
        if axis is not None and port.shape and (name := _name_of(port.shape[axis])):
            return name
    names = [list(filter(None, map(_name_of, port.shape or ()))) for port in inputs]
    for name in (name for own in names for name in own):
        if "batch" in name.lower():
            return name
    batched = [(port, own) for port, own in zip(inputs, names, strict=True) if _dynamic(port)]
    if not batched:
        return None
    first, candidates = batched[0]
    assert first.shape is not None
    if len(batched) == 1 and not _name_of(first.shape[_dynamic(first)[0]]):
        return None  # a name further in is that of a length
    common = [name for name in candidates if all(name in own for _, own in batched)]
    if common and _is_like_a_length(common[0]):
        common = [name for name in common if name.lower() in _LIKE_A_BATCH] or common
    leads = any(port.shape and common and port.shape[0] == common[0] for port, _ in batched)
    if common and not leads and _is_like_a_length(common[0]):
        return None
    return common[0] if common else None


def _why_alone(
    source: ModelSource,
    inputs: Sequence[Port],
    axes: Sequence[InputAxes],
    outputs: Sequence[Port],
    given: Given,
    batch: DynamicBatch,
) -> str | None:
    for port, each in zip(inputs, axes, strict=True):
        size = None if port.shape is None else port.shape[each.batch : each.batch + 1]
        if size in ((), (1,)) and not batch.fill:
            return (
                f"input {port.name!r} has the shape {port.shape}, with no room for a batch; export "
                "the model with a dynamic batch axis, or give batch_axis or a constant for it"
            )
    open_outputs = [port.name for port in outputs if port.name not in given]
    file = file_of(source) if open_outputs else None
    for index in [] if file is None else outputs_sized_by_data(file):
        if (name := source.outputs[index].name) in open_outputs:
            return (
                f"the size of output {name!r} depends on the data, as a list of findings does; "
                f"give batch_axis={{{name!r}: None}} to get all of it for each message, or its "
                "batch axis if it has one"
            )
    return None


def _dynamic(port: Port) -> list[int]:
    return [axis for axis, size in enumerate(port.shape or ()) if not isinstance(size, int)]


def _name_of(size: int | str | None) -> str | None:
    return size if isinstance(size, str) and size != "?" else None


def _is_like_a_length(name: str) -> bool:
    return name.lower() in ("t", "l", "s") or any(word in name.lower() for word in _LIKE_A_LENGTH)


def _without(shape: tuple[int | str | None, ...], axis: int) -> tuple[int | str | None, ...]:
    return shape[:axis] + shape[axis + 1 :]
