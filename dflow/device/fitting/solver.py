"""Finds the rates at which the cost model explains a chip's timings.

The unknowns are the logarithms of a profile's rates. An error counts as a ratio, and a large one
ever less, since published timings have outliers. Each rate is also drawn weakly to the base
profile's, scaled to the chip's overall speed, so that few timings give a sane profile too.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from dflow.device.fitting.measure import Timing
from dflow.device.hardware import Hardware, peak_rate
from dflow.device.work import Load, arithmetic_seconds, traffic_seconds

Vector: TypeAlias = NDArray[np.float64]
_Profile = TypeVar("_Profile", bound=Hardware)

FEWEST_FAMILIES: Final = 3
_COVERAGE: Final = 0.8
# The cost model itself misses by about this much on new architectures, however well a few agree.
_LEAST_SPREAD: Final = 1.2
_NOISE: Final = 0.1  # the error, as a logarithm, at which a timing has half its weight
_LEAST_NOISE: Final = 0.02
# How far a rate is expected to lie from the base's, as a logarithm, where that is not 1. A measured
# transfer includes the driver's conversions, which no data sheet has.
_LEEWAYS: Final = {"transfer_bandwidth": 3}
_STEPS: Final = 40
_DURATIONS: Final = ("launch_seconds", "layer_seconds")


class _Runs:
    """Timings in a form in which the times of all their layers take a few array operations."""

    def __init__(self, timings: Sequence[Timing]) -> None:
        groups: dict[tuple[Any, ...], list[tuple[Any, ...]]] = defaultdict(list)
        for index, timing in enumerate(timings):
            for load in timing.loads:
                groups[load[:2]].append((index, *load[2:]))
        self._groups = []
        for kind, rows in groups.items():
            owners, *columns = np.array(rows, float).T
            self._groups.append((owners.astype(int), Load(*kind, *columns)))
        self.data_types = sorted({load.data_type for _, load in self._groups})
        self._fixed = np.array(
            [(t.transfer_bytes, t.launches, len(t.loads), t.cpu_seconds) for t in timings]
        )

    def seconds(self, device: Hardware) -> Vector:
        rates = device.transfer_seconds(1), device.launch_seconds, device.layer_seconds, 1
        total: Vector = self._fixed @ rates
        for owners, load in self._groups:
            each = np.maximum(arithmetic_seconds(device, load), traffic_seconds(device, load))
            total += np.bincount(owners, each, len(total))
        return total


def predict(device: Hardware, timings: Sequence[Timing]) -> Vector:
    """The latency that a report would give for each."""
    return _Runs(timings).seconds(device)


def fit(timings: Sequence[Timing], base: _Profile) -> tuple[_Profile, Vector]:
    """The profile, and the predictions from `left_out`, of which it also holds a record."""
    if (count := len({timing.measurement.family for timing in timings})) < FEWEST_FAMILIES:
        raise ValueError(
            f"a fit needs timings of at least {FEWEST_FAMILIES} models or families of them, to "
            f"test itself on each in turn, and there are {count}; ten unlike ones are better"
        )
    predicted = left_out(timings, base)
    ratios = predicted / [timing.measurement.seconds for timing in timings]
    misses = np.sort(np.abs(np.log(ratios)))
    # A new timing is as likely to fall in any of the gaps between these, or beyond the last.
    rank = min(math.ceil(_COVERAGE * (len(misses) + 1)), len(misses))
    traits = {name: [timing.traits[name] for timing in timings] for name in timings[0].traits}
    record = {
        "timings": len(timings),
        "precisions": sorted(set().union(*(timing.precisions for timing in timings))),
        "operators": sorted(set().union(*(timing.operators for timing in timings))),
        "median_error": _rounded(float(np.median(np.abs(ratios - 1)))),
        "spread": _rounded(max(math.exp(misses[rank - 1]), _LEAST_SPREAD)),
        "ranges": {name: [min(values), max(values)] for name, values in traits.items()},
    }
    return dataclasses.replace(solve(timings, base), source="", fitted=record), predicted


def left_out(timings: Sequence[Timing], base: Hardware) -> Vector:
    """The prediction for each timing by a fit to the other families."""
    families = [timing.measurement.family for timing in timings]
    predicted = np.zeros(len(timings))
    for family in dict.fromkeys(families):
        others = [timing for timing in timings if timing.measurement.family != family]
        is_own = [each == family for each in families]
        predicted[is_own] = predict(solve(others, base), timings)[is_own]
    return predicted


def solve(timings: Sequence[Timing], base: _Profile) -> _Profile:
    runs, measured = _Runs(timings), np.log([timing.measurement.seconds for timing in timings])
    start = _starting_rates(base, runs.data_types)
    bare = Hardware(on_chip_bytes=base.on_chip_bytes)

    def rates(slowdowns: Vector) -> dict[str, float]:
        signs = (1 if name in _DURATIONS else -1 for name in start)
        pairs = zip(start.items(), signs, slowdowns, strict=True)
        return {name: value * math.exp(sign * slower) for (name, value), sign, slower in pairs}

    def errors(slowdowns: Vector) -> Vector:
        found: Vector = np.log(runs.seconds(_with_rates(bare, rates(slowdowns))))
        return found - measured

    pull = np.array([_LEEWAYS.get(name, 1) for name in start], float) ** -2

    def loss(point: Vector) -> float:
        strain = pull @ (point - np.median(point)) ** 2
        return float(np.log1p((errors(point) / _NOISE) ** 2).sum() + strain)

    # A layer is bound by arithmetic or by memory, and the other rate has no slope. So try both.
    level = -np.median(errors(np.zeros(len(start))))
    memory = np.array([name == "memory_bandwidth" for name in start])
    point = min((_descend(errors, level + shift * memory, pull) for shift in (0, -2)), key=loss)
    # A type that was not timed keeps its proportion to one that was.
    gain = math.exp(-point[len(runs.data_types) - 1])
    untimed = {name: rate * gain for name, rate in base.peak_ops.items()}
    return _with_rates(base, {k: _rounded(v) for k, v in (untimed | rates(point)).items()})


def _descend(errors: Callable[[Vector], Vector], point: Vector, pull: Vector) -> Vector:
    """By Gauss and Newton's method, with the weights of Cauchy's loss."""
    for step in range(_STEPS):
        residuals = errors(point)
        slopes = np.array([errors(point + 1e-4 * axis) - residuals for axis in np.eye(len(point))])
        slopes /= 1e-4
        # Timings that the model explains well are trusted more, if they outnumber the rates.
        scatter = 3 * np.median(np.abs(residuals)) / max(1 - len(point) / len(residuals), 0.01)
        noise = np.clip(scatter, _LEAST_NOISE, _NOISE)
        outlying = noise * (1 + 3 * 0.6**step)  # at first no timing is taken for an outlier
        weighted = slopes / (noise**2 * (1 + (residuals / outlying) ** 2))
        downhill = -weighted @ residuals - pull * (point - np.median(point))
        change = np.linalg.solve(weighted @ slopes.T + np.diag(pull + 1), downhill)
        point = point + np.clip(change, -1, 1)
        if step > 8 and np.abs(change).max() < 0.003:
            break
    return point


def _starting_rates(base: Hardware, data_types: Sequence[str]) -> dict[str, float]:
    """Where the base has no such figure, it is guessed in proportion to those that it has."""
    peak = peak_rate(base, "int8")
    launch = base.launch_seconds or 1e-5
    return {name: peak_rate(base, name) for name in data_types} | {
        "depthwise_ops": base.depthwise_ops or peak / 32,
        "vector_ops": base.vector_ops or peak / 128,
        "memory_bandwidth": base.memory_bandwidth,
        "transfer_bandwidth": base.transfer_bandwidth,
        "launch_seconds": launch,
        "layer_seconds": base.layer_seconds or launch / 100,
    }


def _with_rates(device: _Profile, rates: Mapping[str, float]) -> _Profile:
    """`rates` are fields, or the peak rates of data types."""
    fields: dict[str, Any] = {name: rate for name, rate in rates.items() if hasattr(device, name)}
    peaks = {name: rate for name, rate in rates.items() if name not in fields}
    return dataclasses.replace(device, peak_ops=peaks, **fields)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
