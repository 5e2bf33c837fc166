"""What resuming must know of a graph: whether it keeps state, and whether it has changed."""

import ast
import hashlib
import inspect
import os
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from dflow.cli.targets import is_the_users
from dflow.plan.analysis import all_nodes, why_order_matters
from dflow.plan.lowering import lower
from dflow.plan.nodes import (
    ClassBody,
    FunctionBody,
    GraphBody,
    ModelBody,
    NativeBody,
    Node,
    Plan,
)
from dflow.plan.steps import Layout
from dflow.records.files import stamps

# Of the nodes' bodies. Checkpoints hold a digest of these, so a change here refuses old ones.
_TELLING = ("function", "cls", "args", "kwargs", "arguments", "symbol", "params", "plan")
_CHANGERS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft"}
    | {"remove", "setdefault", "update"}
)


def why_unrestorable(plan: Plan, layout: Layout) -> str | None:
    """Why the graph's results depend on earlier items, if it declares that they do."""
    if reason := why_order_matters(plan, layout):
        return reason
    for node in plan.nodes:
        if node.options.per_stream:
            return f"node {node.name!r} keeps an object for each stream"
        if any(wire.latest for wire in node.inputs):
            return f"node {node.name!r} takes the latest value of an earlier item"
        inner = node.body.plan if isinstance(node.body, GraphBody) else None
        if inner is not None and (reason := why_unrestorable(inner, lower(inner))):
            return reason
    return None


def likely_state(plan: Plan) -> str | None:
    """A node whose object seems to change as it works. Most only hold a model, and do not."""
    for node in all_nodes(plan):
        cls, entries = _object_of(node)
        if cls is not None and (change := _first_change(cls, entries)):
            return f"node {node.name!r} keeps state, since it changes {change}"
    return None


def _object_of(node: Node) -> tuple[type | None, list[str]]:
    """Its class, and the methods that the graph calls."""
    body, names = node.body, [function.name for function in node.functions]
    if isinstance(body, ClassBody):
        return body.cls, names
    if not isinstance(body, FunctionBody):
        return None, []
    target: Any = body.function
    while isinstance(target, partial):
        target = target.func
    if inspect.ismethod(target):
        return type(target.__self__), [target.__name__]
    return type(target), ["__call__"]


def _first_change(cls: type, entries: list[str]) -> str | None:
    """In those methods, and in the others that they name. Libraries keep counts and caches."""
    pending, seen = list(entries), set(entries)
    while pending:
        method: Any = inspect.getattr_static(cls, pending.pop(), None)
        for use in _uses_of_self(method):
            if isinstance(use, ast.Attribute) and use.attr not in seen:
                seen.add(use.attr)
                pending.append(use.attr)
            if (changed := _changed(use)) and is_the_users(inspect.getfile(inspect.unwrap(method))):
                return ast.unparse(changed)
    return None


def _uses_of_self(method: Any) -> list[ast.Attribute | ast.Subscript]:
    if not inspect.isfunction(method):
        return []
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
        own = definition.args.args[0].arg
    except (AttributeError, IndexError, OSError, SyntaxError):  # its source is not to be had
        return []
    parts = (
        part for part in ast.walk(definition) if isinstance(part, ast.Attribute | ast.Subscript)
    )
    return [part for part in parts if _root(part) == own]


def _changed(use: ast.Attribute | ast.Subscript) -> ast.expr | None:
    if not isinstance(use.ctx, ast.Load):
        return use
    is_of_a_member = isinstance(use, ast.Attribute) and not isinstance(use.value, ast.Name)
    return use.value if is_of_a_member and getattr(use, "attr", "") in _CHANGERS else None


def _root(part: ast.expr) -> str | None:
    while isinstance(part, ast.Attribute | ast.Subscript):
        part = part.value
    return part.id if isinstance(part, ast.Name) else None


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
