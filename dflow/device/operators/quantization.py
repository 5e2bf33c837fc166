"""Linear quantization. Each scale and zero point covers one block, which may span several axes."""

import numpy as np

from dflow.device.operators._call import Family, Operand, OperatorCall, integer_range
from dflow.device.operators._values import Value


def _blocked(
    call: OperatorCall, input: Operand, scale: Operand, zero_point: Operand
) -> list[Value]:
    """The three operands as floats that hold every level exactly, shaped so as to broadcast."""
    call.expect_shape("zero_point", zero_point, scale.shape)
    if len(scale.shape) != len(input.shape):
        call.fail(f"scale has rank {len(scale.shape)}, expected the input's {len(input.shape)}")
    blocks: list[int] = []
    parameters: list[int] = []
    for axis, (size, count) in enumerate(zip(input.shape, scale.shape, strict=True)):
        if size % count:
            call.fail(f"axis {axis} has size {size}, which {count} scales do not divide")
        blocks += [count, size // count] if 1 < count < size else [size]
        parameters += [count, 1] if 1 < count < size else [count]
    working = np.float64 if zero_point.dtype in ("int32", "uint32") else np.float32
    shaped = (input, blocks), (scale, parameters), (zero_point, parameters)
    return [operand._value.cast(working).reshape(shape) for operand, shape in shaped]


class Quantization(Family):
    def quantize_linear(
        self, input: Operand, scale: Operand, zero_point: Operand, *, label: str = ""
    ) -> Operand:
        """`round_even(input / scale) + zero_point`, saturated to the zero point's type.

        NaN gives the zero point. Each dimension of `scale` divides the input's.
        """
        call = OperatorCall(
            self, "quantize_linear", label, input=input, scale=scale, zero_point=zero_point
        )
        x, scales, zero = _blocked(call, input, scale, zero_point)
        scaled = (x / scales).apply("Round")
        scaled = scaled.test("Equal", scaled).select(scaled, 0)
        levels = (scaled + zero).apply("Clip", *integer_range(zero_point.dtype))
        return call.result(levels.reshape(input.shape), dtype=zero_point.dtype)

    def dequantize_linear(
        self, input: Operand, scale: Operand, zero_point: Operand, *, label: str = ""
    ) -> Operand:
        """`(input - zero_point) * scale`, in the scale's type. Blocks are as for quantizing."""
        call = OperatorCall(
            self, "dequantize_linear", label, input=input, scale=scale, zero_point=zero_point
        )
        levels, scales, zero = _blocked(call, input, scale, zero_point)
        return call.result(((levels - zero) * scales).reshape(input.shape), dtype=scale.dtype)
