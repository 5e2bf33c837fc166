"""Takes an ONNX model to a graph on the device: load, place, calibrate, round."""

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Protocol

from dflow.device.compiled import Signature
from dflow.device.errors import OperationError, UnknownError
from dflow.device.profile import DeviceProfile
from dflow.device.whole_model import operators
from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.calibration import choose_encodings, observe_ranges
from dflow.device.whole_model.compiled import CompiledModel
from dflow.device.whole_model.costs import CostModel
from dflow.device.whole_model.loading import load
from dflow.device.whole_model.masks import Range
from dflow.device.whole_model.network import Network
from dflow.device.whole_model.numerics import device_model
from dflow.device.whole_model.precision import PRECISIONS
from dflow.device.whole_model.reporting import make_report
from dflow.device.whole_model.samples import Samples, example
from dflow.device.work import ModelledWork
from dflow.models.source import Source

_LISTED = 8  # operators in an error


class Loader(Protocol):
    """Puts a finished ONNX model on the device."""

    def __call__(
        self,
        model: bytes,
        inputs: Signature,
        outputs: Signature,
        *,
        constant_bytes: int,
        work: ModelledWork,
        optimize: bool,
        name: str,
        cls: type[CompiledModel],
    ) -> CompiledModel: ...


def compile_model(
    profile: DeviceProfile,
    put_on_device: Loader,
    source: Source,
    precision: str,
    calibration: Samples | None,
    strict: bool,
) -> CompiledModel:
    """See `Context.compile`."""
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ValueError(f"precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
    network = load(source)

    def checked(seen: Mapping[str, Range]) -> CostModel:
        costs = CostModel(Assignment(network, profile, PRECISIONS[precision], seen))
        if strict:
            _refuse_fallback(costs.assignment)
        _check_memory(costs)
        return costs

    costs, encodings = checked({}), {}
    if costs.assignment.precision.is_integer:
        _refuse_quantized(network)
        if calibration is None:
            raise ValueError(
                f"precision {precision!r} needs typical inputs to find each tensor's range; "
                f"pass calibration={example(network)}"
            )
        seen = observe_ranges(network, calibration)
        costs = checked(seen)  # the data can show that more must run on the CPU
        encodings = choose_encodings(costs.assignment, seen)

    assignment = costs.assignment
    compiled = put_on_device(
        device_model(assignment, encodings).SerializeToString(),
        {port.name: port for port in network.inputs},
        {port.name: port for port in network.outputs},
        constant_bytes=costs.weight_bytes,
        work=costs.pace(),
        optimize=not assignment.rounds,
        name=network.name,
        cls=CompiledModel,
    )
    compiled.precision = precision
    compiled.encodings = MappingProxyType(encodings)
    compiled.dynamically_quantized = network.dynamically_quantized
    compiled._reporter = functools.partial(make_report, costs, encodings)
    return compiled


def _refuse_fallback(assignment: Assignment) -> None:
    lines = [f"{layer.name!r} ({layer.kind}): {layer.reason}" for layer in assignment.on("cpu")]
    if lines:
        more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
        raise OperationError(
            f"the profile {assignment.profile.name!r} cannot run {len(lines)} operator(s) of "
            f"{assignment.network.name} at {assignment.precision.name}; replace them, or compile "
            "with strict=False to run them on the CPU:\n  " + "\n  ".join(lines[:_LISTED] + more)
        )


def _check_memory(costs: CostModel) -> None:
    assignment, activations = costs.assignment, costs.cost({}).activation_bytes
    model, precision = assignment.network.name, assignment.precision.name
    needed = costs.weight_bytes + activations
    if needed > assignment.profile.memory_bytes:
        raise UnknownError(
            f"out of device memory: at {precision}, {model} needs at least "
            f"{needed:,} bytes ({costs.weight_bytes:,} of weights and {activations:,} of "
            f"activations), and the profile {assignment.profile.name!r} has "
            f"{assignment.profile.memory_bytes:,}; use a narrower precision or a larger profile"
        )


def _refuse_quantized(network: Network) -> None:
    for node in network.nodes:
        if operators.QUANTIZED.search(node.op_type):
            raise OperationError(
                f"{network.name} is already quantized (it has {node.op_type}); compile the float "
                "model, or this one with precision='float32' to keep its own encodings"
            )
