"""`dflow run --isolate`, which gives each instance a process, and what is said without it."""

import os
from collections.abc import Callable
from functools import partial

from dflow.graph.notices import warn
from dflow.plan.nodes import ClassBody, FunctionBody, Node, Plan, UdfBody, is_async

_is_on = False


def isolate_instances() -> None:
    """For the graphs that this process starts from now on."""
    global _is_on
    _is_on = True


def isolated(plan: Plan) -> tuple[Plan, list[str]]:
    """The plan as it is to run, and a warning for each node that should move but cannot."""
    nodes, warnings = list(plan.nodes), []
    for position, node in enumerate(nodes if _is_on else ()):
        if isinstance(node.body, FunctionBody | ClassBody | UdfBody) and _is_here(node):
            if reason := _why_it_stays(plan, node):
                warnings.append(f"--isolate leaves node {node.name!r} in this process: {reason}")
            else:
                nodes[position] = node._replace(options=node.options._replace(run_on="process"))
    return plan._replace(nodes=tuple(nodes)), warnings


def _is_here(node: Node) -> bool:
    return node.options.run_on in ("pool", "thread")


def _why_it_stays(plan: Plan, node: Node) -> str | None:
    if is_async(node):
        return "it is async, and runs on the graph's event loop"
    if plan.workers == 0:
        return "its graph has workers=0"
    return "its graph has copy_context=True" if plan.copy_context else None


def with_watched_hook(node: Node) -> Node:
    """The node, with an `env_hook_func` that warns if it undoes a setting of another's."""
    body = node.body
    if not (isinstance(body, FunctionBody | ClassBody) and body.before_load and _is_here(node)):
        return node
    return node._replace(
        body=body._replace(before_load=partial(_watch, node.name, body.before_load))
    )


def _watch(node: str, hook: Callable[[], object]) -> None:
    before = dict(os.environ)
    hook()
    changed = sorted(name for name, value in before.items() if os.environ.get(name) != value)
    if changed:
        warn(
            f"the env_hook_func of node {node!r} has changed {', '.join(changed)} for the program "
            "and all its nodes, which share one process; to give each instance its own, use "
            '`dflow run --isolate` or run_on="process"'
        )
