"""The precisions that a model can be compiled to, and the grids of the integer ones."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import numpy as np

from dflow.dtypes import ScaleOffset


class Precision(NamedTuple):
    name: str
    activation_bits: int
    weight_bits: int
    data_types: tuple[str, ...]  # that the profile must have; the first gives the peak rate
    is_integer: bool = False

    @property
    def passes(self) -> int:
        """A 16-bit integer goes through 8-bit multipliers twice."""
        return self.activation_bits // 8 if self.is_integer else 1


FLOAT32: Final = Precision("float32", 32, 32, ("float32",))
FLOAT16: Final = Precision("float16", 16, 16, ("float16",))
INT8: Final = Precision("int8", 8, 8, ("int8",), is_integer=True)
W8A16: Final = Precision("w8a16", 16, 8, ("int8",), is_integer=True)
W4A16: Final = Precision("w4a16", 16, 4, ("int8", "int4"), is_integer=True)
PRECISIONS: Final = {each.name: each for each in (FLOAT32, FLOAT16, INT8, W8A16, W4A16)}
#: Each layer has the precision that the model's own encodings give it.
AS_IS: Final = "as-is"


def widest(precisions: Iterable[Precision]) -> Precision:
    """The one whose activations can hold those of the others."""
    return max(precisions, key=lambda each: (each.activation_bits, not each.is_integer))


class Grid(NamedTuple):
    """The values that a tensor of integers stands for, as ONNX describes them."""

    scale: float
    zero_point: int
    dtype: str

    @property
    def bits(self) -> int:
        return np.iinfo(self.dtype).bits

    @property
    def span(self) -> tuple[float, float]:
        levels = np.iinfo(self.dtype)
        low, high = ((end - self.zero_point) * self.scale for end in (levels.min, levels.max))
        return low, high

    @property
    def encoding(self) -> ScaleOffset:
        return ScaleOffset(self.scale, -self.zero_point)
