"""Modelled time, and the part that each unit of the device has in it."""

from collections.abc import Callable, Iterable
from typing import Final, NamedTuple, TypeAlias

from dflow.device.events import Units
from dflow.device.profile import DeviceProfile

# The operators that run on the matrix unit, by WebNN's names.
MATRIX_OPERATORS: Final = frozenset(
    ("conv2d", "conv_transpose2d", "gemm", "gru", "gru_cell", "lstm", "lstm_cell", "matmul")
)


class Work(NamedTuple):
    """In seconds. The units work at the same time, so theirs do not add up to `seconds`."""

    seconds: float = 0.0
    matrix: float = 0.0
    vector: float = 0.0
    loads: float = 0.0
    stores: float = 0.0

    @classmethod
    def of_operator(
        cls,
        profile: DeviceProfile,
        operations: float,
        read: int,
        written: int,
        data_type: str,
        *,
        is_matrix: bool,
    ) -> "Work":
        arithmetic = profile.seconds(operations, 0, data_type)
        return cls(
            profile.seconds(operations, read + written, data_type),
            arithmetic if is_matrix else 0.0,
            0.0 if is_matrix else arithmetic,
            profile.seconds(0, read, data_type),
            profile.seconds(0, written, data_type),
        )

    @classmethod
    def total(cls, parts: Iterable["Work"]) -> "Work":
        return cls(*map(sum, zip(*parts, strict=True)))

    def ratios(self, launch_seconds: float) -> Units:
        """Each unit's share of a dispatch, by Ascend's names. The scalar unit does the launch."""
        whole = (self.seconds + launch_seconds) or 1
        names = "mac_ratio", "vec_ratio", "mte2_ratio", "mte3_ratio", "scalar_ratio"
        parts = (*self[1:], launch_seconds)
        return tuple((name, round(s / whole, 4)) for name, s in zip(names, parts, strict=True))


NO_WORK: Final = Work()

# Fixed, or worked out from the shapes of the inputs.
ModelledWork: TypeAlias = Work | Callable[[list[tuple[int, ...]]], Work]
