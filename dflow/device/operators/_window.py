"""The geometry of a window that slides over an image."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflow.device.operators._call import OperatorCall, Shape

Layout = Literal["nchw", "nhwc"]
LAYOUTS = ("nchw", "nhwc")


def rearrange(shape: Sequence[int], source: str, target: str) -> Shape:
    """A shape in the layout `source`, as it is in the layout `target`."""
    return tuple(shape[source.index(letter)] for letter in target)


class Slide(NamedTuple):
    """The window's movement along one axis."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def positions(self, *, ceil: bool = False) -> int:
        room = self.size + self.before + self.after - self.span
        return (room + (self.stride - 1 if ceil else 0)) // self.stride + 1

    def fitted(self, positions: int) -> "Slide":
        """With the end padding at which rounding down gives exactly `positions`."""
        end = (positions - 1) * self.stride + self.span
        return self._replace(after=max(0, end - self.size - self.before))

    def counts(self) -> NDArray[np.int64]:
        """How many elements of the input, not of the padding, each position covers."""
        starts = np.arange(self.positions(), dtype=np.int64) * self.stride - self.before
        first = np.maximum(0, -(starts // self.dilation))
        last = np.minimum(self.window - 1, (self.size - 1 - starts) // self.dilation)
        counts: NDArray[np.int64] = np.maximum(0, last - first + 1)
        return counts


def slides(
    call: OperatorCall,
    image: Sequence[int],
    window: Sequence[int],
    padding: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> list[Slide]:
    """Check the options that convolutions and pools share. Gives the height's, then the width's."""
    pads = (0, 0, 0, 0) if padding is None else call.integers("padding", padding, 4)
    hops = (1, 1) if strides is None else call.integers("strides", strides, 2, low=1)
    gaps = (1, 1) if dilations is None else call.integers("dilations", dilations, 2, low=1)
    return list(map(Slide, image, window, hops, gaps, pads[::2], pads[1::2]))


def check_fit(call: OperatorCall, axes: Sequence[Slide]) -> None:
    for name, slide in zip(("height", "width"), axes, strict=True):
        padded = slide.size + slide.before + slide.after
        if slide.span > padded:
            call.fail(f"the window spans {slide.span}, more than the padded {name} of {padded}")


def attributes(axes: Sequence[Slide]) -> dict[str, Any]:
    """The same window in ONNX's terms."""
    return {
        "kernel_shape": [slide.window for slide in axes],
        "strides": [slide.stride for slide in axes],
        "dilations": [slide.dilation for slide in axes],
        "pads": [slide.before for slide in axes] + [slide.after for slide in axes],
    }
