"""What a class of device can do and how fast, as a dataclass and as versioned JSON."""

import dataclasses
import json
import math
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dflow._json_files import JsonError, JsonObject, read_object
from dflow._suggestions import suggestion
from dflow.device.descriptor import DATA_TYPES, MAX_ELEMENTS
from dflow.device.errors import ProfileError
from dflow.device.limits import MAX_RANK, OPERATORS

_VERSION = 1
_SHIPPED = Path(__file__).parent / "profiles"
_PEAK_OPS = {"float32": 2e12, "float16": 8e12, "int8": 16e12, "int4": 32e12}


@dataclasses.dataclass(frozen=True)
class DeviceProfile:
    """A device's abilities and the figures from which its times are modelled.

    `operators` are the builder's names, or None for all. `peak_ops` gives operations a second by
    data type, a multiply-add counting as two. Bandwidths are in bytes a second: `memory_bandwidth`
    within the device, `transfer_bandwidth` to and from the host.
    """

    name: str = "default"
    operators: Collection[str] | None = None
    data_types: Collection[str] = DATA_TYPES
    memory_bytes: int = 8 << 30
    peak_ops: Mapping[str, float] = dataclasses.field(default_factory=_PEAK_OPS.copy, hash=False)
    memory_bandwidth: float = 60e9
    transfer_bandwidth: float = 12e9
    launch_seconds: float = 50e-6
    preferred_input_layout: str = "nchw"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ProfileError(f"'name' must be text, not {self.name!r}")
        if not isinstance(self.peak_ops, Mapping) or not self.peak_ops:
            raise ProfileError("'peak_ops' must map data types to rates, as in {\"int8\": 4e12}")
        _names("peak_ops", self.peak_ops, DATA_TYPES)
        _names("preferred_input_layout", [self.preferred_input_layout], ("nchw", "nhwc"))
        types = _names("data_types", self.data_types, DATA_TYPES)
        if not types:
            raise ProfileError("'data_types' is empty; name at least one")
        checked = {
            "data_types": tuple(name for name in DATA_TYPES if name in types),
            "memory_bytes": math.ceil(_number("memory_bytes", self.memory_bytes)),
            "peak_ops": {k: _number(f"peak_ops.{k}", v) for k, v in self.peak_ops.items()},
            "memory_bandwidth": _number("memory_bandwidth", self.memory_bandwidth),
            "transfer_bandwidth": _number("transfer_bandwidth", self.transfer_bandwidth),
            "launch_seconds": _number("launch_seconds", self.launch_seconds, or_zero=True),
        }
        if self.operators is not None:
            checked["operators"] = _names("operators", self.operators, OPERATORS)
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
        rates = self.peak_ops
        rate = rates.get(data_type) or rates.get(data_type.removeprefix("u")) or min(rates.values())
        return max(operations / rate, bytes_moved / self.memory_bandwidth)

    def transfer_seconds(self, nbytes: int) -> float:
        """The modelled time of a copy between host and device."""
        return nbytes / self.transfer_bandwidth

    def to_json(self) -> str:
        """The text of a file that `load` reads."""
        document = {"version": _VERSION, **dataclasses.asdict(self)}
        return json.dumps(document, indent=2, default=sorted) + "\n"

    @staticmethod
    def shipped() -> list[str]:
        """The names of the profiles that come with dflow."""
        return ["default", *sorted(path.stem for path in _SHIPPED.glob("*.json"))]

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "DeviceProfile":
        """A shipped profile by its name, or a JSON file by its path. Raises ProfileError."""
        if source == "default":
            return cls()
        path = _SHIPPED / f"{source}.json" if source in cls.shipped() else Path(source).expanduser()
        try:
            return cls(**{"name": path.stem, **_read(path)})
        except ProfileError as error:
            raise ProfileError(f"device profile {str(path)!r}: {error}") from None


def support_limits(profile: DeviceProfile) -> dict[str, Any]:
    """WebNN's `opSupportLimits` record for a profile."""

    def record(types: Iterable[str], low: int = 0, high: int = MAX_RANK) -> dict[str, Any]:
        usable = [name for name in types if name in profile.data_types]
        return {"data_types": usable, "rank_range": {"min": low, "max": high}}

    limits: dict[str, Any] = {
        "preferred_input_layout": profile.preferred_input_layout,
        "max_tensor_byte_length": min(profile.memory_bytes, MAX_ELEMENTS * 8),
        **{role: record(DATA_TYPES) for role in ("input", "constant", "output")},
    }
    for operator, operands in OPERATORS.items():
        limits[operator] = {
            name: record(
                of.data_types if profile.supports(operator) else (), of.min_rank, of.max_rank
            )
            for name, of in operands.items()
        }
    return limits


def _read(path: Path) -> dict[str, Any]:
    try:
        document = read_object(path)
    except OSError as error:
        shipped = ", ".join(DeviceProfile.shipped())
        raise ProfileError(f"{error.strerror}; name a JSON file or one of {shipped}") from None
    except JsonError as error:
        raise ProfileError(str(error)) from None
    for part in (document, *document.values()):
        if isinstance(part, JsonObject) and part.repeated:
            raise ProfileError(f"the key {part.repeated[0]!r} occurs twice; keep one")
    if "version" not in document:
        raise ProfileError(f"the key 'version' is missing; add \"version\": {_VERSION}")
    version = document.pop("version")
    if version != _VERSION or isinstance(version, bool):
        raise ProfileError(
            f"'version' is {version!r}, but this dflow reads only the number {_VERSION}"
        )
    _names("the file", document, [field.name for field in dataclasses.fields(DeviceProfile)])
    return document


def _names(key: str, names: object, known: Collection[str]) -> frozenset[str]:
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
