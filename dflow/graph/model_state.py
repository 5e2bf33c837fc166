"""Reads `df.model`'s `state` and `initial_state`, and checks them against the model's ports."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflow._suggestions import suggestion
from dflow.errors import GraphError, OptionError
from dflow.models.ports import Port, as_input
from dflow.plan.nodes import State


def read_state(
    node: str, inputs: Sequence[Port], outputs: Sequence[Port], pairs: object, initial: object
) -> tuple[State, ...]:
    pairs, initial = {} if pairs is None else pairs, {} if initial is None else initial
    try:
        if not isinstance(pairs, Mapping):
            raise OptionError(f"state must map names of inputs to names of outputs, not {pairs!r}")
        if not isinstance(initial, Mapping):
            raise OptionError("initial_state must map the names of state inputs to arrays")
        for name in initial:
            if name not in pairs:
                raise GraphError(f"initial_state has {name!r}, which is not a key of state")
        plain = [port for port in inputs if port.name not in pairs]
        batch_names = {port.shape[0] for port in plain if port.shape}
        state = []
        for name, output_name in pairs.items():
            port, output = _find("input", name, inputs), _find("output", output_name, outputs)
            _check_pair(port, output)
            array = _zeros(port) if name not in initial else _fitted(port, initial[name])
            array.flags.writeable = False  # every stream starts from it
            state.append(State(name, outputs.index(output), array, _axis(port, array, batch_names)))
        if state and (not plain or len({each.output for each in state}) == len(outputs)):
            raise GraphError(f"state leaves the model with no {'output' if plain else 'input'}")
    except GraphError as error:
        raise type(error)(f"node {node!r}: {error.message}") from None
    return tuple(state)


def check_batchable(state: Sequence[State], inputs: Sequence[Port]) -> None:
    for each in state:
        if each.axis is not None:
            continue
        port = _find("input", each.name, inputs)
        if port.shape is not None and not _dynamic_axes(port):
            raise GraphError(
                f"state {each.name!r} has the fixed shape {port.shape}, and so no axis to stack a "
                "batch on; export the model with a dynamic batch axis, or drop the batch"
            )
        raise GraphError(
            f"the batch axis of state {each.name!r} is ambiguous, in the shape {port.shape} that "
            f"starts as {each.initial.shape}; give an initial_state in which, of the dynamic axes, "
            "only that one has size 1"
        )


def _find(side: str, name: object, ports: Sequence[Port]) -> Port:
    for port in ports:
        if port.name == name:
            return port
    advice = suggestion(name, [port.name for port in ports])
    raise GraphError(f"state names the {side} {name!r}, which the model does not have; {advice}")


def _check_pair(port: Port, output: Port) -> None:
    pair = f"state input {port.name!r} and its output {output.name!r}"
    if port.dtype == object or output.dtype == object:
        raise GraphError(f"{pair} must be tensors of numbers")
    if port.dtype != output.dtype:
        raise GraphError(f"{pair} differ in dtype: {port.dtype} and {output.dtype}")
    if not _agree(port.shape, output.shape):
        raise GraphError(f"{pair} differ in shape: {port.shape} and {output.shape}")


def _agree(shape: Sequence[object] | None, other: Sequence[object] | None) -> bool:
    if shape is None or other is None:
        return True
    return len(shape) == len(other) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(shape, other, strict=True)
    )


def _dynamic_axes(port: Port) -> list[int]:
    return [axis for axis, size in enumerate(port.shape or ()) if not isinstance(size, int)]


def _zeros(port: Port) -> NDArray[Any]:
    if port.shape is None or len(_dynamic_axes(port)) > 1:
        raise GraphError(
            f"state {port.name!r} has the shape {port.shape}, in which the sizes and the batch "
            f"axis are ambiguous; give initial_state={{{port.name!r}: array}}, with size 1 there"
        )
    return np.zeros([size if isinstance(size, int) else 1 for size in port.shape], port.dtype)


def _fitted(port: Port, value: Any) -> NDArray[Any]:
    """A copy. One that lacks only the port's one dynamic axis gains it."""
    array, dynamic = (
        np.array(as_input("initial_state", port, value), order="C"),
        _dynamic_axes(port),
    )
    if port.shape and len(dynamic) == 1 and array.ndim == len(port.shape) - 1:
        array = np.expand_dims(array, dynamic[0])
    if not _agree(port.shape, array.shape):
        raise GraphError(
            f"the initial state of {port.name!r} has shape {np.shape(value)}, but the model takes "
            f"{port.shape}"
        )
    return array


def _axis(port: Port, initial: NDArray[Any], batch_names: set[int | str | None]) -> int | None:
    """The one dynamic axis of size 1, or of those the one that is named as the inputs' first is."""
    shape = (None,) * initial.ndim if port.shape is None else port.shape
    axes = [
        i for i, size in enumerate(shape) if not isinstance(size, int) and initial.shape[i] == 1
    ]
    if len(axes) > 1:
        axes = [i for i in axes if shape[i] is not None and shape[i] in batch_names]
    return axes[0] if len(axes) == 1 else None
