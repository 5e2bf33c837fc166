"""Chooses the grids of a model's activations, by the rules of `onnxruntime.quantization`."""

import importlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from dflow.device.whole_model.assignment import Assignment
from dflow.device.whole_model.masks import Range, mask_ranges
from dflow.device.whole_model.network import Network, empty_like
from dflow.device.whole_model.precision import Grid
from dflow.device.whole_model.samples import Samples, copies, feeds
from dflow.device.whole_model.tracing import Tracer
from dflow.errors import GraphError
from dflow.models.sessions import onnxruntime

CALIBRATORS: Final = ("minmax", "percentile", "entropy")
_PERCENTILE = 99.999
_BINS = {"percentile": 2048, "entropy": 512}  # the search for least entropy takes their square
_ENTROPY_LEVELS = 128
# A sparse histogram diverges least when most of it is cut off, so it is not searched.
_ENTROPY_VALUES = 16 * _BINS["entropy"]


def quantization_tools(module: str = "") -> Any:
    """`onnxruntime.quantization`, or a module in it."""
    onnxruntime()
    return importlib.import_module(f"onnxruntime.quantization{module and '.'}{module}")


class Calibration:
    """`seen` has the lowest and highest value of each float tensor that the samples reached."""

    def __init__(self, network: Network, samples: Samples, calibrator: str) -> None:
        self._network = network
        self._configs: dict[int, Any] = {}
        self._probabilities = {n.output[0] for n in network.nodes if n.op_type == "Softmax"}
        tracer = Tracer(network)
        given: Iterable[dict[str, Any]] = _without_nan(feeds(network, samples, "calibration"))
        if calibrator != "minmax":  # a histogram needs the extremes first
            given = copies(given)

        def tensors() -> Iterator[tuple[str, NDArray[Any]]]:
            for feed in given:
                yield from (item for item in tracer.tensors(feed) if network.is_float(item[0]))

        try:
            self.seen = self._ranges = _extremes(tensors())
            if calibrator != "minmax":
                self._ranges = self.seen | _trimmed(tensors(), self.seen, calibrator)
        except GraphError as error:
            raise ValueError(f"the calibration data does not suit the model: {error}") from error

    def grids(self, assignment: Assignment) -> dict[str, Grid]:
        """One for each tensor that is rounded to integers, and for each constant mask."""
        network, masks = self._network, assignment.masks
        ranges = {**self._ranges, **mask_ranges(network, masks, self.seen)}
        for port in network.inputs:
            if not all(map(math.isfinite, ranges.get(port.name, ()))):
                raise ValueError(
                    f"calibration: input {port.name!r} holds an infinity; mend or drop that sample"
                )
        bits = {
            name: assignment.formats[name].activation_bits
            for name in assignment.entering | assignment.produced
            if assignment.formats[name].is_integer
        }
        for layer in assignment.on("npu") if masks else ():
            for weight in assignment.weights(layer).values():
                if weight.name in masks and weight.form == "integer":
                    bits[weight.name] = weight.bits
        return {name: self._grid(name, ranges[name], bits[name]) for name in ranges if name in bits}

    def _grid(self, name: str, span: Range, bits: int) -> Grid:
        if bits not in self._configs:
            outline = empty_like(self._network.model)
            outline.graph.node.extend(self._network.nodes)
            self._configs[bits] = quantization_tools("execution_providers.qnn").get_qnn_qdq_config(
                outline, None, activation_type=quantization_tools().QuantType[f"QUInt{bits}"]
            )
        options = self._configs[bits].extra_options
        fixed = options["TensorQuantOverrides"].get(name, [{}])[0]
        if "scale" in fixed:
            return Grid(float(fixed["scale"]), int(fixed["zero_point"]), f"uint{bits}")
        grid = grid_over(span, bits, options["MinimumRealRange"])
        if bits == 8 and name in self._probabilities:
            # Integer kernels of Softmax take the levels in 1 to be a whole number, rounded down.
            whole = np.float32(1 / math.floor(1 / grid.scale + 0.01))
            return grid._replace(scale=float(np.nextafter(whole, np.float32(0))))
        return grid


def grid_over(span: Range, bits: int, least: float | None = None) -> Grid:
    """The unsigned grid that covers `span` and zero, and a width of at least `least`."""
    low, high = (np.array(end, np.float32) for end in span)
    levels = (np.array(end, f"uint{bits}") for end in (0, 2**bits - 1))
    compute = quantization_tools("quant_utils").compute_scale_zp
    with np.errstate(over="ignore"):
        zero_point, scale = compute(low, high, *levels, min_real_range=least)
    scale = np.float32(min(scale, np.finfo(np.float32).max / 2**bits))
    return Grid(float(scale), int(zero_point), f"uint{bits}")


def _without_nan(samples: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for index, sample in enumerate(samples):
        for name, value in sample.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
                raise ValueError(f"calibration[{index}]: input {name!r} holds NaN; mend or drop it")
        yield sample


def _extremes(tensors: Iterable[tuple[str, NDArray[Any]]]) -> dict[str, Range]:
    seen: dict[str, Range] = {}
    for name, values in tensors:
        low, high = seen.get(name, (math.inf, -math.inf))
        seen[name] = float(values.min(initial=low)), float(values.max(initial=high))
    # A tensor that was always empty has its ends the wrong way round.
    return {name: (0.0, 0.0) if low > high else (low, high) for name, (low, high) in seen.items()}


def _trimmed(
    tensors: Iterable[tuple[str, NDArray[Any]]], seen: Mapping[str, Range], calibrator: str
) -> dict[str, Range]:
    """Ranges without outliers. ONNX Runtime's own collector prints, and holds every tensor."""
    bins = _BINS[calibrator]
    edges = {
        name: np.linspace(-max(-low, high), max(-low, high), bins + 1)
        for name, (low, high) in seen.items()
        if -math.inf < low < high < math.inf
    }
    counts = {name: np.zeros(bins, np.int64) for name in edges}
    for name, values in tensors:
        if name in edges:
            ends = edges[name][0], edges[name][-1]
            counts[name] += np.histogram(values.astype(float), bins, ends)[0]
    collector = quantization_tools("calibrate").HistogramCollector
    ranges = {}
    for name, count in counts.items():
        if calibrator == "percentile":
            tail = (100 - _PERCENTILE) / 200
            first, last = np.searchsorted(np.cumsum(count) / count.sum(), [tail, 1 - tail])
            low, high = edges[name][[first, last + 1]]
        elif count.sum() < _ENTROPY_VALUES:
            continue
        else:
            histogram = count, edges[name], *map(np.float64, seen[name])
            low, high = collector.get_entropy_threshold(None, histogram, _ENTROPY_LEVELS)
        ranges[name] = max(float(low), seen[name][0]), min(float(high), seen[name][1])
    return ranges
