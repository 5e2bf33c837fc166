"""Chooses the encodings of a model's activations, with `onnxruntime.quantization`."""

import importlib
import itertools
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.masks import Range, mask_ranges
from dflow.device.whole_model.network import Network, empty_like, writes
from dflow.device.whole_model.samples import Samples, feeds
from dflow.dtypes import ScaleOffset
from dflow.errors import GraphError
from dflow.models import open_session, session_options
from dflow.models.sessions import onnxruntime

_SAMPLES_AT_ONCE = 16  # the calibrator keeps each sample's extremes until its input ends


def quantization_tools(module: str = "") -> Any:
    """`onnxruntime.quantization`, or a module in it."""
    onnxruntime()
    return importlib.import_module(f"onnxruntime.quantization{module and '.'}{module}")


def choose_encodings(assignment: Assignment, seen: Mapping[str, Range]) -> dict[str, ScaleOffset]:
    """An encoding for each tensor that the assignment rounds, from its lowest and highest value."""
    network, precision = assignment.network, assignment.precision
    ranges = {**seen, **mask_ranges(network, assignment.masks, seen)}
    for port in network.inputs:
        if not all(map(math.isfinite, ranges.get(port.name, ()))):
            raise ValueError(
                f"calibration: input {port.name!r} holds an infinity; mend or drop that sample"
            )
    wanted = assignment.entering | assignment.produced | assignment.masks
    tools = quantization_tools()
    outline = empty_like(network.model)
    outline.graph.node.extend(network.nodes)
    config = quantization_tools("execution_providers.qnn").get_qnn_qdq_config(
        outline,
        None,
        activation_type=tools.QuantType[f"QUInt{precision.activation_bits}"],
    )
    encodings = {}
    for name in filter(wanted.__contains__, ranges):
        fixed = config.extra_options["TensorQuantOverrides"].get(name, [{}])[0]
        if "scale" in fixed:
            encodings[name] = ScaleOffset(fixed["scale"], -int(fixed["zero_point"]))
        else:
            least = config.extra_options["MinimumRealRange"]
            encodings[name] = encode_range(ranges[name], precision.activation_bits, least)
    return encodings


def encode_range(span: Range, bits: int, least: float | None = None) -> ScaleOffset:
    """The unsigned encoding that covers `span` and zero, and a width of at least `least`."""
    low, high = (np.array(end, np.float32) for end in span)
    levels = (np.array(end, f"uint{bits}") for end in (0, 2**bits - 1))
    compute = quantization_tools("quant_utils").compute_scale_zp
    with np.errstate(over="ignore"):
        zero_point, scale = compute(low, high, *levels, min_real_range=least)
    return ScaleOffset(min(scale, np.finfo(np.float32).max / 2**bits), -int(zero_point))


def _without_nan(samples: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for index, sample in enumerate(samples):
        for name, value in sample.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
                raise ValueError(f"calibration[{index}]: input {name!r} holds NaN; mend or drop it")
        yield sample


def _interleave(network: Network, added: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Put each added node right after the maker of its input, so that no tensor is kept for it."""
    position = {name: index for index, node in enumerate(network.nodes) for name in node.output}
    for node in added:
        position[node.output[0]] = position.get(node.input[0], -1)
    return sorted([*network.nodes, *added], key=lambda node: position[writes([node])[0]])


def observe_ranges(network: Network, calibration: Samples) -> dict[str, Range]:
    """The lowest and highest value of each float tensor, in the model's order."""
    names = [*(port.name for port in network.inputs), *writes(network.nodes)]
    tensors = list(filter(network.is_float, names))
    samples = _without_nan(feeds(network, calibration, "calibration"))
    if not tensors:
        for _ in samples:  # wrong data is still an error
            pass
        return {}
    # The calibrator works on files, so give it a stub that only takes the tensors. The
    # operators that it adds to find their extremes then go on the real model.
    stub = empty_like(network.model)
    stub.graph.input.extend(network.values[name] for name in tensors)
    stub.graph.node.append(helper.make_node("Stub", tensors, [], domain="dflow"))
    stub.opset_import.append(helper.make_opsetid("dflow", 1))
    for value in stub.graph.input:
        value.type.tensor_type.ClearField("shape")
    with tempfile.TemporaryDirectory(prefix="dflow-") as folder:
        path = Path(folder, "stub.onnx")
        onnx.save_model(stub, path)
        calibrator = quantization_tools().MinMaxCalibrater(
            path, augmented_model_path=str(Path(folder, "augmented.onnx"))
        )
        calibrator.augment_graph()
    added = calibrator.model.graph
    nodes = _interleave(network, [node for node in added.node if node.domain != "dflow"])
    options = session_options(optimize=False)
    options.execution_order = onnxruntime().ExecutionOrder.PRIORITY_BASED  # that is, as listed
    model = network.assemble(nodes, added.output, added.initializer)
    session = open_session(model.SerializeToString(), options=options, name=network.name)
    calibrator.infer_session = SimpleNamespace(
        get_outputs=lambda: added.output, run=lambda _, feed: session.run(feed)
    )
    try:
        for first in samples:
            batch = itertools.chain([first], itertools.islice(samples, _SAMPLES_AT_ONCE - 1))
            calibrator.collect_data(SimpleNamespace(get_next=lambda b=batch: next(b, None)))
    except GraphError as error:
        raise ValueError(f"the calibration data does not suit the model: {error}") from error
    finally:
        session.close()
    found = calibrator.compute_data()
    ranges = {name: tuple(float(end.item()) for end in found[name].range_value) for name in tensors}
    # A tensor that was always empty has its ends the wrong way round.
    return {name: (0.0, 0.0) if low > high else (low, high) for name, (low, high) in ranges.items()}
