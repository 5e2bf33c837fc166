"""Warnings for whoever builds a graph."""

import sys
import warnings
import weakref
from typing import Protocol


class StartedGraph(Protocol):
    name: str

    def _is_running(self, node: object) -> bool: ...


_started: dict["weakref.ref[StartedGraph]", None] = {}


def warn(message: str) -> None:
    """Warn at the line of the user's that led here."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("dflow."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)


def note_start(graph: StartedGraph) -> None:
    """It has read its nodes' options, and will not again."""
    _started[weakref.ref(graph, _started.pop)] = None


def running_graph_of(node: object) -> str | None:
    graphs = (reference() for reference in _started.copy())
    return next((graph.name for graph in graphs if graph and graph._is_running(node)), None)
