"""QNN's ops that WebNN's operators cannot spell well. Each counts as the nearest of those."""

import math

import numpy as np
from numpy.typing import NDArray

from dflow.device.builder import GraphBuilder, Operand
from dflow.device.operators._call import OperatorCall
from dflow.device.operators._values import Value, integers
from dflow.device.operators.resampling import centres, sample
from dflow.device.qnn._op import Op, Translation


def _positions(
    size: int, new_size: int, *, corners: bool, half_pixel: bool
) -> tuple[NDArray[np.int64], int]:
    """Where each output samples the input, as numerators and their denominator."""
    outputs = np.arange(new_size, dtype=np.int64)
    if corners:
        return outputs * (size - 1), max(new_size - 1, 1)
    return centres(size, new_size) if half_pixel else (outputs * size, new_size)


def _resize(b: GraphBuilder, op: Op, *, linear: bool) -> Operand:
    x, declared = op.input(), op.output_shapes[0]
    call = OperatorCall(b, "resample2d", "", input=x)
    corners, half_pixel = op.flag("align_corners"), op.flag("half_pixel_centers")
    if corners and half_pixel:
        raise TypeError("align_corners and half_pixel_centers exclude each other; set one")
    if linear and op.flag("antialias"):
        raise TypeError("antialias is not covered; leave it false")
    if len(declared) != 4:
        raise TypeError(f"expected an output of 4 dimensions (NHWC), not {list(declared)}")
    y = x._value.cast(np.float64) if linear else x._value
    for axis in (2, 1):
        size = x.shape[axis]
        positions, unit = _positions(size, declared[axis], corners=corners, half_pixel=half_pixel)
        if not linear:  # unlike WebNN, a tie goes up, and without either flag all goes down
            positions, unit = (2 * positions + unit * (corners or half_pixel)) // (2 * unit), 1
        y = sample(y, axis, size, positions, unit, linear=linear)
    if linear and not x._value.is_float:
        y = y.apply("Round")
    return call.result(y, (x.shape[0], *declared[1:3], x.shape[3]))


def _top_k(b: GraphBuilder, op: Op) -> list[Operand]:
    x, k, largest = op.input(), op.integer("k"), op.flag("largest", True)
    call = OperatorCall(b, "arg_max" if largest else "arg_min", "", input=x)
    if not 1 <= k <= x.shape[-1]:
        raise TypeError(f"the parameter 'k' is {k}, expected 1 to {x.shape[-1]}")
    keys = x._value if x._value.is_float else x._value.cast(np.int64)
    top = keys.apply("TopK", integers([k]), largest=int(largest))
    top.node.width = 2
    shape = (*x.shape[:-1], k)
    return [
        call.result(top, shape, name="input", operations=math.prod(x.shape)),
        call.result(Value(top.node, np.int64, 1), shape, "int32"),
    ]


TRANSLATIONS: dict[str, Translation] = {
    "ResizeBilinear": lambda b, op: _resize(b, op, linear=True),
    "ResizeNearestNeighbor": lambda b, op: _resize(b, op, linear=False),
    "TopK": _top_k,
}
