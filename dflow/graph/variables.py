"""Fixes what a node's code finds in its variables, as CANN does when `fnode()` pickles that code.

Nothing is copied but the functions themselves, which get cells and globals of their own. A variable
that the code assigns, with `global` or `nonlocal`, is its state and is not fixed.
"""

import builtins
import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from dflow.plan.nodes import ClassBody, FunctionBody, Node

_UNBOUND = object()
_OPERATIONS = {
    "LOAD_GLOBAL": "read",
    "LOAD_NAME": "read",
    "STORE_GLOBAL": "assigned",
    "DELETE_GLOBAL": "assigned",
    "STORE_DEREF": "assigned_cells",
    "DELETE_DEREF": "assigned_cells",
}


class _Uses(NamedTuple):
    """The names in a function and in those that it defines. The first two are of globals."""

    read: set[str]
    assigned: set[str]
    assigned_cells: set[str]


class _Values(NamedTuple):
    """Of one function's variables, by name. Those that were unbound are left out."""

    globals: dict[str, object]
    cells: dict[str, object]


class _Unheard:
    """As a first base, it keeps the user's `__init_subclass__` from hearing of the subclass."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


class SavedVariables:
    """Those of a node's functions, and of the functions and classes that CANN would save too."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._saved: dict[FunctionType, _Values] = {}
        self._roots = [function for root in roots for function in _functions_in(root, root)]
        pending = list(self._roots)
        while pending:
            function = pending.pop()
            if function not in self._saved:
                values = self._saved[function] = _values_of(function)
                for value in (*values.globals.values(), *values.cells.values()):
                    pending += _functions_in(value, function)

    def restore(self, node: Node) -> Node:
        """The node with code that finds the saved values, whatever the program assigns later."""
        body = node.body
        assert isinstance(body, FunctionBody | ClassBody)
        copier = _Copier(self._saved)
        if copier.is_stale:
            copier.copy(self._saved)
        elif node.options.run_on in ("pool", "thread"):  # or else it is about to be pickled
            # A helper that pickle can find by its name stays itself, since it may be asked to.
            copier.copy(f for f in self._saved if f in self._roots or not _has_name(f))
        if isinstance(body, FunctionBody):
            body = body._replace(function=copier.replace(body.function))
        else:
            body = body._replace(
                cls=copier.replace_class(body.cls),
                args=tuple(map(copier.replace_class, body.args)),
                kwargs={key: copier.replace(value) for key, value in body.kwargs.items()},
            )
        return node._replace(
            body=body._replace(before_load=copier.replace(body.before_load)),
            functions=tuple(f._replace(choice=copier.replace(f.choice)) for f in node.functions),
        )


class _Copier:
    def __init__(self, saved: dict[FunctionType, _Values]) -> None:
        self._saved = saved
        self._state = {(id(f.__globals__), name) for f in saved for name in _uses(f).assigned}
        self._state_cells = {
            id(cell) for f in saved for name, cell in _cells(f) if name in _uses(f).assigned_cells
        }
        self._copies: dict[FunctionType, FunctionType] = {}
        self.is_stale = any(
            now is not then for function in saved for now, then in self._compare(function)
        )

    def _fixed_globals(self, function: FunctionType) -> dict[str, object]:
        space, values = id(function.__globals__), self._saved[function].globals
        return {name: value for name, value in values.items() if (space, name) not in self._state}

    def _fixed_cells(self, function: FunctionType) -> dict[str, object]:
        values = self._saved[function].cells
        fixed = (name for name, cell in _cells(function) if id(cell) not in self._state_cells)
        return {name: values[name] for name in fixed if name in values}

    def _compare(self, function: FunctionType) -> Iterator[tuple[object, object]]:
        now = _values_of(function)
        for name, value in self._fixed_globals(function).items():
            yield now.globals.get(name, _UNBOUND), value
        for name, value in self._fixed_cells(function).items():
            yield now.cells.get(name, _UNBOUND), value

    def _needs_own_globals(self, functions: list[FunctionType]) -> bool:
        """Asked of the functions of one module.

        They keep the real ones if they assign any or lack any, unless a fixed one has changed.
        """
        space = functions[0].__globals__
        fixed = [item for function in functions for item in self._fixed_globals(function).items()]
        if any(space.get(name, _UNBOUND) is not value for name, value in fixed):
            return True
        names = {name for function in functions for name in _uses(function).read}
        is_complete = all(name in space or hasattr(builtins, name) for name in names)
        return bool(fixed) and is_complete and all(owner != id(space) for owner, _ in self._state)

    def copy(self, functions: Iterable[FunctionType]) -> None:
        modules: dict[int, list[FunctionType]] = {}
        for function in functions:
            modules.setdefault(id(function.__globals__), []).append(function)
        for siblings in modules.values():
            real = siblings[0].__globals__
            space = dict(real) if self._needs_own_globals(siblings) else real
            for function in siblings:
                self._copies[function] = _copy(function, space, self._fixed_cells(function))
        for function, copy in self._copies.items():  # only now, since they may refer to each other
            cells = dict(_cells(copy))
            for name, value in self._fixed_cells(function).items():
                cells[name].cell_contents = self.replace(value)
            if copy.__globals__ is not function.__globals__:
                for name, value in self._fixed_globals(function).items():
                    copy.__globals__[name] = self.replace(value)

    def replace(self, value: Any) -> Any:
        """`value`, or its like with a copy in place of the function that it stands for."""
        kind = type(value)
        if kind is FunctionType:
            return self._copies.get(value, value)
        inner = _function_behind(value)
        if inner is None or (copy := self.replace(inner)) is inner:
            return value
        if kind is functools.partial:
            return kind(copy, *value.args, **value.keywords)
        if kind is property:
            return value.getter(copy)
        return MethodType(copy, value.__self__) if kind is MethodType else kind(copy)

    def replace_class(self, value: Any) -> Any:
        """As `replace`. A class gives way to a subclass, but only where a variable has changed."""
        if not (self.is_stale and isinstance(value, type)):
            return self.replace(value)
        members = {name: m for base in reversed(value.__mro__) for name, m in vars(base).items()}
        copies = {name: c for name, m in members.items() if (c := self.replace(m)) is not m}
        names = {"__module__": value.__module__, "__qualname__": value.__qualname__}
        return type(value)(value.__name__, (_Unheard, value), copies | names) if copies else value


def _copy(function: FunctionType, space: dict[str, Any], fixed: Iterable[str]) -> FunctionType:
    """With empty cells for the `fixed` variables."""
    closure = tuple(CellType() if name in fixed else cell for name, cell in _cells(function))
    copy = FunctionType(function.__code__, space, None, function.__defaults__, closure)
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    return copy


def _function_behind(value: Any) -> Any:
    if type(value) in (MethodType, staticmethod, classmethod):
        return value.__func__
    if type(value) is functools.partial:
        return value.func
    return value.fget if type(value) is property else None


def _functions_in(value: Any, referrer: Any) -> list[FunctionType]:
    """Those that `value` is or has as methods, less what CANN would import and not save."""
    if (inner := _function_behind(value)) is not None:
        return _functions_in(inner, inner if value is referrer else referrer)
    home = getattr(referrer, "__module__", None)
    if type(value) is FunctionType:
        return [value] if value.__module__ == home or not _has_name(value) else []
    cls = value if issubclass(type(value), type) else type(value)
    members = (m for base in cls.__mro__ if base.__module__ == home for m in vars(base).values())
    functions = (_function_behind(member) or member for member in members)
    return [function for function in functions if type(function) is FunctionType]


def _has_name(function: FunctionType) -> bool:
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _cells(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def _values_of(function: FunctionType) -> _Values:
    """The globals of a decorator's wrapper are those of its library, and are left alone."""
    space = function.__globals__
    names = _uses(function).read if space.get("__name__") == function.__module__ else ()
    values = _Values({name: space[name] for name in names if name in space}, {})
    for name, cell in _cells(function):
        try:
            values.cells[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return values


def _uses(function: FunctionType) -> _Uses:
    return _uses_in(function.__code__)


@functools.lru_cache(maxsize=1024)
def _uses_in(code: CodeType) -> _Uses:
    uses = _Uses(set(), set(), set())
    for instruction in dis.get_instructions(code):
        if instruction.opname in _OPERATIONS:
            getattr(uses, _OPERATIONS[instruction.opname]).add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for names, more in zip(uses, _uses_in(inner), strict=True):
                names |= more
    return uses
