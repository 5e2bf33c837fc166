"""Takes an ONNX model to a graph on the device: load, plan, round."""

import functools
from types import MappingProxyType
from typing import Protocol

from dflow.device.compiled import Signature
from dflow.device.errors import UnknownError
from dflow.device.hardware import Hardware
from dflow.device.program import Watch
from dflow.device.whole_model.calibration import Calibration
from dflow.device.whole_model.compiled import CompiledModel
from dflow.device.whole_model.costs import CostModel
from dflow.device.whole_model.export import qdq_model
from dflow.device.whole_model.loading import load
from dflow.device.whole_model.numerics import Rewriter
from dflow.device.whole_model.overflow import clipped_constants, watch_overflow
from dflow.device.whole_model.planning import Plan, Request, make_plan
from dflow.device.whole_model.precision import AS_IS
from dflow.device.whole_model.reporting import make_report, nothing_placed
from dflow.device.whole_model.samples import Samples, example
from dflow.device.work import ModelledWork
from dflow.errors import logger
from dflow.models.source import Source, resolve, self_contained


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
        watch: Watch | None,
        cls: type[CompiledModel],
    ) -> CompiledModel: ...


def compile_model(
    profile: Hardware,
    put_on_device: Loader,
    source: Source,
    request: Request,
    calibration: Samples | None,
) -> CompiledModel:
    """See `Context.compile`."""
    request.check()
    request = request._replace(overrides=dict(request.overrides))
    network = load(source, as_is=request.precision == AS_IS)

    def calibrate() -> Calibration:
        if calibration is None:
            raise ValueError(
                f"precision {request.integer_precision!r} needs typical inputs to find each "
                f"tensor's range; pass calibration={example(network)}"
            )
        return Calibration(network, calibration, request.calibrator)

    compiled = install(make_plan(network, profile, request, calibrate, check_memory), put_on_device)
    if request.precision == AS_IS:
        content = self_contained(resolve(source))
        compiled._exporter = lambda: content
    return compiled


def install(plan: Plan, put_on_device: Loader) -> CompiledModel:
    assignment, network = plan.assignment, plan.assignment.network
    rewriter = Rewriter(assignment, plan.grids)
    model = network.assemble(rewriter.model_nodes(), rewriter.constants)
    watch = watch_overflow(model, rewriter)
    compiled = put_on_device(
        model.SerializeToString(),
        {port.name: port for port in network.inputs},
        {port.name: port for port in network.outputs},
        constant_bytes=plan.costs.weight_bytes,
        work=plan.costs.pace(),
        optimize=not assignment.rounds and watch is None,
        name=network.name,
        watch=watch,
        cls=CompiledModel,
    )
    encodings = {name: grid.encoding for name, grid in plan.grids.items()}
    for node in network.nodes if network.grids else ():  # an input's grid lies on a copy of it
        if node.op_type == "Identity" and node.output[0] in encodings:
            encodings.setdefault(node.input[0], encodings[node.output[0]])
    compiled.precision = plan.request.precision
    compiled.overrides = MappingProxyType(plan.request.overrides)
    compiled.calibrator = plan.request.calibrator
    compiled.encodings = MappingProxyType(encodings)
    compiled.dynamically_quantized = network.dynamically_quantized
    compiled._reporter = functools.partial(make_report, plan)
    compiled._exporter = lambda: qdq_model(plan).SerializeToString()
    for notice in (*nothing_placed(assignment, assignment.layers), *clipped_constants(assignment)):
        logger().warning("%s: %s", network.name, notice)
    return compiled


def check_memory(costs: CostModel) -> None:
    assignment, activations = costs.assignment, costs.cost({}).activation_bytes
    model, precision = assignment.network.name, assignment.precision
    needed = costs.weight_bytes + activations
    if needed > assignment.profile.memory_bytes:
        raise UnknownError(
            f"out of device memory: at {precision}, {model} needs at least "
            f"{needed:,} bytes ({costs.weight_bytes:,} of weights and {activations:,} of "
            f"activations), and the profile {assignment.profile.name!r} has "
            f"{assignment.profile.memory_bytes:,}; use a narrower precision or a larger profile"
        )
