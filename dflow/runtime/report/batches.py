"""The figures of a node's dynamic batches."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dflow.plan.batches import DynamicBatch, has_limits
from dflow.plan.steps import Step

if TYPE_CHECKING:
    from dflow.profiler.batches import Batches


def batches_of(parts: Mapping[Step, Any]) -> "Batches | None":
    """`parts` has the StepState of each of a node's steps. None until a batch has run."""
    states = [state for state in parts.values() if state.batches]
    node = next(iter(parts)).node
    if not states or node is None or not isinstance(batch := node.options.batch, DynamicBatch):
        return None
    from dflow.profiler.batches import Batches

    count, rows = sum(s.batches for s in states), sum(s.rows for s in states)
    own, padded = sum(s.own_size for s in states), sum(s.padded_size for s in states)
    padding = None
    if batch.pad is None and batch.max_padding is None:  # lists may differ in length, unpadded
        padding = 1 - rows / (count * batch.max_size) if batch.fill else 0.0
    elif padded:
        padding = 1 - own / padded
    return Batches(
        mean_size=rows / count,
        padding=padding,
        mean_cost=max(padded, rows) / count,
        learnt_cost=states[0].learnt_cost,
        max_size=batch.max_size,
        max_padding=batch.max_padding,
        has_limits=has_limits(batch),
        sorts=batch.sort_window > 0,
        fills=batch.fill,
    )
