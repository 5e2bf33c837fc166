"""Shares this machine's cores among the thread pools of a graph's worker processes."""

import os
from collections.abc import Iterator

from dflow.plan.nodes import GraphBody, ModelBody, Node, Plan, UdfBody
from dflow.transport.shared.limits import available_cpus

# OpenBLAS, MKL, BLIS and torch all fall back on it. So a variable of their own, or a call such as
# torch.set_num_threads, still has the last word.
_VARIABLE = "OMP_NUM_THREADS"


def worker_shares(plan: Plan) -> dict[int, int]:
    """The threads of each worker, by id() of its node's body. Models have a budget of their own."""
    nodes = list(_in_processes(plan))
    if not nodes:
        return {}
    share = max(1, available_cpus() // sum(node.instances for node in nodes))
    return {id(node.body): share for node in nodes if not isinstance(node.body, ModelBody)}


def thread_limits(threads: int | None) -> dict[str, str]:
    """What to add to a worker's environment."""
    return {} if threads is None or os.environ.get(_VARIABLE) else {_VARIABLE: str(threads)}


def _in_processes(plan: Plan) -> Iterator[Node]:
    for node in plan.nodes:
        if node.options.run_on == "process":
            yield node
        if isinstance(node.body, GraphBody):
            yield from _in_processes(node.body.plan)
        elif isinstance(node.body, UdfBody):
            for closure in node.body.closures.values():
                yield from _in_processes(closure)
