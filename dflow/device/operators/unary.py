"""Element-wise functions of one operand."""

import numpy as np
from numpy.typing import DTypeLike

from dflow.device.operators._call import Family, Operand, OperatorCall
from dflow.device.operators._numerics import widen


class Unary(Family):
    def _unary(self, name: str, op: str, input: Operand, label: str) -> Operand:
        return OperatorCall(self, name, label, input=input).result(widen(input._value).apply(op))

    def abs(self, input: Operand, *, label: str = "") -> Operand:
        """The absolute value."""
        return self._unary("abs", "Abs", input, label)

    def ceil(self, input: Operand, *, label: str = "") -> Operand:
        """Round up."""
        return self._unary("ceil", "Ceil", input, label)

    def cos(self, input: Operand, *, label: str = "") -> Operand:
        """The cosine, of radians."""
        return self._unary("cos", "Cos", input, label)

    def erf(self, input: Operand, *, label: str = "") -> Operand:
        """The error function."""
        call = OperatorCall(self, "erf", label, input=input)
        x = widen(input._value)
        # Some releases of ONNX Runtime give 1 for NaN.
        return call.result(x.test("IsNaN").select(x, x.apply("Erf")))

    def exp(self, input: Operand, *, label: str = "") -> Operand:
        """`e ** input`."""
        return self._unary("exp", "Exp", input, label)

    def floor(self, input: Operand, *, label: str = "") -> Operand:
        """Round down."""
        return self._unary("floor", "Floor", input, label)

    def log(self, input: Operand, *, label: str = "") -> Operand:
        """The natural logarithm."""
        return self._unary("log", "Log", input, label)

    def neg(self, input: Operand, *, label: str = "") -> Operand:
        """`-input`."""
        return self._unary("neg", "Neg", input, label)

    def reciprocal(self, input: Operand, *, label: str = "") -> Operand:
        """`1 / input`."""
        return self._unary("reciprocal", "Reciprocal", input, label)

    def round_even(self, input: Operand, *, label: str = "") -> Operand:
        """Round to the nearest whole number, ties to even."""
        return self._unary("round_even", "Round", input, label)

    def sign(self, input: Operand, *, label: str = "") -> Operand:
        """-1, 0 or 1."""
        call = OperatorCall(self, "sign", label, input=input)
        x = widen(input._value)
        if x.dtype == np.int64:  # some releases of ONNX Runtime get the Sign of large ones wrong
            return call.result((x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))
        return call.result(x.apply("Sign"))

    def sin(self, input: Operand, *, label: str = "") -> Operand:
        """The sine, of radians."""
        return self._unary("sin", "Sin", input, label)

    def sqrt(self, input: Operand, *, label: str = "") -> Operand:
        """The square root."""
        return self._unary("sqrt", "Sqrt", input, label)

    def tan(self, input: Operand, *, label: str = "") -> Operand:
        """The tangent, of radians."""
        return self._unary("tan", "Tan", input, label)

    def identity(self, input: Operand, *, label: str = "") -> Operand:
        """A copy, which lets an input or a constant be a graph's output."""
        return OperatorCall(self, "identity", label, input=input).result(input._value, operations=0)

    def cast(self, input: Operand, dtype: DTypeLike, *, label: str = "") -> Operand:
        """Convert to `dtype`. Integers wrap; floats truncate to integers, if they are in range."""
        call = OperatorCall(self, "cast", label, input=input)
        return call.result(input._value, dtype=call.describe(dtype, input.shape).data_type)
