"""Decides how a model is to run on a device: places it, calibrates it and checks that it can."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from dflow._suggestions import best_guess
from dflow.device.errors import OperationError
from dflow.device.hardware import Hardware
from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment, Layout
from dflow.device.whole_model.calibration import CALIBRATORS, Calibration
from dflow.device.whole_model.costs import CostModel
from dflow.device.whole_model.network import Network
from dflow.device.whole_model.precision import AS_IS, PRECISIONS, Grid

_LISTED = 8  # operators in an error


class Request(NamedTuple):
    """The arguments of `Context.compile`."""

    precision: str
    overrides: Mapping[str, str]
    calibrator: str = "minmax"
    strict: bool = False

    def check(self) -> None:
        precision, overrides, calibrator, _ = self
        names = ", ".join(PRECISIONS)
        if not isinstance(precision, str) or precision not in (*PRECISIONS, AS_IS):
            raise ValueError(f"precision is one of {names}, {AS_IS}, not {precision!r}")
        if not isinstance(calibrator, str) or calibrator not in CALIBRATORS:
            raise ValueError(f"calibrator is one of {', '.join(CALIBRATORS)}, not {calibrator!r}")
        if not isinstance(overrides, Mapping):
            raise TypeError(f"overrides is a dict from layers to precisions, not {overrides!r}")
        for layer, own in overrides.items():
            if not isinstance(own, str) or own not in PRECISIONS:
                raise ValueError(f"overrides[{layer!r}] is one of {names}, not {own!r}")
        if precision == AS_IS and (overrides or calibrator != "minmax"):
            raise ValueError(
                f"precision {AS_IS!r} keeps the model's own encodings, so it takes neither "
                "overrides nor a calibrator; compile the float model to change them"
            )

    @property
    def precisions(self) -> list[str]:
        return [self.precision, *self.overrides.values()]

    @property
    def integer_precision(self) -> str | None:
        """One for which it needs calibration."""
        return next((p for p in self.precisions if p != AS_IS and PRECISIONS[p].is_integer), None)


class Plan(NamedTuple):
    request: Request
    costs: CostModel
    grids: Mapping[str, Grid]

    @property
    def assignment(self) -> Assignment:
        return self.costs.assignment


def make_plan(
    network: Network,
    profile: Hardware,
    request: Request,
    calibrate: Callable[[], Calibration],
    check: Callable[[CostModel], None] = lambda costs: None,
) -> Plan:
    """`check` may refuse the model, before the time of calibrating is spent and again after."""
    check_suits(network, request)

    def placed(calibration: Calibration | None) -> CostModel:
        rounds = set(request.precisions) != {"float32"}
        layout = Layout(network, profile, calibration.seen if calibration else None, rounds=rounds)
        costs = CostModel(Assignment(layout, request.precision, request.overrides))
        if request.strict:
            _refuse_fallback(costs.assignment)
        check(costs)
        return costs

    costs = placed(None)
    if not request.integer_precision:
        return Plan(request, costs, network.grids)
    calibration = calibrate()
    costs = placed(calibration)  # the data can show that more must run on the CPU
    return Plan(request, costs, calibration.grids(costs.assignment))


def check_suits(network: Network, request: Request) -> None:
    """Refuse to quantize twice, to keep encodings that are not there, and unknown overrides."""
    op_types = [*(node.op_type for node in network.nodes), *dict(network.simplified).values()]
    quantizer = next(filter(operators.QUANTIZED.search, op_types), None)
    if request.integer_precision and quantizer:
        raise OperationError(
            f"{network.name} is already quantized (it has {quantizer}); compile the float "
            f"model, or this one with precision={AS_IS!r} to keep its own encodings"
        )
    if request.precision == AS_IS and not quantizer:
        raise OperationError(
            f"{network.name} is not quantized, so precision={AS_IS!r} has no encodings to keep; "
            f"use one of {', '.join(PRECISIONS)}"
        )
    known = [*(node.name for node in network.nodes), *(port.name for port in network.inputs)]
    for name in request.overrides:
        if name in dict(network.simplified):
            raise ValueError(
                f"overrides names {name!r}, which was merged or folded away; name a layer that "
                "the report lists"
            )
        if name not in network.values and name not in known:
            raise ValueError(
                f"overrides names the unknown layer {name!r}; {best_guess(name, known)}"
            )


def _refuse_fallback(assignment: Assignment) -> None:
    lines = [f"{layer.name!r} ({layer.kind}): {layer.reason}" for layer in assignment.on("cpu")]
    if lines:
        more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
        raise OperationError(
            f"the profile {assignment.profile.name!r} cannot run {len(lines)} operator(s) of "
            f"{assignment.network.name} at {assignment.precision}; replace them, or compile "
            "with strict=False to run them on the CPU:\n  " + "\n  ".join(lines[:_LISTED] + more)
        )
