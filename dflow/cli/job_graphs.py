"""What resuming must know of a graph to tell whether it has changed."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from dflow.plan.analysis import all_nodes
from dflow.plan.nodes import ModelBody, NativeBody, Node, Plan
from dflow.records.files import stamps

# Of the nodes' bodies. Checkpoints hold a digest of these, so a change here refuses old ones.
_TELLING = ("function", "cls", "args", "kwargs", "arguments", "symbol", "params", "plan")


def identity(plan: Plan, modules: Mapping[str, str]) -> dict[str, str]:
    """Stamps of what decides the graph's results, by names that a message can use."""
    found = {f"the module {name}": stamps([path])[0] for name, path in modules.items()}
    for number, node in enumerate(all_nodes(plan)):
        for source in _sources_of(node):
            what = f"the model or library of node {number}"
            if isinstance(source, bytes):
                found[what] = hashlib.sha256(source).hexdigest()
            elif isinstance(source, str | os.PathLike) and os.path.isfile(source):
                found[what] = stamps([os.fspath(source)])[0]
    shape = "".join(_described(plan)).encode(errors="backslashreplace")
    return found | {"its nodes, wiring or constants": hashlib.sha256(shape).hexdigest()}


def _sources_of(node: Node) -> list[object]:
    """Among these is the path or the content of what it loads."""
    if isinstance(node.body, NativeBody):
        return [node.body.library]
    if not isinstance(node.body, ModelBody):
        return []
    parts = [node.body.open, *getattr(node.body.open, "args", ())]
    return [getattr(part, "source", part) for part in parts]


def _described(value: Any, depth: int = 0) -> Iterator[str]:
    """Plain data in full, and of other objects only the name, which every process sees alike."""
    if isinstance(value, Node):  # its name, placement and queues change no result
        body = [getattr(value.body, name) for name in _TELLING if hasattr(value.body, name)]
        functions = [(each.name, each.inputs, each.outputs) for each in value.functions]
        value = [body, functions, [wire.source for wire in value.inputs]]
    elif isinstance(value, Plan):
        value = [value.nodes, value.outputs]
    elif isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    elif isinstance(value, Mapping):
        value = list(value.items())
    if value is None or isinstance(value, str | bytes | int | float | np.generic | os.PathLike):
        yield f"{value!r},"
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()},"
    elif isinstance(value, list | tuple) and depth < 30:
        yield "["
        for each in value:
            yield from _described(each, depth + 1)
        yield "],"
    else:
        yield f"{getattr(value, '__qualname__', type(value).__qualname__)},"
