"""Checks the samples that calibration and reports run on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from dflow.device.whole_model.network import Network
from dflow.errors import GraphError
from dflow.models.ports import as_inputs

Samples: TypeAlias = Iterable[Mapping[str, Any]]


def example(network: Network) -> str:
    """What samples for this model look like, for error messages."""
    return "[{" + ", ".join(f"{port.name!r}: array" for port in network.inputs) + "}, ...]"


def feeds(network: Network, samples: Samples, what: str) -> Iterator[dict[str, Any]]:
    """Each sample as arrays that the model takes, one at a time. `what` names them in errors."""
    if isinstance(samples, Mapping | str | bytes | np.ndarray) or not isinstance(samples, Iterable):
        raise TypeError(
            f"{what} must be an iterable of dicts such as {example(network)}, "
            f"not a {type(samples).__name__}"
        )
    names = [port.name for port in network.inputs]
    index = -1
    for index, sample in enumerate(samples):
        where = f"{what}[{index}]"
        if not isinstance(sample, Mapping):
            raise TypeError(
                f"{where} is a {type(sample).__name__}; give dicts, as in {example(network)}"
            )
        if set(sample) != set(names):
            raise ValueError(
                f"{where} has the keys {list(sample)}, but the model's inputs are {names}; "
                "give exactly those"
            )
        try:
            values = as_inputs(where, network.inputs, [sample[name] for name in names])
        except GraphError as error:
            raise ValueError(str(error)) from None
        yield dict(zip(names, values, strict=True))
    if index < 0:
        raise ValueError(
            f"there is nothing in {what}; give at least one sample (a generator can be read once)"
        )


def copies(samples: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """To read them again. A generator may give the same buffer each time."""
    return [
        {name: each.copy() if isinstance(each, np.ndarray) else each for name, each in feed.items()}
        for feed in samples
    ]
