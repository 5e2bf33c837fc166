"""Warnings for whoever builds a graph."""

import sys
import warnings
import weakref
from collections.abc import Iterable
from typing import Protocol


class RunningGraph(Protocol):
    closed: bool


_nodes_of: dict["weakref.ref[RunningGraph]", tuple[str, "weakref.WeakSet[object]"]] = {}


def warn(message: str) -> None:
    """Warn at the line of the user's that led here."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("dflow."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)


def note_running(graph: RunningGraph, name: str, nodes: Iterable[object]) -> None:
    """The graph has read its nodes' options, and will not again."""
    _nodes_of[weakref.ref(graph, _nodes_of.pop)] = name, weakref.WeakSet(nodes)


def running_graph_of(node: object) -> str | None:
    for reference, (name, nodes) in _nodes_of.copy().items():
        graph = reference()
        if graph is not None and not graph.closed and node in nodes:
            return name
    return None
