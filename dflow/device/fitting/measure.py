"""Finds what each timed run asked of the chip. That does not depend on the rates."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from dflow.device.fitting.table import Measurement
from dflow.device.hardware import Hardware
from dflow.device.whole_model import likeness
from dflow.device.whole_model.assignment import Assignment, Layout
from dflow.device.whole_model.costs import CostModel
from dflow.device.whole_model.loading import is_quantized, load
from dflow.device.whole_model.loads import Shapes
from dflow.device.whole_model.made_up import make_up, parse_shapes
from dflow.device.whole_model.network import Network
from dflow.device.whole_model.planning import Request, check_suits
from dflow.device.whole_model.precision import AS_IS
from dflow.device.whole_model.reporting import nothing_placed
from dflow.device.whole_model.tracing import Tracer
from dflow.device.work import Load
from dflow.errors import DfException
from dflow.models.source import label, read_onnx


class Timing(NamedTuple):
    measurement: Measurement
    loads: list[Load]  # of the layers on the NPU
    transfer_bytes: int
    launches: int
    cpu_seconds: float
    traits: Mapping[str, float]
    precisions: set[str]
    operators: set[str]


def timings(measurements: Iterable[Measurement], profile: Hardware) -> list[Timing]:
    """In the same order. Each model is read once, and one is held at a time."""
    rows = list(measurements)
    found: dict[int, Timing] = {}
    for model in dict.fromkeys(row.model for row in rows):
        network = None
        for index, row in enumerate(rows):
            if row.model == model:
                try:
                    network = network or architecture(model)
                    found[index] = timing(network, row, profile)
                except (DfException, ValueError) as error:
                    raise ValueError(f"{row.where}: {error}") from error
    return [found[index] for index in range(len(rows))]


def architecture(source: str | bytes) -> Network:
    """Time does not depend on weights, so a file may leave their values out."""
    model, rng = read_onnx(source, external_data=True), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and not (tensor.raw_data or tensor.float_data):
            values = rng.random(math.prod(tensor.dims), np.float32) / np.float32(100)
            tensor.raw_data = values.tobytes()
    return load(model.SerializeToString(), as_is=is_quantized(model), name=label(source))


def timing(network: Network, row: Measurement, profile: Hardware) -> Timing:
    # A quantized file runs by its own encodings, whatever the row calls them.
    precision = AS_IS if network.grids or network.given_weights else row.precision
    check_suits(network, Request(precision, {}))
    # Any rate for the vector unit will do: it only asks for the loads that a fitted profile has.
    profile = dataclasses.replace(profile, vector_ops=1)
    layout = Layout(network, profile, None, rounds=precision != "float32")
    assignment = Assignment(layout, precision, {})
    cost = CostModel(assignment).cost(_shapes(network, row))
    for problem in nothing_placed(assignment, cost.ran):
        raise ValueError(f"on the base profile {profile.name!r}, {problem}; choose another base")
    steps = [step for step in cost.steps if step.layer.place == "npu"]
    return Timing(
        row,
        [step.load for step in steps],
        sum(cost.crossings.values()),
        cost.launches,
        sum(step.work.seconds for step in cost.steps if step.layer.place == "cpu"),
        likeness.traits(cost),
        {likeness.precision_of(assignment, step) for step in steps},
        set(map(likeness.operator_of, steps)),
    )


def _shapes(network: Network, row: Measurement) -> Shapes:
    given = parse_shapes(row.shapes, network.inputs)
    if network.is_fixed:
        return {}
    made_up = make_up(network, given, 1)
    for name in made_up.sized:
        raise ValueError(
            f"the input {name!r} has dynamic axes; give the shape that was timed, as "
            f"{name}=1,3,320,320 under 'shape'"
        )
    return Tracer(network).shapes(made_up.samples[0])
