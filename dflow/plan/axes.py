"""Where a model has its batch and its lengths."""

from typing import NamedTuple


class InputAxes(NamedTuple):
    name: str
    batch: int = 0
    length: int = 0  # the axis of an item that `pad` extends, or -1
    length_name: str | None = None
    leads_with_one: bool = False  # so a lone item may get axis 0 in place of `batch`


class OutputAxes(NamedTuple):
    name: str
    batch: int | None = 0  # None if it has none, and each message gets all of it
    sizes: tuple[int | str | None, ...] | None = None  # of a row, as the file has them


class ModelAxes(NamedTuple):
    """Of a node's own inputs and outputs, which leaves out constants and states."""

    inputs: tuple[InputAxes, ...]
    outputs: tuple[OutputAxes, ...]
    is_guessed: bool = True  # the first batches must be checked against single runs
    runs_alone: bool = False
    has_noise: bool = False  # its values depend a little on the rest of the batch
    takes_any_size: bool = False  # of batch, as far as its file tells

    @classmethod
    def unknown(cls, inputs: int, outputs: int) -> "ModelAxes":
        return cls(
            tuple(InputAxes(str(port)) for port in range(inputs)),
            tuple(OutputAxes(str(port)) for port in range(outputs)),
        )
