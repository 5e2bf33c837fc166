"""QNN's ops that move elements."""

import itertools
from collections.abc import Callable

import numpy as np

from dflow.device.builder import GraphBuilder, Operand
from dflow.device.qnn._op import Op, Translation


def _reshape(b: GraphBuilder, op: Op) -> Operand:
    return b.reshape(op.input(), op.output_shapes[0])


def _change_unit_axes(b: GraphBuilder, op: Op) -> Operand:
    """Squeeze and ExpandDims, whose parameters only repeat what the output's dims say."""
    op.unread -= {"axis", "axes"}
    before, after = op.input().shape, op.output_shapes[0]
    if [n for n in before if n != 1] != [n for n in after if n != 1]:
        raise TypeError(f"{list(before)} and {list(after)} differ in more than axes of size 1")
    return _reshape(b, op)


def _concat(b: GraphBuilder, op: Op) -> Operand:
    parts = op.inputs()
    return b.concat(parts, op.axis(len(parts[0].shape), -1))


def _pack(b: GraphBuilder, op: Op) -> Operand:
    parts = op.inputs()
    axis = op.axis(len(parts[0].shape) + 1)
    return b.concat([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _split(b: GraphBuilder, op: Op) -> list[Operand]:
    x = op.input()
    axis, cuts = op.axis(len(x.shape)), op.integers("split_index")
    sizes = [stop - start for start, stop in itertools.pairwise([0, *cuts, x.shape[axis]])]
    if min(sizes) < 1:
        raise TypeError(f"split_index {cuts} must rise, between 0 and {x.shape[axis]}")
    return b.split(x, sizes, axis=axis)


def _unpack(b: GraphBuilder, op: Op) -> list[Operand]:
    x = op.input()
    axis = op.axis(len(x.shape))
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [b.reshape(part, shape) for part in b.split(x, x.shape[axis], axis=axis)]


def _depth_to_space(b: GraphBuilder, op: Op) -> Operand:
    x, (down, across) = op.input(), op.integers("block_size", 2)
    if len(x.shape) != 4 or min(down, across) < 1 or x.shape[3] % (down * across):
        raise TypeError(
            f"the channels of {list(x.shape)} (NHWC) do not divide into blocks of {[down, across]}"
        )
    batch, height, width, channels = x.shape
    depth = channels // (down * across)
    if op.choice("mode", ["DCR", "CRD"], 0) == "CRD":
        x = b.reshape(x, [batch * height, width, depth, down * across])
        x = b.transpose(x, permutation=[0, 1, 3, 2])
    # In four axes, which is all that some devices have.
    x = b.reshape(x, [batch * height, width, down, across * depth])
    x = b.transpose(x, permutation=[0, 2, 1, 3])
    return b.reshape(x, [batch, height * down, width * across, depth])


def _gather(method: Callable[..., Operand]) -> Translation:
    def translate(b: GraphBuilder, op: Op) -> Operand:
        x, indices = op.inputs(2)
        return method(b, x, indices, axis=op.axis(len(x.shape), 0))

    return translate


def _pad(b: GraphBuilder, op: Op) -> Operand:
    x = op.input()
    amounts = op.integers("pad_amount", 2 * len(x.shape))
    before, after = amounts[::2], amounts[1::2]
    scheme = op.choice("scheme", ["constant", "symmetric", "reflection", "edge"], 0)
    value = op.real("pad_constant_value", 0)
    if scheme != "symmetric":
        return b.pad(x, before, after, mode=scheme, value=value)  # type: ignore[arg-type]
    for axis, (size, *widths) in enumerate(zip(x.shape, before, after, strict=True)):
        if not 0 <= min(widths) <= max(widths) <= size:
            raise TypeError(f"axis {axis} has size {size}, and cannot mirror {widths}")
        mirrored = np.pad(np.arange(size, dtype=np.int32), widths, "symmetric")
        x = b.gather(x, b.constant(mirrored), axis=axis) if any(widths) else x
    return x


def _strided_slice(b: GraphBuilder, op: Op) -> Operand:
    x = op.input()
    ranges = op.integers("ranges", 3 * len(x.shape))
    from_start, to_end, shrink, new_axes = (
        op.integer(name, 0) for name in ("begin_mask", "end_mask", "shrink_axes", "new_axes_mask")
    )
    picks: list[range] = []
    for axis, size in enumerate(x.shape):
        begin, end, stride = ranges[3 * axis : 3 * axis + 3]
        bit = 1 << axis
        if stride == 0:
            raise TypeError(f"the stride on axis {axis} is 0")
        # Going backward, an end of -1 lies before the first element.
        stop = None if to_end & bit or (stride < 0 and end == -1) else end
        start = None if from_start & bit else begin
        picks.append(range(size)[start:][:1] if shrink & bit else range(size)[start:stop:stride])
        if not picks[-1]:
            raise TypeError(f"the range {[begin, end, stride]} of axis {axis} selects nothing")
    y = b.slice(
        x,
        [min(pick[0], pick[-1]) for pick in picks],
        [abs(pick[-1] - pick[0]) + 1 for pick in picks],
        strides=[abs(pick.step) for pick in picks],
    )
    if backward := [axis for axis, pick in enumerate(picks) if pick.step < 0]:
        y = b.reverse(y, axes=backward)
    shape = [size for axis, size in enumerate(y.shape) if not shrink >> axis & 1]
    for axis in range(new_axes.bit_length()):
        if new_axes >> axis & 1:
            shape.insert(axis, 1)
    return b.reshape(y, shape)


TRANSLATIONS: dict[str, Translation] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "ExpandDims": _change_unit_axes,
    "Gather": _gather(GraphBuilder.gather),
    "GatherElements": _gather(GraphBuilder.gather_elements),
    "Pack": _pack,
    "Pad": _pad,
    "Reshape": _reshape,
    "Split": _split,
    "Squeeze": _change_unit_axes,
    "StridedSlice": _strided_slice,
    "Tile": lambda b, op: b.tile(op.input(), op.integers("multiples")),
    "Transpose": lambda b, op: b.transpose(op.input(), permutation=op.integers("perm")),
    "UnPack": _unpack,
}
