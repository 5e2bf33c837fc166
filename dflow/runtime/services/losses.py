"""Keeps track of the instances that a graph has lost for good."""

import threading
from collections import Counter
from collections.abc import Callable

from dflow._core.engine.outcomes import InstanceLost, summary
from dflow.errors import FAILED, NodeError
from dflow.plan.nodes import Node


class Losses:
    """`recover` is called when fed work in flight must be dropped, as CANN drops it."""

    def __init__(self, recover: Callable[[], None] | None) -> None:
        self._recover = recover
        self._lock = threading.Lock()
        self._lost: Counter[str] = Counter()
        self._fatal: tuple[str, BaseException] | None = None

    def lose(self, node: Node, error: BaseException, *, restarts_feed: bool) -> InstanceLost:
        """Count an instance as lost, and give the exception that tells the scheduler.

        With `restarts_feed` it is CANN's rule that applies: the node is lost with it, unless the
        graph schedules dynamically.
        """
        with self._lock:
            self._lost[node.name] += 1
            whole = self._lost[node.name] >= node.instances
            whole = whole or (restarts_feed and self._recover is None)
        if whole:
            self.lose_node(node, error)
        elif restarts_feed and self._recover is not None:
            self._recover()
        lost = InstanceLost(whole_node=whole)
        lost.__cause__ = error
        return lost

    def lose_node(self, node: Node, error: BaseException) -> None:
        with self._lock:
            self._fatal = self._fatal or (node.name, error)

    @property
    def has_lost_node(self) -> bool:
        return self._fatal is not None

    def error(self) -> NodeError:
        """The error for a call that finds a node with no instance left."""
        assert self._fatal is not None
        name, cause = self._fatal
        message = f"node {name!r} has no instance left, so build the graph anew: {summary(cause)}"
        error = NodeError(message, name, 0, FAILED)
        error.__cause__ = cause
        return error
