"""How far a fitted profile can be trusted with a model: whether it is like those timed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from dflow.device.hardware import Hardware
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.costs import Cost, Step

_MARGIN: Final = 2  # how far beyond the timed models a trait may lie, as a factor
_NOTABLE: Final = 0.1  # of a run's time


def traits(cost: Cost) -> dict[str, float]:
    """The sizes of a run that rates multiply, by the words for them."""
    steps = [step for step in cost.steps if step.layer.place == "npu"]
    return {
        "multiply-adds": sum(step.multiply_adds for step in steps),
        "layers": len(steps),
        "bytes of weights": sum(step.load.weights for step in steps),
        "bytes in one result": max((step.load.written for step in steps), default=0),
        "bytes of input": sum(n for crossing, n in cost.crossings.items() if crossing.to == "npu"),
        "bytes to transfer": sum(cost.crossings.values()),
    }


def operator_of(step: Step) -> str:
    """The same for the spellings of one operator."""
    name = (step.layer.fused_as or step.layer.nodes[0].op_type).replace("_", "").lower()
    return {"gemm": "matmul", "reducemean": "globalaveragepool"}.get(name, name)


def precision_of(assignment: Assignment, step: Step) -> str:
    own = assignment.arithmetic(step.layer)
    return f"w4a{own.activation_bits}" if own.weight_bits == 4 else own.name


def differences(assignment: Assignment, cost: Cost) -> Iterator[str]:
    fitted = assignment.profile.fitted
    if not fitted:
        return
    shares: dict[str, float] = defaultdict(float)
    total = cost.seconds(assignment.profile)
    for step in cost.steps:
        if step.layer.place == "cpu":
            what = "on the CPU"
        elif (precision := precision_of(assignment, step)) not in fitted["precisions"]:
            what = f"at {precision}"
        elif operator_of(step) not in fitted["operators"]:
            what = "in operators that none of them has"
        else:
            continue
        shares[what] += step.work.seconds / (total or 1)
    for what, share in shares.items():
        if share > _NOTABLE:
            yield f"{share:.0%} of its time is spent {what}"
    if cost.launches > 1:
        yield f"it needs {cost.launches} launches"
    for name, value in traits(cost).items():
        low, high = fitted["ranges"].get(name, (value, value))
        if value > high * _MARGIN:
            yield f"it has {value / (high or 1):.1f} times as many {name} as any"
        elif 0 < value < low / _MARGIN:
            yield f"it has 1/{low / value:.0f} as many {name} as any"


def interval(device: Hardware, seconds: float, unlike: Sequence[str]) -> tuple[float, float] | None:
    """Nothing is known of unlike models, so for them the factor is squared, and at least 2."""
    if not device.fitted:
        return None
    spread = device.fitted["spread"]
    factor = max(spread**2, 2) if unlike else spread
    return seconds / factor, seconds * factor
