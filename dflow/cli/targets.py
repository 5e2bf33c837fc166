"""Finds the graph that `module:graph` names."""

import argparse
import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from types import ModuleType

from dflow._core.engine.outcomes import summary
from dflow.cli.failures import Failed, WrongUse
from dflow.graph.flow_graph import FlowGraph


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graph",
        metavar="module:graph",
        help="a module or a .py file, and in it a FlowGraph or a function that returns one; "
        "the name can be left out if the module has one graph",
    )


def load(target: str) -> FlowGraph:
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
            found = _find(_import(source), source, name)
            if callable(found) and not isinstance(found, FlowGraph):
                found = found()
    except Failed:
        raise
    except (Exception, SystemExit) as error:
        raise Failed(f"loading {target} failed{_place(error)}: {summary(error)}") from error
    if not isinstance(found, FlowGraph):
        raise Failed(f"{target} gives a {type(found).__name__}, not a FlowGraph")
    return found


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


def _place(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    libraries = (ours, os.path.dirname(os.__file__), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename:
            return f" at {os.path.basename(frame.filename)}, line {frame.lineno}"
    return ""
