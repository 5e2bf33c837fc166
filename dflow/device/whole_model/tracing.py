"""Runs the float32 model so that every tensor can be looked at, and few are held at once."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from dflow.device.whole_model.branches import is_choice, is_taken
from dflow.device.whole_model.network import Network, last_uses, reads, writes
from dflow.device.whole_model.pieces import open_piece

_NODES_AT_ONCE = 48


class Tracer:
    """Safe to use from many threads. It holds a copy of the weights."""

    def __init__(self, network: Network, threads: int | None = None) -> None:
        weights: dict[str, NDArray[Any]] = {}
        self._parts = []
        touched = []
        for (guard, _), group in itertools.groupby(
            network.nodes, lambda node: (network.guards[node.name], is_choice(node) and node.name)
        ):
            while nodes := list(itertools.islice(group, _NODES_AT_ONCE)):
                piece = open_piece(network, nodes, writes(nodes), weights, threads)
                self._parts.append((guard, piece))
                touched.append([*reads(nodes), *writes(nodes), *(b.condition for b in guard)])
        self._ends = last_uses(touched)

    def tensors(self, feed: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """The inputs, then each result of the branches that are taken. Raises GraphError."""
        values = dict(feed)
        yield from feed.items()
        for index, (guard, piece) in enumerate(self._parts):
            if is_taken(guard, values):
                results = piece.run(values)
                values.update(results)
                yield from results.items()
            for name in self._ends.get(index, ()):
                values.pop(name, None)

    def shapes(self, feed: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        return {name: getattr(value, "shape", ()) for name, value in self.tensors(feed)}
