"""Inputs for a model when there are no samples: enough to place and time it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dflow._suggestions import best_guess
from dflow.device.whole_model.branches import deciding_inputs
from dflow.device.whole_model.loads import Shapes
from dflow.device.whole_model.network import Network
from dflow.device.whole_model.tracing import Tracer
from dflow.errors import GraphError
from dflow.models.ports import Port, check_shape

#: For the side of a picture and the length of a sequence, in the order in which they are tried.
#: Readers of text take a height of 48 or 32.
_GUESSES = ((224, 128), (256, 512), (48, 64), (32, 32), (1, 1))
_MOST_VALUES = 2**28


class MadeUp(NamedTuple):
    samples: list[dict[str, Any]]
    guessed: list[str]  # the inputs whose shapes are guesses
    sized: list[str]  # those of them in which more than the batch is a guess
    is_least: bool  # the model refused every likely size, so those axes are 1
    choices: dict[str, Any]  # the values of the single numbers that choose a branch


def parse_shapes(texts: Iterable[str], ports: Sequence[Port]) -> dict[str, tuple[int, ...]]:
    """From texts such as "image=1,3,320,320". The name of a model's only input may be left out."""
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        name = name or (ports[0].name if len(ports) == 1 else "")
        if not name or not re.fullmatch(r"\[?\s*[1-9]\d*(\s*[,x×]\s*[1-9]\d*)*\s*\]?", sizes):
            raise ValueError(f"a shape is written as NAME=1,3,320,320, with no 0, not {text!r}")
        if name in shapes:
            raise ValueError(f"the input {name!r} has two shapes; give one")
        shapes[name] = tuple(map(int, re.findall(r"\d+", sizes)))
    check_shapes(shapes, ports)
    return shapes


def check_shapes(shapes: Shapes, ports: Sequence[Port]) -> None:
    by_name = {port.name: port for port in ports}
    for name, shape in shapes.items():
        if name not in by_name:
            raise ValueError(f"the model has no input {name!r}; {best_guess(name, by_name)}")
        try:
            check_shape("the model", by_name[name], tuple(shape))
        except GraphError:
            raise ValueError(
                f"the input {name!r} has the axes {list(by_name[name].shape or ())}, which "
                f"{list(shape)} does not fit"
            ) from None
        if np.prod(shape, dtype=float) > _MOST_VALUES:
            raise ValueError(f"{list(shape)} has more than the limit of {_MOST_VALUES:,} values")


def make_up(network: Network, shapes: Shapes, count: int) -> MadeUp:
    """Floats are normal, and integers 0 or 1, which suits indices and masks alike.

    Raises ValueError for an input that cannot be made up, or if the model takes no guess.
    """
    rng = np.random.default_rng(0)
    for port in network.inputs:
        if port.dtype == object or (port.shape is None and port.name not in shapes):
            raise ValueError(f"input {port.name!r} cannot be made up")
    choices = _choices(network)

    def values(port: Port, shape: Sequence[int]) -> Any:
        if port.name in choices:
            return np.full(shape, choices[port.name], port.dtype)
        drawn = rng.normal(size=shape) if port.dtype.kind == "f" else rng.integers(2, size=shape)
        return np.asarray(drawn, port.dtype)

    tracer, failures = None, []
    for guess in _GUESSES:
        full, guessed, sized = _completed(network.inputs, shapes, *guess)
        samples = [{p.name: values(p, full[p.name]) for p in network.inputs} for _ in range(count)]
        try:
            if guessed:
                tracer = tracer or Tracer(network)
                tracer.shapes(samples[0])
        except GraphError as error:
            failures.append(f"the guessed shapes {full} do not suit the model: {error}")
        else:
            return MadeUp(samples, guessed, sized, guess == _GUESSES[-1], choices)
    raise ValueError(failures[0])


def _completed(
    ports: Sequence[Port], given: Shapes, side: int, length: int
) -> tuple[dict[str, tuple[int, ...]], list[str], list[str]]:
    """Every input's shape, and `MadeUp`'s two lists. Axes of one name have one size."""
    named = {
        axis: size
        for port in ports
        for axis, size in zip(port.shape or (), given.get(port.name, ()), strict=False)
        if isinstance(axis, str) and axis != "?"
    }
    batches = {port.shape[0] for port in ports if port.shape and isinstance(port.shape[0], str)}
    shapes, guessed, sized = dict(given), [], []
    for port in ports:
        axes = port.shape or ()
        if port.name in given:
            continue
        if any(not isinstance(axis, int) and axis not in named for axis in axes):
            guessed.append(port.name)
        sizes = []
        for index, axis in enumerate(axes):
            # A recurrent state has its layers first, and then the batch.
            is_batch = index == 0 or axis in batches - {"?"}
            is_batch |= index == 1 and len(axes) == 3 and isinstance(axes[0], int) and axes[0] > 1
            if not (is_batch or isinstance(axis, int) or axis in named or port.name in sized):
                sized.append(port.name)
            guess = 1 if is_batch else side if len(axes) == 4 else length
            sizes.append(axis if isinstance(axis, int) else named.get(axis or "", guess))
        shapes[port.name] = tuple(sizes)
    return shapes, guessed, sized


def _choices(network: Network) -> dict[str, Any]:
    """A number that chooses a branch gets the value that it is compared with, as a sample rate."""
    single = (p.name for p in network.inputs if p.shape in ((), (1,)) and p.dtype.kind in "biu")
    return {
        name: next(
            (
                network.array(other).flat[0].item()
                for node in network.consumers[name]
                if node.op_type == "Equal"
                for other in node.input
                if other in network.constants
            ),
            1,
        )
        for name in deciding_inputs(network.nodes, single)
    }
