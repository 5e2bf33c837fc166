"""A device's profile: as a dataclass, as versioned JSON, and fitted to timings."""

import dataclasses
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dflow._extras import require
from dflow._json_files import JsonError, JsonObject, read_object
from dflow.device.descriptor import DATA_TYPES, MAX_ELEMENTS
from dflow.device.errors import ProfileError
from dflow.device.hardware import Hardware, known_names
from dflow.device.limits import MAX_RANK, OPERATORS

_VERSION = 1
_SHIPPED = Path(__file__).parent / "profiles"
_FIRST_KEYS = 9  # that every reader of version 1 knows


@dataclasses.dataclass(frozen=True)
class DeviceProfile(Hardware):
    """A device's abilities and the figures from which its times are modelled.

    `operators` are the builder's names, or None for all. `peak_ops` gives operations a second by
    data type, a multiply-add counting as two. Bandwidths are in bytes a second: `memory_bandwidth`
    within the device, `transfer_bandwidth` to and from the host.

    `max_rank` limits tensors, and `max_kernel` and `max_stride` convolutions. A builder refuses to
    pass them, or with `advisory_limits` only warns. The rest describe a real chip more closely, and
    `fit` sets them; docs/chips.md explains each.
    """

    def to_json(self) -> str:
        """The text of a file that `load` reads."""
        document: dict[str, Any] = {"version": _VERSION}
        for index, field in enumerate(dataclasses.fields(self)):
            value = getattr(self, field.name)
            if index < _FIRST_KEYS or value != field.default:
                document[field.name] = value
        return json.dumps(document, indent=2, default=sorted) + "\n"

    @staticmethod
    def shipped() -> list[str]:
        """The names of the profiles that come with dflow: classes of device, then real chips."""
        names = sorted(path.stem for path in _SHIPPED.glob("*.json"))
        return ["default", *sorted(names, key=lambda name: not name.endswith("-npu"))]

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

    @classmethod
    def fit(
        cls,
        measurements: str | os.PathLike[str] | Iterable[Any],
        base: "DeviceProfile | str | os.PathLike[str]" = "mobile-npu",
        *,
        name: str = "fitted",
    ) -> "DeviceProfile":
        """A profile with the abilities of `base`, and rates that explain timings of a real chip.

        `measurements` is a CSV file with the columns "model", "precision" and "milliseconds", or
        dicts with those keys, or such triples. A model is an ONNX file's path, or bytes. Blocks
        while it reads each. Raises ValueError, naming the measurement, for one that is wrong.
        """
        require("onnx", "onnx", "Fitting a profile")
        from dflow.device.fitting import measure, solver, table

        profile = base if isinstance(base, DeviceProfile) else cls.load(base)
        timings = measure.timings(table.read_measurements(measurements), profile)
        return dataclasses.replace(solver.fit(timings, profile)[0], name=name)


def support_limits(profile: DeviceProfile) -> dict[str, Any]:
    """WebNN's `opSupportLimits` record for a profile."""

    def record(types: Iterable[str], low: int = 0, high: int = MAX_RANK) -> dict[str, Any]:
        usable = [name for name in types if name in profile.data_types and low <= profile.max_rank]
        return {
            "data_types": usable,
            "rank_range": {"min": low, "max": min(high, profile.max_rank)},
        }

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
    known_names("the file", document, [field.name for field in dataclasses.fields(DeviceProfile)])
    return document
