"""Whether a graph's results depend on earlier items, which a resumed job does not run again."""

import ast
import inspect
import textwrap
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

from dflow.cli.targets import is_the_users
from dflow.plan.analysis import all_nodes, why_order_matters
from dflow.plan.lowering import lower
from dflow.plan.nodes import ClassBody, FunctionBody, GraphBody, Node, Plan
from dflow.plan.steps import Layout

_CHANGERS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popleft"}
    | {"remove", "setdefault", "update"}
)
_CONTAINERS = (list, dict, set, deque)


def why_unrestorable(plan: Plan, layout: Layout) -> str | None:
    """Why the graph's results depend on earlier items, if it declares that they do."""
    if reason := why_order_matters(plan, layout):
        return reason
    for node in plan.nodes:
        if node.options.per_stream:
            return f"node {node.name!r} keeps an object for each stream"
        if any(wire.side is not None for wire in node.inputs):
            return f"node {node.name!r} takes the latest value of an earlier item"
        inner = node.body.plan if isinstance(node.body, GraphBody) else None
        if inner is not None and (reason := why_unrestorable(inner, lower(inner))):
            return reason
    return None


def likely_state(plan: Plan) -> str | None:
    """A node whose code seems to change something that lasts. Most only hold a model."""
    for node in all_nodes(plan):
        if change := _first_change(*_entries(node)):
            return f"node {node.name!r} keeps state, since it changes {change}"
    return None


def _entries(node: Node) -> tuple[type | None, list[Any]]:
    """The class of its object, if it has one, and the functions that the graph calls."""
    body = node.body
    if isinstance(body, ClassBody):
        return body.cls, [_method(body.cls, function.name) for function in node.functions]
    if not isinstance(body, FunctionBody):
        return None, []
    target: Any = body.function
    while isinstance(target, partial):
        target = target.func
    if inspect.isfunction(target):
        return None, [target]
    if inspect.ismethod(target):
        return type(target.__self__), [target.__func__]
    return type(target), [_method(type(target), "__call__")]


def _method(cls: type, name: str) -> Any:
    return inspect.getattr_static(cls, name, None)


def _first_change(cls: type | None, entries: list[Any]) -> str | None:
    """In those, and in the methods and functions that they name. Libraries keep caches."""
    pending, seen = [(each, cls) for each in entries], set()
    while pending:
        function, owner = pending.pop()
        function = inspect.unwrap(function) if inspect.isfunction(function) else None
        if not inspect.isfunction(function) or function in seen:
            continue
        seen.add(function)
        try:
            code = _Code(function, is_method=owner is not None)
        except (OSError, SyntaxError, ValueError):  # its source is not to be had
            continue
        if owner is not None:
            pending += [(_method(owner, name), owner) for name in code.members()]
        if is_the_users(function.__code__.co_filename):
            if changed := next(code.changes(), None):
                return ast.unparse(changed)
            pending += [(each, None) for each in code.outer.values()]
    return None


class _Code:
    """What lasts between a function's calls is its `self`, its globals and its closure."""

    def __init__(self, function: FunctionType, is_method: bool) -> None:
        code = function.__code__
        self._tree = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
        if code.co_name == "<lambda>":  # its source is the whole statement around it
            lambdas = [part for part in ast.walk(self._tree) if isinstance(part, ast.Lambda)]
            self._tree = ast.Expr(ast.Tuple(list(lambdas)))
        self._own = code.co_varnames[0] if is_method and code.co_argcount else None
        aliases = (part for part in ast.walk(self._tree) if isinstance(part, ast.alias))
        imported = {(each.asname or each.name).partition(".")[0] for each in aliases}
        self._locals = {*code.co_varnames, *code.co_cellvars} - {self._own} - imported
        closure = zip(code.co_freevars, function.__closure__ or (), strict=True)
        known = function.__globals__ | {name: cell.cell_contents for name, cell in closure}
        self.outer = {n: known[n] for n in sorted(_names(self._tree) - self._locals) if n in known}
        self._declared = {
            name
            for part in ast.walk(self._tree)
            if isinstance(part, ast.Global | ast.Nonlocal)
            for name in part.names
        } - self._locals

    def members(self) -> list[str]:
        parts = (part for part in ast.walk(self._tree) if isinstance(part, ast.Attribute))
        return [part.attr for part in parts if self._own and _root(part) == self._own]

    def changes(self) -> Iterator[ast.expr]:
        parts = list(ast.walk(self._tree))
        set_up = {target for part in parts for target in self._set_up_by(part)}
        for part in parts:
            if not isinstance(part, ast.Name | ast.Attribute | ast.Subscript) or part in set_up:
                continue
            if not isinstance(part.ctx, ast.Load):
                if part.id in self._declared if isinstance(part, ast.Name) else self._lasts(part):
                    yield part
            elif isinstance(part, ast.Attribute) and part.attr in _CHANGERS:
                is_self = isinstance(part.value, ast.Name) and part.value.id == self._own
                if self._lasts(part) and not is_self:
                    yield part.value

    def _lasts(self, part: ast.expr) -> bool:
        root = _root(part)
        return bool(root) and (root == self._own or isinstance(self.outer.get(root), _CONTAINERS))

    def _set_up_by(self, part: ast.AST) -> list[ast.expr]:
        """What `if self.session is None: self.session = connect()` or the like makes once.

        Neither the test nor a value may use a local name, which could hold a part of the item.
        """
        if not isinstance(part, ast.If) or _names(part.test) & self._locals:
            return []
        inside = [each for statement in part.body for each in ast.walk(statement)]
        made = {
            target: each.value
            for each in inside
            if isinstance(each, ast.Assign) and not _names(each.value) & self._locals
            for target in each.targets
            if not _words(target) <= _words(each.value)
        }
        is_tested = any(_words(target) <= _words(part.test) for target in made)
        makes_an_object = any(isinstance(each, ast.Call | ast.Await) for each in made.values())
        return list(made) if is_tested and makes_an_object else []


def _names(tree: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)}


def _words(tree: ast.AST) -> set[Any]:
    """Its names, attributes and constants, since `hasattr` has an attribute as text."""
    parts = list(ast.walk(tree))
    attributes = {part.attr for part in parts if isinstance(part, ast.Attribute)}
    return _names(tree) | attributes | {c.value for c in parts if isinstance(c, ast.Constant)}


def _root(part: ast.expr) -> str:
    while isinstance(part, ast.Attribute | ast.Subscript):
        part = part.value
    return part.id if isinstance(part, ast.Name) else ""
