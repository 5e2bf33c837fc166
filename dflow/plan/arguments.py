"""Where a node's inputs go among the arguments of its function."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple


class Placeholder(NamedTuple):
    """Stands for a node's input among a function's arguments."""

    port: int


class Arguments(NamedTuple):
    """How a node's inputs and constants are passed to its function."""

    positional: tuple[object, ...]
    keywords: Mapping[str, object]

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of the inputs alone."""
        positional, keywords = self
        if not (positional or keywords):
            return function
        if not any(type(value) is Placeholder for value in keywords.values()):
            leading = next(i for i, value in enumerate(positional) if type(value) is Placeholder)
            rest = enumerate(positional[leading:])
            if all(type(value) is Placeholder and value.port == port for port, value in rest):
                if not leading and not keywords:
                    return function
                return partial(function, *positional[:leading], **keywords)

        def bound(*inputs: object) -> Any:
            return function(
                *[inputs[v.port] if type(v) is Placeholder else v for v in positional],
                **{k: inputs[v.port] if type(v) is Placeholder else v for k, v in keywords.items()},
            )

        return bound
