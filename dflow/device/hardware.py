"""What a device can do and how fast: the part of a profile that compilers and cost models read."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dflow._suggestions import suggestion
from dflow.device.descriptor import DATA_TYPES
from dflow.device.errors import ProfileError
from dflow.device.limits import MAX_RANK, OPERATORS

_PEAK_OPS = {"float32": 2e12, "float16": 8e12, "int8": 16e12, "int4": 32e12}


@dataclasses.dataclass(frozen=True)
class Hardware:
    """The fields of `DeviceProfile`, which adds files and fitting. Fitting compiles models, so
    the compiler can know only this class."""

    name: str = "default"
    operators: Collection[str] | None = None
    data_types: Collection[str] = DATA_TYPES
    memory_bytes: int = 8 << 30
    peak_ops: Mapping[str, float] = dataclasses.field(default_factory=_PEAK_OPS.copy, hash=False)
    memory_bandwidth: float = 60e9
    transfer_bandwidth: float = 12e9
    launch_seconds: float = 50e-6
    preferred_input_layout: str = "nchw"
    max_rank: int = MAX_RANK
    max_kernel: int | None = None
    max_stride: int | None = None
    advisory_limits: bool = False
    depthwise_ops: float | None = None
    vector_ops: float | None = None
    layer_seconds: float = 0.0
    on_chip_bytes: int = 0
    channel_multiple: int = 1
    source: str = ""
    fitted: Mapping[str, Any] | None = dataclasses.field(default=None, hash=False)

    def __post_init__(self) -> None:
        for key in ("name", "source"):
            if not isinstance(getattr(self, key), str):
                raise ProfileError(f"{key!r} must be text, not {getattr(self, key)!r}")
        if not isinstance(self.advisory_limits, bool):
            raise ProfileError(
                f"'advisory_limits' must be true or false, not {self.advisory_limits!r}"
            )
        if not isinstance(self.peak_ops, Mapping) or not self.peak_ops:
            raise ProfileError("'peak_ops' must map data types to rates, as in {\"int8\": 4e12}")
        known_names("peak_ops", self.peak_ops, DATA_TYPES)
        known_names("preferred_input_layout", [self.preferred_input_layout], ("nchw", "nhwc"))
        types = known_names("data_types", self.data_types, DATA_TYPES)
        if not types:
            raise ProfileError("'data_types' is empty; name at least one")
        checked: dict[str, Any] = {
            "data_types": tuple(name for name in DATA_TYPES if name in types),
            "memory_bytes": math.ceil(_number("memory_bytes", self.memory_bytes)),
            "peak_ops": {k: _number(f"peak_ops.{k}", v) for k, v in self.peak_ops.items()},
            "memory_bandwidth": _number("memory_bandwidth", self.memory_bandwidth),
            "transfer_bandwidth": _number("transfer_bandwidth", self.transfer_bandwidth),
            "launch_seconds": _number("launch_seconds", self.launch_seconds, or_zero=True),
            "layer_seconds": _number("layer_seconds", self.layer_seconds, or_zero=True),
            "on_chip_bytes": math.ceil(_number("on_chip_bytes", self.on_chip_bytes, or_zero=True)),
            "max_rank": _count("max_rank", self.max_rank, MAX_RANK),
            "channel_multiple": _count("channel_multiple", self.channel_multiple),
        }
        optional = {
            "operators": lambda key, names: known_names(key, names, OPERATORS),
            "max_kernel": _count,
            "max_stride": _count,
            "depthwise_ops": _number,
            "vector_ops": _number,
            "fitted": _fit_record,
        }
        for key, check in optional.items():
            if getattr(self, key) is not None:
                checked[key] = check(key, getattr(self, key))  # type: ignore[operator]
        for key, value in checked.items():
            object.__setattr__(self, key, value)

    def supports(self, operator: str, data_type: str | None = None) -> bool:
        """Whether the device has the operator, and the data type if one is given."""
        known = OPERATORS if self.operators is None else self.operators
        return operator in known and (data_type is None or data_type in self.data_types)

    def seconds(self, operations: float, bytes_moved: float, data_type: str) -> float:
        """The modelled time of one operator: that of its arithmetic or its traffic, if longer.

        An unsigned type without a rate has that of its signed twin, and any other the lowest.
        """
        return max(operations / peak_rate(self, data_type), bytes_moved / self.memory_bandwidth)

    def transfer_seconds(self, nbytes: int) -> float:
        """The modelled time of a copy between host and device."""
        return nbytes / self.transfer_bandwidth


def peak_rate(device: Hardware, data_type: str) -> float:
    rates = device.peak_ops
    return rates.get(data_type) or rates.get(data_type.removeprefix("u")) or min(rates.values())


def window_obstacle(device: Hardware, spans: Sequence[int], strides: Sequence[int]) -> str | None:
    """Why the device cannot convolve so, if it cannot. A span includes the dilation."""
    for what, sizes, most in (
        ("kernel spans", spans, device.max_kernel),
        ("stride is", strides, device.max_stride),
    ):
        if most is not None and max(sizes, default=1) > most:
            return f"its {what} {'×'.join(map(str, sizes))}, and the profile allows {most}"
    return None


def known_names(key: str, names: object, known: Collection[str]) -> frozenset[str]:
    where = key if " " in key else repr(key)
    if isinstance(names, str) or not isinstance(names, Collection):
        raise ProfileError(f"{where} must be a list of names, not {names!r}")
    for name in names:
        if not isinstance(name, str) or name not in known:
            mend = suggestion(name, known)
            raise ProfileError(f"{where} has the unknown name {name!r}; {mend}")
    return frozenset(names)


def _number(key: str, value: Any, *, or_zero: bool = False) -> float:
    real = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not (real and 0 <= value < 1e300 and (value or or_zero)):
        kind = "zero or a positive number" if or_zero else "a positive number"
        raise ProfileError(f"{key!r} must be {kind}, not {value!r}")
    return float(value)


def _count(key: str, value: Any, most: int = 2**31) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value <= most:
        raise ProfileError(f"{key!r} must be a whole number from 1 to {most}, not {value!r}")
    return int(value)


def _fit_record(key: str, record: Any) -> dict[str, Any]:
    """What `fit` says of the timings that it had, and of how well it predicted them."""
    fields = ("timings", "precisions", "operators", "median_error", "spread", "ranges")
    if not isinstance(record, Mapping) or set(record) != set(fields):
        raise ProfileError(f"{key!r} must have the keys {', '.join(fields)}; or remove it")
    for part in ("precisions", "operators"):
        names = record[part]
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise ProfileError(f"'{key}.{part}' must be a list of names, not {names!r}")
    ranges = record["ranges"]
    if not isinstance(ranges, Mapping) or not all(
        isinstance(ends, list | tuple) and len(ends) == 2 for ends in ranges.values()
    ):
        raise ProfileError(f"'{key}.ranges' must map names to pairs of numbers, not {ranges!r}")
    return {
        "timings": _count(f"{key}.timings", record["timings"]),
        "precisions": list(record["precisions"]),
        "operators": list(record["operators"]),
        "median_error": _number(f"{key}.median_error", record["median_error"], or_zero=True),
        "spread": _number(f"{key}.spread", record["spread"]),
        "ranges": {
            name: [_number(f"{key}.ranges.{name}", end, or_zero=True) for end in ends]
            for name, ends in ranges.items()
        },
    }
