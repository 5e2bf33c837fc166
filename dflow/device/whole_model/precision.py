"""The precisions that a model can be compiled to."""

from typing import Final, NamedTuple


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


PRECISIONS: Final = {
    precision.name: precision
    for precision in (
        Precision("float32", 32, 32, ("float32",)),
        Precision("float16", 16, 16, ("float16",)),
        Precision("int8", 8, 8, ("int8",), is_integer=True),
        Precision("w8a16", 16, 8, ("int8",), is_integer=True),
        Precision("w4a16", 16, 4, ("int8", "int4"), is_integer=True),
    )
}
