"""Finds the graph that `module:graph` names."""

import argparse
import contextlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from dflow._core.engine.outcomes import summary
from dflow.cli.failures import Failed, WrongUse
from dflow.graph.decorators import FlowClass, FlowFunction
from dflow.graph.flow_graph import FlowGraph
from dflow.graph.nodes import FlowData


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graph",
        metavar="module:graph",
        help="a module or a .py file, and in it a FlowGraph or a function that returns one, "
        "or a function of the items; the name can be left out if the module has one graph",
    )


def load_with_modules(target: str) -> tuple[FlowGraph, dict[str, str]]:
    """Also the files, by name, of its module and of the user's own that loading it imported."""
    before = set(sys.modules)
    graph, module = _load(target)
    new = {name: sys.modules[name] for name in sys.modules.keys() - before}
    # By __dict__, since reading an attribute of a lazy module would load it.
    spaces = {n: object.__getattribute__(m, "__dict__") for n, m in new.items() if _is_module(m)}
    files = {name: str(space.get("__file__")) for name, space in sorted(spaces.items())}
    own = {name: path for name, path in files.items() if is_the_users(path)}
    own[module.__name__] = str(vars(module).get("__file__"))
    return graph, {name: path for name, path in own.items() if os.path.isfile(path)}


def _is_module(thing: object) -> bool:
    return issubclass(type(thing), ModuleType)


def load(target: str) -> FlowGraph:
    return _load(target)[0]


def _load(target: str) -> tuple[FlowGraph, ModuleType]:
    """The module may import `dataflow`, as under `dflow run`."""
    from dflow.compat import install

    source, colon, name = target.rpartition(":")
    if not colon:
        source, name = target, ""
    if not source:
        raise WrongUse(f"{target!r} names no module; write module:graph or file.py:graph")
    install()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the result
            module = _import(source)
            found = _find(module, source, name)
            if callable(found) and not isinstance(found, FlowGraph):
                found = _as_graph(found)
    except Failed:
        raise
    except (Exception, SystemExit) as error:
        raise Failed(f"loading {target} failed{_place(error)}: {summary(error)}") from error
    if not isinstance(found, FlowGraph):
        raise Failed(f"{target} gives a {type(found).__name__}, not a FlowGraph")
    return found, module


def _as_graph(function: Callable[..., object]) -> object:
    """A function that needs no arguments makes the graph. Any other is its one node."""
    if isinstance(function, FlowClass):
        node = function.fnode()
        return _graph_of(node(*(FlowData() for _ in range(node.input_num))))
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some builtins have none
        names = ["item"]
    else:
        by_position = (p for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD)
        names = [each.name for each in by_position if each.default is each.empty]
    if not names:
        return function()
    wire = function if isinstance(function, FlowFunction) else FlowFunction(function, {})
    return _graph_of(wire(*(FlowData(name=name) for name in names)))


def _graph_of(ports: Any) -> FlowGraph:
    return FlowGraph(list(ports) if isinstance(ports, tuple) else [ports])


def _import(source: str) -> ModuleType:
    if source.endswith(".py") or os.sep in source:
        return _import_file(source)
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise Failed(f"there is no module {source!r} in this folder or on PYTHONPATH") from None


def _import_file(path: str) -> ModuleType:
    if not os.path.isfile(path):
        raise Failed(f"{path}: No such file")
    folder, file = os.path.split(os.path.abspath(path))
    name = file.removesuffix(".py")
    if name in sys.modules or "." in name:
        name = "__dflow_graph__"
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, file))
    if spec is None or spec.loader is None:
        raise WrongUse(f"{path} is not a .py file")
    sys.path.insert(0, folder)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _find(module: ModuleType, source: str, name: str) -> object:
    graphs = [key for key, value in vars(module).items() if isinstance(value, FlowGraph)]
    known = f"its graphs: {', '.join(graphs)}" if graphs else "it has no FlowGraph at its top level"
    if not name and len(graphs) != 1:
        raise WrongUse(f"say which graph or function, as in {source}:graph ({known})")
    found: object = module
    for part in (name or graphs[0]).split("."):
        if not hasattr(found, part):
            raise Failed(f"{source} has no {name!r} ({known})")
        found = getattr(found, part)
    return found


def is_the_users(path: str) -> bool:
    """Whether the code there is neither Python's, nor dflow's, nor an installed package's."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    libraries = (ours, os.path.dirname(os.__file__), "<")
    return not (path.startswith(libraries) or "site-packages" in path or "dist-packages" in path)


def _place(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_the_users(frame.filename):
            return f" at {os.path.basename(frame.filename)}, line {frame.lineno}"
    return ""
